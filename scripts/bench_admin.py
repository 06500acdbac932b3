#!/usr/bin/env python3
"""Measures the admin API of a broker that has a million sessions: each call's time, and what calling takes from routing.

    scripts/bench_admin.py [FOLDER]    # FOLDER has release builds of the commands

The load generator runs flat out on the broker, in turn alone and while listings are asked for without a pause. It checks
every delivery. Run it on a quiet Linux machine.
"""

import json
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from cluster import Client, connect_packet, packet, sized
from servers import Server, build, expect, fetch, free_port, topicroute

SESSIONS, AT_ONCE, ROUNDS = 1_000_000, 200, 12

# Each call, its parameters, and the length of the list that it must give.
CALLS = [
    ("sessions", {"sort": "queued"}, 100),
    ("sessions", {"sort": "age", "limit": "1000"}, 1000),
    ("sessions/device-999999", {}, 1),
    ("subscriptions", {"filter": "device/999999/+"}, 1),
    ("subscriptions", {"within": "nobody/#"}, 0),
    ("route", {"topic": "device/999999/command"}, 1),
]


def leave_sessions(broker: Server) -> None:
    """Each has one subscription and one message."""
    for first in range(0, SESSIONS, AT_ONCE):
        sockets = []
        for number in range(first, first + AT_ONCE):
            sockets.append(socket.create_connection(("127.0.0.1", broker.port), 60, (f"127.0.1.{1 + number % 250}", 0)))
            subscribe = packet(0x82, b"\0\1\0" + sized(f"device/{number}/+".encode()) + b"\0")
            sockets[-1].sendall(connect_packet(f"device-{number}", expiry=3600) + subscribe + b"\xe0\0")
        for opened in sockets:
            with opened:
                while opened.recv(256):
                    pass
    publisher = Client(broker, "publisher")
    for number in range(SESSIONS):
        publisher.publish(f"device/{number}/command", b"go", qos=0)
    publisher.publish("done", b"").verdict()


def call(admin: int, path: str, parameters: dict[str, str], length: int) -> float:
    began = time.monotonic()
    answer = json.loads(fetch(admin, path, parameters))
    if [len(it) for it in answer.values() if isinstance(it, list)] != [length]:
        raise SystemExit(f"{path} gave {answer}")
    return time.monotonic() - began


def deliveries_per_second(programs: Path, broker: Server, admin: int | None, times: list[float]) -> float:
    command = [str(programs / "topicroute-loadgen"), "run", "fan-out", "--broker", broker.url, "--rate", "max", "--duration", "3s"]
    is_over = threading.Event()

    def ask() -> None:
        while admin and not is_over.is_set():
            times.append(call(admin, *CALLS[len(times) % len(CALLS)]))

    asking = threading.Thread(target=ask)
    asking.start()
    done = subprocess.run([*command, "--metrics-addr", "127.0.0.1:0", "--json", "-"], check=False, capture_output=True, text=True, timeout=120)
    is_over.set()
    asking.join()
    if done.returncode != 0:
        raise SystemExit(f"the run failed: {done.stderr}")
    report = json.loads(done.stdout)
    return float(report["deliveries"] / report["seconds"])


def main() -> None:
    programs, admin = Path(sys.argv[1]) if sys.argv[1:] else build(is_release=True), free_port()
    with topicroute(programs, "--admin-addr", f"127.0.0.1:{admin}", "--max-sessions", str(2 * SESSIONS)) as broker:
        leave_sessions(broker)
        expect("the last session has its message", json.loads(fetch(admin, f"sessions/device-{SESSIONS - 1}"))["queued"], 1)
        for path, parameters, length in CALLS:
            apart = []
            for _ in range(5):
                time.sleep(0.7)
                apart.append(call(admin, path, parameters, length))
            print(f"/{path} {parameters}: {statistics.median(apart) * 1000:.0f} ms", flush=True)
        times: list[float] = []
        ratios = []
        for number in range(ROUNDS):
            rates = {port: deliveries_per_second(programs, broker, port, times) for port in [admin, None][:: 1 if number % 2 else -1]}
            ratios.append(rates[admin] / rates[None])
        print(f"deliveries while called: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) of those alone")
        print(f"the slowest of {len(times)} calls meanwhile: {max(times) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
