#!/usr/bin/env python3
"""Packages each published crate, and uses the packages and the git repository as a stranger would.

It works on the last commit, outside the checkout, and takes some minutes. With --quick it only
packages the working tree and checks the metadata.
"""

import argparse
import json
import os
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from servers import ROOT, expect, free_port, serve

COMMANDS = ["topicroute-audit", "topicroute-broker", "topicroute-loadgen"]
METADATA = ["description", "license", "readme", "keywords", "categories", "rust_version"]
GUIDE = ROOT / "crates" / "topicroute" / "src" / "guide.md"
# Each with the lines that it prints. The store's checks itself.
EXAMPLES = [
    ("readme", ROOT / "README.md", "Embed it", ["plant/boiler/temperature = 81.5"]),
    ("worker", GUIDE, "Workers", [f"screen {token}: too hot" for token in range(3)]),
    ("store", GUIDE, "Surviving a crash", []),
]


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def package(checkout: Path, into: Path) -> dict[str, Path]:
    """Gives the folder that each crate has been unpacked to."""
    members: list[dict[str, Any]] = json.loads(run(checkout, "cargo", "metadata", "--no-deps", "--format-version=1"))["packages"]
    published = [crate for crate in members if crate["publish"] != []]
    selection = [f"--package={crate['name']}" for crate in published]
    run(checkout, "cargo", "package", "--quiet", "--locked", "--no-verify", "--allow-dirty", f"--target-dir={into}", *selection)
    folders = {}
    for crate in published:
        stem = f"{crate['name']}-{crate['version']}"
        with tarfile.open(into / "package" / f"{stem}.crate") as archive:
            archive.extractall(into)
        folders[crate["name"]] = into / stem
        files = [name for name in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] if not (into / stem / name).is_file()]
        expect(f"{stem} lacks nothing", [key for key in METADATA if not crate[key]] + files, [])
    return folders


def try_commands(root: Path, source: str) -> None:
    audit, broker, loadgen = (root / "bin" / name for name in COMMANDS)
    expect(f"the audit from {source} answers", "matches" in run(root, audit, "match", "a/#", "a"), True)
    checked = subprocess.run([audit, "check", ROOT / "crates/audit/examples/plant.toml"], check=False, stdout=subprocess.DEVNULL)
    expect("and finds a contract broken", checked.returncode, 1)
    local = json.loads(run(root, loadgen, *"run fan-out --scale 0.01 --publishes 50 --metrics-addr 127.0.0.1:0 --json -".split()))
    expect(f"the load generator from {source} runs a router of its own", local["deliveries"], 500)
    port = free_port()
    listen = ["--listen", f"127.0.0.1:{port}", "--metrics-addr", "127.0.0.1:0"]
    with serve([str(broker), *listen, "--data-dir", str(root / "data")], port) as server:
        load = "run fan-out --scale 0.01 --publishes 50 --metrics-addr 127.0.0.1:0 --json - --broker".split()
        report = json.loads(run(root, loadgen, *load, server.url))
    expect(f"the load generator from {source} gets its messages through the broker", report["deliveries"], 500)


def example(page: Path, heading: str) -> str:
    """The first one under that heading, as the program that rustdoc would make of it."""
    code = page.read_text().split(f"# {heading}\n")[1].split("```")[1].partition("\n")[2]
    code = re.sub(r"(?m)^# ", "", code)
    return code if "fn main" in code else f"fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{code}}}"


def try_examples(folder: Path, dependency: str, options: list[str], source: str) -> None:
    programs = folder / "src" / "bin"
    programs.mkdir(parents=True)
    others = 'tempfile = "3"\ntokio = { version = "1", features = ["macros", "rt-multi-thread"] }\n'
    ours = f"topicroute = {dependency}\ntopicroute-store = {dependency}\n"
    (folder / "Cargo.toml").write_text(f'[package]\nname = "app"\nedition = "2024"\n[dependencies]\n{ours}{others}')
    for name, page, heading, wanted in EXAMPLES:
        (programs / f"{name}.rs").write_text(example(page, heading))
        printed = run(folder, "cargo", "run", "--quiet", f"--bin={name}", *options)
        expect(f"the {name} example runs on {source}", sorted(printed.splitlines()), wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    is_quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        scratch, url = Path(name), ROOT.as_uri()
        if is_quick:
            package(ROOT, scratch)
            return
        os.environ["CARGO_TARGET_DIR"] = str(scratch / "target")
        install = ["cargo", "install", "--quiet", "--debug", "--config=profile.dev.debug=false"]
        run(scratch, *install, "--locked", "--root=git", f"--git={url}", *COMMANDS)
        try_commands(scratch / "git", "git")
        try_examples(scratch / "on-git", f'{{ git = "{url}" }}', [], "git")

        run(scratch, "git", "clone", "--quiet", url, "clone")
        folders = package(scratch / "clone", scratch / "packages")
        # No registry has these crates, so each is patched in.
        patches = [f'--config=patch.crates-io.{crate}.path="{folder}"' for crate, folder in folders.items() if crate not in COMMANDS]
        for command in COMMANDS:
            run(scratch, *install, "--root=packaged", f"--path={folders[command]}", *patches)
        try_commands(scratch / "packaged", "its package")
        try_examples(scratch / "on-packages", '"*"', patches, "the packages")


if __name__ == "__main__":
    main()
