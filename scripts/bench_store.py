#!/usr/bin/env python3
"""Measures durable QoS 1 beside the same broker in memory, and beside the MQTT listener of NATS.

    scripts/bench_store.py [--nats PROGRAM]... [FOLDER]    # FOLDER has release builds of the commands

A thousand publishers send flat out to lasting sessions, over MQTT 3.1.1. The load generator runs on each broker in turn, and checks
every delivery. Each run has a new broker and folder, under $TMPDIR. It installs Debian's nats-server, and --nats adds another.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from servers import Server, build, free_port, install, serve, topicroute

ROUNDS = 5

PUBLISHERS = '[[devices]]\nname = "d"\ncount = 1000\nqos = 1\npublish = [{ topic = "plant/{d}/reading", rate = 1, payload_size = 64 }]\n'
SCENARIOS = {
    "each to its own": PUBLISHERS + 'session_expiry = "1h"\nfilters = ["plant/{d}/reading"]\n',
    "all to ten": PUBLISHERS + '[[devices]]\nname = "ingest"\ncount = 10\nqos = 1\nsession_expiry = "1h"\nfilters = ["plant/+/reading"]\n',
    "all to one": PUBLISHERS + '[[devices]]\nname = "ingest"\ncount = 1\nqos = 1\nsession_expiry = "1h"\nfilters = ["plant/+/reading"]\n',
}


def nats(program: str, folder: Path) -> AbstractContextManager[Server]:
    """With JetStream's default, which acknowledges at once and syncs every two minutes."""
    port, config = free_port(), folder / "nats.conf"
    config.write_text(f'server_name: bench\nlisten: "127.0.0.1:-1"\njetstream {{ store_dir: "{folder}" }}\nmqtt {{ listen: "127.0.0.1:{port}" }}\n')
    return serve([program, "--config", str(config)], port)


def deliveries_a_second(programs: Path, text: str, start: Callable[[Path], AbstractContextManager[Server]]) -> float:
    with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as broker:
        scenario = Path(folder, "scenario.toml")
        scenario.write_text("version = 1\n" + text)
        command = [str(programs / "topicroute-loadgen"), "run", str(scenario), "--broker", broker.url, "--protocol", "3.1.1", "--rate", "max"]
        command += ["--duration", "5s", "--metrics-addr", "127.0.0.1:0", "--json", "-"]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise SystemExit(f"the run failed: {done.stderr}")
    report = json.loads(done.stdout)
    return float(report["deliveries"] / report["seconds"])


def main() -> None:
    install(["nats-server"], ["nats-server"])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--nats", action="append", default=["nats-server"], metavar="PROGRAM")
    args = parser.parse_args()
    programs = args.folder or build(is_release=True)
    brokers: dict[str, Callable[[Path], AbstractContextManager[Server]]] = {
        "with --data-dir": lambda folder: topicroute(programs, "--data-dir", str(folder / "data")),
        "in memory": lambda _: topicroute(programs),
    }
    brokers |= {subprocess.check_output([it, "--version"], text=True).strip(): partial(nats, it) for it in args.nats}
    for title, text in SCENARIOS.items():
        rounds = [[deliveries_a_second(programs, text, start) for start in brokers.values()] for _ in range(ROUNDS)]
        for column, name in enumerate(brokers):
            ratios, rate = [rates[0] / rates[column] for rates in rounds], statistics.median(rates[column] for rates in rounds)
            print(f"{title}, {name}: {rate:,.0f} a second; durable is {statistics.median(ratios):.2f} times that ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
