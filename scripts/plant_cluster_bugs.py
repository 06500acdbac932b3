#!/usr/bin/env python3
"""Plants bugs in a copy of the cluster, one at a time, and shows that the fault test names each.

It takes some minutes. With --dry-run it only checks that the bugs still fit the source.
"""

import argparse
import shutil
import subprocess

from plant_bugs import COPY, Bug, planted
from servers import ROOT, expect

TARGET = ROOT / "target" / "cluster-planted"

BUGS = [
    Bug("a session leaves behind what came during its move", "cluster", "clients/restore.rs",
        {"saved.copies.extend(later);": "drop(later);"}, ["loss"]),
    Bug("a session is given what its old node had given it", "cluster", "clients/restore.rs",
        {"it.stamp > at[it.lane as usize]": "it.stamp > at[it.lane as usize] / 2"}, ["repeats"]),
    Bug("what came during a move is reversed", "cluster", "clients/restore.rs",
        {"saved.copies.extend(later);": "saved.copies.extend(later.into_iter().rev());"}, ["order"]),
    Bug("a node serves its clients while it is out of touch", "cluster", "handles/claim.rs",
        {"if !self.lease.is_serving(now)": "if !self.lease.is_serving(now) && false"}, ["double connection"]),
    Bug("a will that is due is cancelled", "cluster", "clients/tenure.rs",
        {"Some(Duration::ZERO) => Fate::Publish": "Some(Duration::ZERO) => Fate::Cancel"}, ["wills"]),
]


def verdict() -> str:
    subprocess.run(["cargo", "build", "--quiet", "--locked", "--package=topicroute-broker", f"--target-dir={TARGET}"], cwd=COPY, check=True)
    command = [str(ROOT / "scripts" / "fault_cluster.py"), "--faults", "3", str(TARGET / "debug")]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    return done.stderr.split(": ")[1] if done.returncode else "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="pass over the first N bugs")
    args, sources = parser.parse_args(), [planted(bug) for bug in BUGS]
    if args.dry_run:
        return
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copy)
    expect("it finds no fault with no bug", verdict(), "none")
    for bug, source in list(zip(BUGS, sources))[args.skip :]:
        path = COPY / "crates" / bug.crate / "src" / bug.file
        sound = path.read_text()
        path.write_text(source)
        expect(f"it fails when {bug.what}", [verdict()], bug.caught_by)
        path.write_text(sound)


if __name__ == "__main__":
    main()
