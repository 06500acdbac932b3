#!/usr/bin/env python3
"""Deliveries for each second of CPU time: this broker beside Mosquitto, at QoS 1, on Linux.

It installs Debian's mosquitto and mosquitto-clients if they are missing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from servers import Server, build, install_mosquitto, mosquitto, topicroute

# Mosquitto gets this broker's limits on queued and unacknowledged messages.
MOSQUITTO = ["allow_anonymous true", "max_queued_messages 65536", "max_inflight_messages 1024"]


@dataclass
class Run:
    connections: int
    per_second: float
    per_cpu_second: float


def cpu_seconds(broker: Server) -> float:
    """User and system time, over all its threads."""
    fields = Path(f"/proc/{broker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(programs: Path, broker: Server, scenario: str, duration: str) -> Run:
    """Counts the CPU time from when all clients have connected to when they begin to leave."""
    command = [str(programs / "topicroute-loadgen"), "run", scenario, "--broker", broker.url]
    command += ["--rate", "max", "--warmup", "0s", "--duration", duration, "--metrics-addr", "127.0.0.1:0", "--json", "-"]
    with tempfile.TemporaryFile("w+") as file:
        with subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, text=True) as load:
            assert load.stderr is not None
            marks = {line.split()[0]: (line, cpu_seconds(broker)) for line in load.stderr}
        file.seek(0)
        output = file.read()
    if load.returncode != 0:
        raise SystemExit(f"{scenario} failed its check:\n{output}{''.join(line for line, _ in marks.values())}")
    report, cpu = json.loads(output), marks["Disconnecting"][1] - marks["Connected"][1]
    deliveries = report["deliveries"]
    return Run(report["broker"]["connections"], deliveries / report["seconds"], deliveries / cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="interleaved runs behind each figure")
    parser.add_argument("--duration", default="5s", help="of each run")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="also run the topicroute-broker in DIR, such as a release's")
    args = parser.parse_args()
    install_mosquitto()
    programs = build(is_release=True)

    print("| Scenario | Connections | topicroute | Mosquitto | Ratio | Range | Ratio by the clock | Against the baseline |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    for scenario in ["fan-out", "point-to-point", "fan-in"]:
        rounds: list[tuple[Run, Run]] = []
        gains: list[float] = []
        for number in range(1, args.rounds + 1):
            print(f"{scenario}, round {number}", file=sys.stderr)
            with topicroute(programs) as broker:
                ours = measure(programs, broker, scenario, args.duration)
            if args.baseline:
                with topicroute(args.baseline) as broker:
                    gains.append(ours.per_cpu_second / measure(programs, broker, scenario, args.duration).per_cpu_second)
            # Nagle's algorithm saves Mosquitto work in some scenarios, so it gets the better of both.
            theirs = []
            for no_delay in ["true", "false"]:
                with mosquitto(*MOSQUITTO, f"set_tcp_nodelay {no_delay}") as broker:
                    theirs.append(measure(programs, broker, scenario, args.duration))
            rounds.append((ours, max(theirs, key=lambda run: run.per_cpu_second)))
        ratios = [ours.per_cpu_second / theirs.per_cpu_second for ours, theirs in rounds]
        by_clock = median(ours.per_second / theirs.per_second for ours, theirs in rounds)
        figures = " | ".join(f"{median(pair[side].per_cpu_second for pair in rounds):,.0f}" for side in [0, 1])
        spread = f"{median(ratios):.2f}× | {min(ratios):.2f} to {max(ratios):.2f}"
        gain = f"{median(gains):.2f}× ({min(gains):.2f} to {max(gains):.2f})" if gains else "-"
        print(f"| `{scenario}` | {rounds[0][0].connections:,} | {figures} | {spread} | {by_clock:.2f}× | {gain} |", flush=True)


if __name__ == "__main__":
    main()
