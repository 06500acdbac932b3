#!/usr/bin/env python3
"""Installs the C libraries outside the checkout, and builds and runs C and C++ on them under AddressSanitizer.

It installs Debian's pkg-config if that is missing, and needs make and C and C++ compilers.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from servers import ROOT, expect, install

CRATE = ROOT / "crates" / "ffi"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic-errors"]
COMPILERS = {".c": ["cc", "-std=c99", *STRICT], ".cpp": ["c++", "-std=c++17", "-pthread", *STRICT]}
PROGRAMS = {
    "examples/route.c": "one copy for the dashboard, at QoS 1\n",
    "examples/threads.cpp": "40000 commands found their devices\n",
    "tests/interface.c": "all hold\n",
}


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_programs(folder: Path) -> None:
    libraries = folder / "usr" / "lib"
    os.environ |= {"PKG_CONFIG_PATH": str(libraries / "pkgconfig"), "LD_LIBRARY_PATH": str(libraries), "ASAN_OPTIONS": "detect_leaks=1"}
    for linkage, options in [("shared", []), ("static", ["--static"])]:
        flags = run(folder, "pkg-config", "--cflags", "--libs", *options, "topicroute").split()
        for name, printed in PROGRAMS.items():
            source = Path(shutil.copy(CRATE / name, folder))
            run(folder, *COMPILERS[source.suffix], "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", source, *flags, "-o", "program")
            expect(f"{name} runs on the {linkage} library, with no leak", run(folder, "./program"), printed)
        (libraries / "libtopicroute_ffi.so").unlink(missing_ok=True)


def main() -> None:
    install(["pkg-config"], ["pkg-config"])
    header = (CRATE / "include" / "topicroute.h").read_text()
    generated = run(CRATE, "cargo", "run", "--locked", "--quiet", "--features=header", "--bin=header")
    expect("the header is what `make header` writes", header == generated, True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(CRATE, "make", "--silent", "install", f"PREFIX={folder / 'usr'}", "PROFILE=dev")
        exported = run(folder, "nm", "--dynamic", "--defined-only", "--format=just-symbols", "usr/lib/libtopicroute_ffi.so").split()
        expect("the library exports what the header declares", set(exported), set(re.findall(r"(topicroute_\w+)\(", header)))
        check_programs(folder)


if __name__ == "__main__":
    main()
