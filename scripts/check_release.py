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
    port = free_port()
    with serve([str(broker), "--listen", f"127.0.0.1:{port}", "--metrics-addr", "127.0.0.1:0"], port) as server:
        load = "run fan-out --scale 0.01 --publishes 50 --metrics-addr 127.0.0.1:0 --json - --broker".split()
        report = json.loads(run(root, loadgen, *load, server.url))
    expect(f"the load generator from {source} gets its messages through the broker", report["deliveries"], 500)


def try_example(folder: Path, dependency: str, options: list[str], source: str) -> None:
    (folder / "src").mkdir(parents=True)
    (folder / "Cargo.toml").write_text(f'[package]\nname = "app"\nedition = "2024"\n[dependencies]\ntopicroute = {dependency}\n')
    (folder / "src" / "main.rs").write_text(re.findall(r"```rust\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0])
    printed = run(folder, "cargo", "run", "--quiet", *options)
    expect(f"the README's example runs on {source}", printed, "plant/boiler/temperature = 81.5\n")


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
        try_example(scratch / "on-git", f'{{ git = "{url}" }}', [], "git")

        run(scratch, "git", "clone", "--quiet", url, "clone")
        folders = package(scratch / "clone", scratch / "packages")
        # No registry has these crates, so each is patched in.
        patches = [f'--config=patch.crates-io.{crate}.path="{folder}"' for crate, folder in folders.items() if crate not in COMMANDS]
        for command in COMMANDS:
            run(scratch, *install, "--root=packaged", f"--path={folders[command]}", *patches)
        try_commands(scratch / "packaged", "its package")
        try_example(scratch / "on-packages", '"*"', patches, "the packages")


if __name__ == "__main__":
    main()
