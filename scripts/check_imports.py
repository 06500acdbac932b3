#!/usr/bin/env python3
"""Fails if any source files of a crate import each other in a circle. Tests may import what they like."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from servers import ROOT, expect

Module = tuple[str, ...]
USE = re.compile(r"^ *(?:pub\S* )?use ([^;]+);", re.MULTILINE)


def paths(tree: str) -> Iterator[Module]:
    """Each path in a `use`, whose braces may nest."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree)) + [","]:
        if token == "{":
            prefixes.append(path)
        elif token in ",}":
            yield from [path] if path != prefixes[-1] else []
            if token == "}":
                prefixes.pop()
            path = prefixes[-1]
        elif token != "self":
            path += (token,)


def imports(module: Module, file: Path, modules: dict[Module, Path]) -> Iterator[Module]:
    code = re.sub(r"//.*", "", re.split(r"^mod tests \{|^#\[test\]", file.read_text(), flags=re.MULTILINE)[0])
    for tree in USE.findall(code) + re.findall(r"(?<!\(in )\b(?:crate|super)(?:::\w+)+", USE.sub("", code)):
        for path in paths(tree):
            place = () if path[0] == "crate" else module[: len(module) - path.count("super")]
            for name in (it for it in path if it not in ("crate", "super")):
                if (*place, name) not in modules:
                    break
                place += (name,)
            if place != module:
                yield place


def circle(source: Path) -> list[str]:
    files = [it for it in source.rglob("*.rs") if not {"tests", "races"} & set(it.relative_to(source).with_suffix("").parts)]
    modules = {tuple(part for part in it.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")): it for it in files}
    try:
        TopologicalSorter({module: set(imports(module, file, modules)) for module, file in modules.items()}).prepare()
    except CycleError as error:
        return [str(modules[module].relative_to(source)) for module in reversed(error.args[1])]
    return []


def main() -> None:
    sources = sorted([*ROOT.glob("*/src"), *ROOT.glob("crates/*/src"), *ROOT.glob("plugins/*/src")])
    circles = {str(source.relative_to(ROOT)): found for source in sources if (found := circle(source))}
    expect(f"none of {len(sources)} crates has an import circle", circles, {})


if __name__ == "__main__":
    main()
