#!/usr/bin/env python3
"""Mosquitto's clients against this broker, and the load generator against both brokers.

It installs Debian's mosquitto and mosquitto-clients if they are missing.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from servers import Server, build, expect, install_mosquitto, mosquitto, topicroute

PATIENCE = 120


def check_clients(broker: Server, version: str) -> None:
    common = ["-h", "127.0.0.1", "-p", str(broker.port), "-V", version]

    def publish(topic: str, payload: str, *args: str) -> None:
        command = ["mosquitto_pub", *common, "-t", topic, "-m", payload, *args]
        subprocess.run(command, check=True, timeout=PATIENCE)

    def subscribe(*args: str) -> list[str]:
        command = ["mosquitto_sub", *common, "-W", str(PATIENCE), *args]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()

    # A lasting session stands in for a subscriber that is already waiting.
    lasting = ["-i", "lasting", "-c", "-q", "2", "-t", "lab/+", "-t", "$share/g/jobs"]
    subscribe(*lasting, "-E")
    for qos in "012":
        publish("lab/ü", f"at {qos}", "-q", qos)
        publish("lab", "too shallow", "-q", qos)
    publish("jobs", "shared", "-q", "1")
    received = sorted(subscribe(*lasting, "-C", "4", "-F", "%t %q %p"))
    wanted = ["jobs 1 shared", "lab/ü 0 at 0", "lab/ü 1 at 1", "lab/ü 2 at 2"]
    expect(f"{version}: every QoS reaches a resumed session", received, wanted)

    for topic in ["secret/key", "site/cfg"]:
        publish(topic, "kept", "-r", "-q", "1")
    expect(f"{version}: retained, less what is denied", subscribe("-t", "+/+", "-C", "1", "-F", "%t %r"), ["site/cfg 1"])
    expect(f"{version}: uptime", subscribe("-t", "$SYS/broker/uptime", "-C", "1")[0].split()[1], "seconds")

    will = ["--will-topic", "will", "--will-payload", "gone", "--will-retain"]
    command = ["mosquitto_sub", *common, *will, "-t", "site/cfg"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as doomed:
        assert doomed.stdout is not None
        doomed.stdout.readline()
        doomed.kill()
    expect(f"{version}: a will", subscribe("-t", "will", "-C", "1"), ["gone"])

    if version == "mqttv5":
        properties = ["-D", "publish", "user-property", "k", "v", "-D", "publish", "response-topic", "back"]
        publish("rpc", "ask", "-r", "-q", "1", *properties)
        identified = ["-D", "subscribe", "subscription-identifier", "7"]
        expect("mqttv5: properties", subscribe("-t", "rpc", "-C", "1", "-F", "%P %R %S", *identified), ["k:v back 7"])


def load(programs: Path, broker: Server, args: str) -> subprocess.CompletedProcess[str]:
    command = [str(programs / "topicroute-loadgen"), "run", *args.split(), "--broker", broker.url]
    command += ["--duration", "500ms", "--metrics-addr", "127.0.0.1:0", "--json", "-"]
    return subprocess.run(command, check=False, capture_output=True, text=True, timeout=PATIENCE)


def check_load(programs: Path, name: str, broker: Server) -> None:
    for args in [
        "fan-out --scale 0.05 --rate max",
        "fan-out --scale 0.01 --qos 2 --protocol 3.1.1 --payload-size 5000 --rate max",
        "point-to-point --scale 0.002 --qos 0 --rate 2000 --connect-rate 1000",
        "fan-in --scale 0.006 --threads 2 --rate max",
        "wild --scale 0.002 --protocol 3.1.1",
    ]:
        run = load(programs, broker, args)
        report = json.loads(run.stdout or "{}")
        is_whole = run.returncode == 0 and report["deliveries"] == report["matches"] > 0
        expect(f"{name}: {args}", is_whole or run.stderr + run.stdout, True)


BEHAVIORS = """
traffic.rate = 1000
parts.n = 10
topics = [{ template = "live/{n}" }]
retained = [{ template = "kept/{n}" }]
subscribers = [
    { filters = ["live/+"] },
    { filters = ["live/{n}"], reconnect = { every = "100ms", away = "30ms", resume = true } },
    { filters = ["live/{n}", "kept/{n}"], reconnect = { every = "100ms", away = "30ms" } },
    { filters = ["live/{n}", "kept/#"], churn = { every = "100ms", away = "30ms" } },
    { filters = ["live/+"], slow = { rate = 50 } },
]
"""


def check_behaviors(programs: Path, name: str, broker: Server) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as scenario:
        scenario.write(BEHAVIORS)
        scenario.flush()
        for args in ["--qos 1", "--qos 2", "--qos 1 --protocol 3.1.1"]:
            run = load(programs, broker, f"{scenario.name} {args}")
            report = json.loads(run.stdout or "{}")
            is_whole = run.returncode == 0 and all(report[key] > 0 for key in ["replays", "resubscribes", "reconnects"])
            expect(f"{name}: subscribers that churn, reconnect and lag, {args}", is_whole or run.stderr + run.stdout, True)
    listen = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "kept/#", "-W", "1"]
    expect(f"{name}: no retained message is left", subprocess.run(listen, check=False, capture_output=True).stdout, b"")


def check_failures(programs: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        passwords, rules = Path(folder, "passwords"), Path(folder, "rules")
        subprocess.run(["mosquitto_passwd", "-b", "-c", str(passwords), "ann", "sesame"], check=True)
        rules.write_text("user ann\ntopic write test/#\n" + "".join(f"topic read test/{n}\n" for n in range(1, 99)))
        for file in [passwords, rules]:
            file.chmod(0o644)
        with mosquitto(f"password_file {passwords}", f"acl_file {rules}") as broker:
            refused = load(programs, broker, "fan-out --scale 0.01 --username ann --password wrong")
            expect("a wrong password exits 2", (refused.returncode, "refused" in refused.stderr), (2, True))
            lossy = load(programs, broker, "fan-out --scale 0.01 --rate 100 --patience 2s --username ann --password sesame")
            expect("withheld copies are found lost", (lossy.returncode, json.loads(lossy.stdout)["lost"] > 0), (1, True))
            expect("the password is not shown", "sesame" in lossy.stdout + lossy.stderr, False)


def main() -> None:
    install_mosquitto()
    programs = build(is_release=False)
    for version in ["mqttv5", "mqttv311"]:
        with topicroute(programs, "--deny-subscribe", "secret/#") as broker:
            check_clients(broker, version)
    with topicroute(programs) as broker:
        check_load(programs, "topicroute", broker)
        check_behaviors(programs, "topicroute", broker)
    with mosquitto("allow_anonymous true") as broker:
        check_load(programs, "mosquitto", broker)
        check_behaviors(programs, "mosquitto", broker)
    check_failures(programs)


if __name__ == "__main__":
    main()
