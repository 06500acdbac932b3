#!/usr/bin/env python3
"""Compares the public API with that of the first release, and fails if the changelog does not name an item that differs.

    scripts/check_api.py                     # checks this checkout
    scripts/check_api.py --print CHECKOUT    # writes a list such as released-api.txt

The API is each signature, field, variant and implemented trait in rustdoc's pages. It cannot see a change of behaviour.
"""

import argparse
import html
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from servers import ROOT, expect

CRATES = ["topicroute", "topicroute-audit", "topicroute-cluster", "topicroute-topic"]
RELEASED = ROOT / "scripts" / "released-api.txt"
HEADER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>|<span id="structfield\.\w+".*?<code>(.*?)</code>', re.DOTALL)
UNPROMISED = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq)\b|!")


def plain(markup: str) -> str:
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).replace("ⓘ", "").split())
    text = re.sub(r"(?<=\() |,? (?=\))|,$|\bconst (?=fn)", "", text).replace("Sync + Send", "Send + Sync")
    # The names of parameters promise nothing.
    return re.sub(r"\b[a-z_]\w*: ", "", text) if "fn " in text else text


def signatures(page: str) -> Iterator[str]:
    own, _, traits = re.split(r'<h2 id="(?:blanket-implementations|implementors)"', page)[0].partition('<h2 id="trait-implementations"')
    own = re.sub(r'<h2 id="deref-methods.*', "", own, flags=re.DOTALL)
    for declaration in re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL):
        yield re.split(r" \{|\(/\*", plain(declaration))[0]
    yield from (text for found in HEADER.findall(own) if not (text := plain("".join(found))).startswith("impl"))
    yield from (text for found in HEADER.findall(traits) if (text := plain(found[0])).startswith("impl") and not UNPROMISED.search(text))


def read_api(checkout: Path) -> set[str]:
    subprocess.run(["cargo", "doc", "--quiet", "--locked", "--no-deps", "--workspace", "--lib", "--target-dir=target"], cwd=checkout, check=True)
    api: set[str] = set()
    for crate in CRATES:
        folder = checkout / "target" / "doc" / crate.replace("-", "_")
        for link, name in re.findall(r'<li><a href="([^"]+)">([^<]+)</a></li>', (folder / "all.html").read_text().split("<main>")[1]):
            api |= {f"{folder.name}::{name}: {text}" for text in signatures((folder / link).read_text())}
    return api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--print", type=Path, metavar="CHECKOUT")
    if checkout := parser.parse_args().print:
        print("\n".join(sorted(read_api(checkout))))
        return
    released, changelog = set(RELEASED.read_text().splitlines()), (ROOT / "CHANGELOG.md").read_text()
    named = set(re.findall(r"`([\w:]+)`", changelog.partition("### Signatures that change")[2].partition("\n#")[0]))

    def is_named(line: str) -> bool:
        path, text = line.split(": ", 1)
        item, member = path.split("::")[-1], re.match(r"(?:pub )?(?:async )?(?:fn )?(\w+)", text)
        return item in named or f"{item}::{member and member[1]}" in named

    unnamed = sorted(line for line in released - read_api(ROOT) if not is_named(line))
    print("\n".join(unnamed))
    expect(f"each of the release's {len(released)} signatures holds, or is in the changelog", len(unnamed), 0)


if __name__ == "__main__":
    main()
