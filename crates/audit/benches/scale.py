#!/usr/bin/env python3
"""Times topicroute-audit on large inputs, checks each result, and gives its peak memory. For Linux.

    scale.py PROGRAM    a release build of topicroute-audit

It writes about 600 MB of temporary files.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

DEVICES = 1_000_000
PLANTS = 1_000
FILTERS = 10_000


def measure(what: str, *args: str | Path) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen([sys.argv[1], *args, "--json", "-"], stdout=out)
        _, _, usage = os.wait4(process.pid, 0)
        print(f"{what:32} {time.monotonic() - start:6.2f} s {usage.ru_maxrss / 1024:5.0f} MiB", flush=True)
        out.seek(0)
        report: dict[str, Any] = json.load(out)
    return report


def verify(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"wrong result: {found!r}, not {wanted!r}")


def device(number: int) -> str:
    """Worked out and not stored, since a child's peak memory starts at this process's."""
    return f"region-{number % 8}/plant-{number % PLANTS}/dev-{number * 0x9E3779B97F % (1 << 40):010x}"


def traffic(folder: Path) -> None:
    filters, capture = folder / "filters.txt", folder / "capture.txt"
    with filters.open("w") as out:
        out.writelines(f"{device(number)}/cmd/#\n" for number in range(DEVICES))
        out.writelines(f"region-{plant % 8}/plant-{plant}/+/telemetry/#\n" for plant in range(PLANTS))
    rng, ends, written = random.Random(1), ["telemetry/rpm"] * 13 + ["cmd/ping"] * 6 + ["telemtry/rpm"], 0
    for topics in [1_000_000, 10_000_000]:
        with capture.open("a") as out:
            out.writelines(f"{device(rng.randrange(DEVICES))}/{ends[n % 20]}\n" for n in range(written, topics))
        written = topics
        report = measure(f"traffic, {topics:,} topics", "traffic", "--filters", filters, "--topics", capture)
        verify((report["topics"], report["unmatched"]), (topics, topics // 20))
        verify({tuple(one["slips"]) for one in report["unmatched_topics"]}, {("misspelling",)})


def check(folder: Path, what: str, filters: list[str], never: Iterable[str]) -> None:
    """Each filter must be covered. The last family of each kind is there to fail."""
    contract = folder / "contract.toml"
    lists = {"filters": filters, "must_cover": [*filters, "$SYS/#"], "must_not_cover": [*never, "#"]}
    contract.write_text("version = 1\n" + "".join(f"{key} = {json.dumps(one, indent=0)}\n" for key, one in lists.items()))
    report = measure(f"check, {what}", "check", contract)
    verify({(one["kind"], one["subject"]) for one in report["failures"]}, {("gap", "$SYS/#"), ("leak", "#")})


def contracts(folder: Path) -> None:
    rng, numbers = random.Random(1), range(FILTERS)

    def wild(depth: int) -> str:
        return "/".join("+" if rng.random() < 0.2 else f"word{rng.randrange(16)}" for _ in range(depth))

    check(folder, "devices", [f"{device(n)}/cmd/#" for n in numbers], (f"+/+/+/secret-{n}" for n in numbers))
    check(folder, "wildcards", [wild(6) for _ in numbers], (wild(7) for _ in numbers))
    crossed = [f"+/line-{n}/state" if n % 2 else f"site-{n}/+/alarm" for n in numbers]
    check(folder, "crossed", crossed, (f"office-{n}/door-{n}/+" for n in numbers))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        traffic(Path(temporary))
        contracts(Path(temporary))
