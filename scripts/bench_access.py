#!/usr/bin/env python3
"""Measures what a thousand users' access rules cost the broker.

    scripts/bench_access.py [FOLDER]    # FOLDER has release builds of the commands

Three brokers have the same passwords. One has no rules, one has those of the thousand users, and one has a million more
for other users. The load generator runs on each in turn, and checks every delivery. Run it on a quiet Linux machine.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from servers import Server, build, install_mosquitto, topicroute

USERS, ROUNDS = 1000, 12

CLASS = '[[devices]]\nname = "{name}"\ncount = {count}\nusername = "{name}{{{name}}}"\npassword = "sesame"\nqos = 1\n'
SCENARIOS = {
    "each to its own": CLASS.format(name="u", count=USERS)
    + 'filters = ["plant/u{u}/#"]\npublish = [{ topic = "plant/u{u}/reading", rate = 1, payload_size = 16 }]\n',
    "five to all": CLASS.format(name="u", count=USERS) + 'filters = ["news/+"]\n'
    + CLASS.format(name="editor", count=5) + 'publish = [{ topic = "news/{editor}", rate = 1, payload_size = 16 }]\n',
}


def rules_of(user: str) -> str:
    return f"user {user}\ntopic deny plant/{user}/keys/#\ntopic plant/{user}/#\ntopic read news/+\ntopic write logs/{user}\n"


def deliveries_per_cpu_second(programs: Path, scenario: Path, broker: Server) -> float:
    command = [str(programs / "topicroute-loadgen"), "run", str(scenario), "--broker", broker.url, "--broker-pid", str(broker.process.pid)]
    command += ["--rate", "max", "--duration", "1500ms", "--connect-rate", "10000", "--metrics-addr", "127.0.0.1:0", "--json", "-"]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise SystemExit(f"the run failed: {done.stderr}")
    report = json.loads(done.stdout)
    return float(report["deliveries"] / report["broker"]["cpu_seconds"])


def main() -> None:
    install_mosquitto()
    programs = Path(sys.argv[1]) if sys.argv[1:] else build(is_release=True)
    users, editors = [f"u{n}" for n in range(USERS)], [f"editor{n}" for n in range(5)]
    own = "pattern write status/%u\n" + "".join(map(rules_of, users)) + "".join(f"user {name}\ntopic write news/+\n" for name in editors)
    files = {"no rules": "", "their rules": own, "a million more": own + "".join(rules_of(f"other{n}") for n in range(250_000))}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        passwords, scenario, brokers = Path(folder, "passwords"), Path(folder, "scenario.toml"), {}
        passwords.write_text("".join(f"{name}:sesame\n" for name in users + editors))
        subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
        for name, text in files.items():
            Path(folder, name).write_text(text)
            flags = ["--acl-file", str(Path(folder, name))] if text else []
            brokers[name] = stack.enter_context(topicroute(programs, "--password-file", str(passwords), *flags))
        for title, text in SCENARIOS.items():
            scenario.write_text("version = 1\n" + text)
            rounds = []
            for number in range(ROUNDS):
                # Each goes first as often as the others.
                found = {name: deliveries_per_cpu_second(programs, scenario, brokers[name]) for name in ([*brokers] * 2)[number % 3 :][:3]}
                rounds.append([found[name] for name in brokers])
            for column, name in enumerate(brokers):
                ratios = [rates[column] / rates[0] for rates in rounds]
                rate = statistics.median(rates[column] for rates in rounds)
                print(f"{title}, {name}: {rate:,.0f} a CPU second, {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
