#!/usr/bin/env python3
"""Stages incidents on real brokers under a real Prometheus, and follows the runbook of each alert that fires.

    scripts/stage_incidents.py            # the rules as they are, in about ten minutes
    scripts/stage_incidents.py --quick    # with every duration in them a twentieth as long

Each scene has a broker of its own, and all run at once. It installs Debian's prometheus and curl if they are missing.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.error import URLError

from cluster import PUBLISH, Client
from panels import rate
from servers import ROOT, ask_prometheus, build, expect, free_port, install, is_listening, serve

JOBS = "$share/billing/jobs/+"
RATE = 50


class Stage:
    """One broker, and the clients that act on it until it is over."""

    def __init__(self, programs: Path, log: Path, flags: list[str], minute: float) -> None:
        self.mqtt, self.metrics, self.admin = free_port(), free_port(), free_port()
        addresses = {"--listen": self.mqtt, "--metrics-addr": self.metrics, "--admin-addr": self.admin}
        self.command = [str(programs / "topicroute-broker"), *flags, *(f"{flag}=127.0.0.1:{port}" for flag, port in addresses.items())]
        self.log, self.minute, self.is_over = log, minute, threading.Event()
        self.threads: list[threading.Thread] = []
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        while not is_listening(self.metrics) and self.process.poll() is None:
            time.sleep(0.02)

    def close(self) -> None:
        self.is_over.set()
        self.process.kill()
        self.process.wait()
        for thread in self.threads:
            thread.join()
        self.process.kill()

    def later(self, minutes: float, act: Callable[[], object]) -> None:
        self.threads.append(threading.Thread(target=lambda: self.is_over.wait(minutes * self.minute) or act()))
        self.threads[-1].start()

    def again(self, act: Callable[[], object], pause: float = 0.3) -> None:
        """As a client does, it tries again whenever its connection ends."""

        def loop() -> None:
            while not self.is_over.is_set():
                with suppress(OSError):
                    act()
                self.is_over.wait(pause)

        self.later(0, loop)

    def publish(self, name: str, topics: list[str], size: int = 16) -> None:
        def connection() -> None:
            client, began, count = Client(self.mqtt, name), time.monotonic(), 0
            with client.socket:
                while client.publish(topics[count % len(topics)], bytes(size)).verdict() != "closed":
                    count += 1
                    time.sleep(max(0, began + count / RATE - time.monotonic()))

        self.again(connection)

    def read(self, name: str, text: str, minutes: float = 60, expiry: int = 0) -> None:
        """One connection, which acknowledges all that it gets and then says goodbye."""
        client, end = Client(self.mqtt, name, expiry=expiry), time.monotonic() + minutes * self.minute
        with client.socket:
            client.subscribe(text, waits=False, qos=1)
            while time.monotonic() < end and (found := client.receive(0.2)) != "closed":
                if not isinstance(found, str) and found[0] == PUBLISH:
                    client.send(0x40, found[1][2 + found[1][1] :][:2])
            client.send(0xE0, b"")

    def subscribe(self, name: str, text: str, expiry: int = 0) -> None:
        self.again(lambda: self.read(name, text, expiry=expiry))


def frozen_subscriber(stage: Stage) -> None:
    frozen = Client(stage.mqtt, "wall-display").subscribe("plant/#", qos=1)
    stage.later(60, frozen.socket.close)
    stage.subscribe("historian", "plant/#")
    stage.publish("sensor", ["plant/boiler"])


def workers_gone(expiry: int, is_watched: bool) -> Callable[[Stage], None]:
    def play(stage: Stage) -> None:
        if is_watched:
            stage.subscribe("dashboard", "jobs/#")
        stage.later(0, lambda: stage.read("worker-1", JOBS, 0.5, expiry))
        stage.later(0, lambda: stage.read("worker-2", JOBS, 0.7, expiry))
        stage.publish("shop", ["jobs/invoice"])

    return play


def twins(stage: Stage) -> None:
    stage.subscribe("pump-7", JOBS)
    stage.subscribe("pump-7", JOBS)
    stage.publish("shop", ["jobs/invoice"])


def misspelt_topic(stage: Stage) -> None:
    stage.subscribe("historian", "plant/#")
    stage.publish("sensor", ["plant/boiler"])
    stage.publish("new-sensor", ["plnat/boiler"])


def full_budget(stage: Stage) -> None:
    Client(stage.mqtt, "old-archiver", expiry=3600).subscribe("camera/#", qos=1).socket.close()
    stage.subscribe("viewer", "camera/#")
    stage.publish("camera", ["camera/gate"], 20_000)


def refused_publishes(stage: Stage) -> None:
    stage.publish("impostor", ["$SYS/broker/uptime"])


def steady(stage: Stage) -> None:
    stage.subscribe("historian", "plant/#")
    stage.publish("sensor", ["plant/boiler"])


def dead_broker(stage: Stage) -> None:
    steady(stage)
    stage.later(2, stage.process.kill)


def healthy(stage: Stage) -> None:
    """Workers are redeployed together, a device sleeps, phones return over dead connections, and the broker restarts."""
    steady(stage)
    stage.publish("shop", ["jobs/invoice"])
    stage.again(lambda: stage.read("worker-1", JOBS, 2, 3600), stage.minute / 2)
    stage.again(lambda: stage.read("worker-2", JOBS, 2, 3600), stage.minute / 2)
    stage.again(lambda: stage.read("sleeper", "plant/#", 0.2, 3600), stage.minute)

    def return_of_a_phone() -> None:
        name = f"phone-{time.monotonic()}"
        with Client(stage.mqtt, name).socket:
            stage.read(name, "news", 0.1)

    def restart() -> None:
        stage.process.terminate()
        stage.process.wait()
        stage.start()

    stage.again(return_of_a_phone)
    stage.later(3, restart)


@dataclass
class Scene:
    play: Callable[[Stage], None]
    # The alert that must fire, and what each command of its runbook must name first.
    alert: str = ""
    culprits: list[str] = field(default_factory=list)
    # Those that are true as well.
    others: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


SCENES = {
    "frozen subscriber": Scene(frozen_subscriber, "SubscriberLagging", ["wall-display"], ["DroppingCopies"], ["--max-queued=1000"]),
    "workers gone": Scene(workers_gone(0, True), "GroupUnserved", [JOBS], ["DroppingCopies"]),
    "workers gone, unwatched": Scene(workers_gone(0, False), "GroupUnserved", [JOBS], ["DroppingCopies"]),
    "lasting workers gone": Scene(workers_gone(3600, True), "GroupUnserved", [JOBS]),
    "one id on two devices": Scene(twins, "ClientIdContested", ["pump-7", "pump-7"]),
    "misspelt topic": Scene(misspelt_topic, "UnmatchedPublishes", ["plnat/boiler", "new-sensor"]),
    "full budget": Scene(full_budget, "MemoryBudgetNearlySpent", ["old-archiver"], ["DroppingCopies"], ["--memory-budget=8MiB"]),
    "refused publishes": Scene(refused_publishes, "PublishesRefused", ["impostor"]),
    "dead broker": Scene(dead_broker, "Down", ["Failed to connect"]),
    "healthy": Scene(healthy),
    "steady": Scene(steady),
}


def shortened(rules: str, parts: int) -> str:
    units = {"m": 60, "h": 3600, "d": 86400}
    return re.sub(r"(\[|offset |for: )(\d+)([mhd])", lambda found: f"{found[1]}{int(found[2]) * units[found[3]] // parts}s", rules)


def follow_runbook(url: str, stage: Stage) -> list[str]:
    """Runs each command of the entry. Of a list in JSON it gives only the first item."""
    file, _, anchor = url.partition("#")
    entry = next(it for it in (ROOT / file).read_text().split("\n## ") if it.split("\n")[0].lower() == anchor)
    variables = {"PATH": os.environ["PATH"], "ADMIN": f"http://127.0.0.1:{stage.admin}", "LOG": str(stage.log)}
    outputs = []
    for command in entry.split("```")[1].splitlines()[1:]:
        done = subprocess.run(["sh", "-c", command], env=variables, capture_output=True, text=True, check=False, timeout=60)
        is_list = done.stdout.startswith("{")
        outputs.append(str([it[0] for it in json.loads(done.stdout).values() if isinstance(it, list) and it]) if is_list else done.stdout + done.stderr)
    return outputs


def configuration(stages: dict[str, Stage], interval: int) -> str:
    def job(name: str, seconds: int, instances: dict[str, Stage]) -> dict[str, object]:
        targets = [{"targets": [f"127.0.0.1:{stage.metrics}"], "labels": {"instance": it}} for it, stage in instances.items()]
        return {"job_name": name, "scrape_interval": f"{seconds}s", "static_configs": targets}

    jobs = [job("topicroute-broker", interval, stages), *(job(f"every-{it}", it, {f"every-{it}": stages["steady"]}) for it in [2, 15, 60])]
    return json.dumps({"global": {"evaluation_interval": f"{interval}s"}, "rule_files": ["alerts.yml"], "scrape_configs": jobs})


def watch(prometheus: int, minute: float) -> dict[str, dict[str, str]]:
    """Every alert that fires on each scene, with its runbook. It looks for ten minutes, or up to forty for those that are due."""
    fired: dict[str, dict[str, str]] = {name: {} for name in [*SCENES, "every-2", "every-15", "every-60"]}
    began = time.monotonic()
    while True:
        with suppress(URLError):
            for alert in ask_prometheus(prometheus, "alerts", {})["alerts"]:
                if alert["state"] == "firing":
                    fired[alert["labels"]["instance"]][alert["labels"]["alertname"].removeprefix("Topicroute")] = alert["annotations"]["runbook_url"]
        is_due = any(scene.alert and scene.alert not in fired[name] for name, scene in SCENES.items())
        if time.monotonic() - began > (40 if is_due else 10) * minute:
            return fired
        time.sleep(0.5)


def publishes_shown(prometheus: int, instance: str) -> list[float]:
    query = rate("publishes_total").replace("$instance", instance).replace("$tenant", ".*").replace("$__rate_interval", "1m")
    return [float(series["value"][1]) for series in ask_prometheus(prometheus, "query", {"query": query})["result"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    is_quick = parser.parse_args().quick
    install(["prometheus", "curl"], ["prometheus", "curl"])
    programs, prometheus, (parts, interval) = build(is_release=False), free_port(), (20, 1) if is_quick else (1, 15)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, stages = Path(name), {}
        for title, scene in SCENES.items():
            stages[title] = Stage(programs, folder / f"{title}.log", scene.flags, 60 / parts)
            stack.callback(stages[title].close)
        (folder / "alerts.yml").write_text(shortened((ROOT / "dashboards" / "alerts.yml").read_text(), parts))
        (folder / "prometheus.yml").write_text(configuration(stages, interval))
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data", f"--web.listen-address=127.0.0.1:{prometheus}"]
        stack.enter_context(serve(["prometheus", *options], prometheus))
        for _ in range(600):
            with suppress(URLError):
                if publishes_shown(prometheus, "dead broker"):
                    break
            time.sleep(0.1)
        for title, scene in SCENES.items():
            scene.play(stages[title])

        fired = watch(prometheus, 60 / parts)
        for title, scene in SCENES.items():
            expect(f"{title}: the alerts", set(fired[title]) - set(scene.others), {scene.alert} - {""})
            outputs = follow_runbook(fired[title][scene.alert], stages[title]) if scene.alert else []
            for number, culprit in enumerate(scene.culprits):
                expect(f"{title}: its runbook names {culprit}", culprit in outputs[number] or outputs[number], True)
        expect("a dead broker shows no figure", publishes_shown(prometheus, "dead broker"), [])
        for seconds in [] if is_quick else [2, 15, 60]:
            shown = publishes_shown(prometheus, f"every-{seconds}")
            expect(f"{RATE} a second shows as {shown} when scraped each {seconds} s", [abs(it / RATE - 1) < 0.05 for it in shown], [True])


if __name__ == "__main__":
    main()
