#!/usr/bin/env python3
"""Checks rmqtt with the plug-in against real clients, and loads it beside stock rmqtt with a million subscriptions.

    scripts/bench_rmqtt.py [--check] [--rounds N] [FOLDER]    # FOLDER has the built commands

It needs Linux, and installs Debian's mosquitto-clients. Each run has a new broker, and the load generator checks every delivery.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from cluster import Client, sized
from servers import ROOT, Server, build, expect, free_port, install_mosquitto, serve

TARGET = ROOT / "plugins" / "rmqtt" / "target"

# A thousand gateways, each with a filter for each of its thousand devices.
FILTERS = [f"eu/plant-{{plant}}/dev-{device}/cmd/#" for device in range(1000)]
FLEET = f"[parts]\nplant = 1000\ndevice = 1000\n[traffic]\npublishers = 50\nqos = 1\n[[subscribers]]\nfilters = {json.dumps(FILTERS)}\n"
COMMANDS = '[[topics]]\ntemplate = "eu/plant-{plant}/dev-{device}/cmd/reboot"\n'
TELEMETRY = '[[topics]]\ntemplate = "eu/plant-{plant}/dev-{device}/telemetry"\nweight = 19\n'
LOADS = {"Each message is for one device": FLEET + COMMANDS, "One in 20 is": FLEET + COMMANDS + TELEMETRY}


def rmqtt(*args: str) -> AbstractContextManager[Server]:
    port = free_port()
    return serve([str(TARGET / "release" / "examples" / "broker"), str(port), *args], port)


def check(broker: Server) -> None:
    def mosquitto(program: str, *args: str) -> list[str]:
        return [f"mosquitto_{program}", "-p", str(broker.port), *args]

    def publish(topic: str, *payloads: str) -> None:
        subprocess.run(mosquitto("pub", "-q", "1", "-t", topic, "-l"), input="\n".join(payloads), text=True, check=True)

    def visit(name: str, *args: str) -> list[str]:
        command = mosquitto("sub", "-i", name, "-q", "1", "-W", "1", *args)
        return subprocess.run(command, check=False, capture_output=True, text=True).stdout.split()

    for version in ("mqttv311", "mqttv5"):
        lasting = ["-V", version, "-c", "-t", "plant/#", "-t", "plant/+"]
        visit(version, *lasting)
        publish("plant/boiler", "1", "2")
        expect(f"a session on {version} gets one copy of each that waited", visit(version, *lasting), ["1", "2"])
        visit(version, "-V", version, "-c", "-U", "plant/#", "-U", "plant/+", "-t", "other")
        publish("plant/boiler", "3")
        expect("and none once it has unsubscribed", visit(version, "-V", version, "-c", "-t", "other"), [])

    visit("absent", "-c", "-t", "$share/g/jobs")
    members = [Client(broker, f"member{n}").subscribe("$share/g/jobs") for n in range(2)]
    publish("jobs", *"abcd")
    expect("a group's connected members take turns", sorted(it.payloads(3, patience=0.5) for it in members), [["a", "c"], ["b", "d"]])

    Client(broker, "twin").subscribe("old")
    twin = Client(broker, "twin")
    twin.send(0x82, b"\0\1\2\x0b\7" + sized(b"new") + b"\4")
    twin.receive()
    twin.publish("new", b"own", qos=0)
    publish("old", "stale")
    subprocess.run(mosquitto("pub", "-V", "5", "-t", "new", "-m", "fresh"), check=True)
    expect("a clean start, No Local and an identifier hold", twin.receive()[1][-5:] == b"fresh" and twin.receive(0.5), "nothing")


def measure(programs: Path, scenario: Path, *args: str) -> tuple[float, float, float]:
    """Publishes a second, publishes for each second of the broker's CPU time, and its peak MiB."""
    with rmqtt(*args) as broker:
        command = [str(programs / "topicroute-loadgen"), "run", str(scenario), "--broker", broker.url, "--broker-pid", str(broker.process.pid)]
        done = subprocess.run([*command, *"--rate max --duration 5s --metrics-addr 127.0.0.1:0 --json -".split()], check=False, capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            raise SystemExit(f"the run failed: {done.stderr}")
        peak = next(line for line in Path(f"/proc/{broker.process.pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    report = json.loads(done.stdout)
    assert report["subscriptions"] == 1_000_000
    return report["publishes"] / report["seconds"], report["publishes"] / report["broker"]["cpu_seconds"], int(peak.split()[1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="leave out the load")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("folder", nargs="?", type=Path)
    args = parser.parse_args()
    install_mosquitto()
    for command in (["build", "--example=broker"], ["test", "--lib"]):
        subprocess.run(["cargo", *command, "--release", "--locked", f"--target-dir={TARGET}"], cwd=TARGET.parent, check=True)
    with rmqtt() as broker:
        check(broker)
    if args.check:
        return
    programs = args.folder or build(is_release=True)
    for title, text in LOADS.items():
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as scenario:
            print(text, file=scenario, flush=True)
            rounds = [(measure(programs, Path(scenario.name)), measure(programs, Path(scenario.name), "stock")) for _ in range(args.rounds)]
        for column, name in enumerate(["publishes a second", "for each second of CPU", "peak MiB"]):
            ours, stock = (statistics.median(pair[side][column] for pair in rounds) for side in (0, 1))
            ratios = [pair[0][column] / pair[1][column] for pair in rounds]
            print(f"{title}, {name}: {ours:,.0f} against {stock:,.0f}, {statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
