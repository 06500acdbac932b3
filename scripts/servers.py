"""Starts this project's broker or a Mosquitto on loopback, for the scripts beside it."""

import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).resolve().parent.parent
# Scripts that run side by side start in different places.
UNTRIED_PORTS = iter(range(10_000 + os.getpid() % 90 * 100, 20_000))


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.port}"


def build(is_release: bool) -> Path:
    """Builds the commands, for release or as `.ci/run` does, and gives the folder that has them."""
    command = ["build", "--release"] if is_release else ["test", "--no-run", "--quiet"]
    os.environ["CARGO_PROFILE_TEST_OPT_LEVEL"] = "1"
    subprocess.run(["cargo", *command, "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / ("release" if is_release else "debug")


def install(packages: list[str], programs: list[str]) -> None:
    """Installs Debian's packages, unless their programs are there."""
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    if all(map(shutil.which, programs)):
        return
    apt = ([] if os.geteuid() == 0 else ["sudo"]) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)


def install_mosquitto() -> None:
    install(["mosquitto", "mosquitto-clients"], ["mosquitto", "mosquitto_passwd", "mosquitto_pub", "mosquitto_sub"])


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"FAILED: {what}: {found!r}, not {wanted!r}")
    print(f"ok: {what}", flush=True)


def free_port() -> int:
    """Never the same one twice, and below those that the system hands out, so it stays free until it is used."""
    for port in UNTRIED_PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise SystemExit("no port is free")


@contextmanager
def serve(command: list[str], port: int) -> Iterator[Server]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 30
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.05)
            yield Server(process, port)
        finally:
            process.kill()
            process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetch(port: int, path: str, parameters: dict[str, str] | None = None) -> str:
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}?{urlencode(parameters or {})}", timeout=90) as response:
        return str(response.read().decode())


def ask_prometheus(port: int, path: str, parameters: dict[str, str]) -> Any:
    return json.loads(fetch(port, f"api/v1/{path}", parameters))["data"]


@contextmanager
def topicroute(programs: Path, *args: str) -> Iterator[Server]:
    port = free_port()
    addresses = ["--listen", f"127.0.0.1:{port}", "--metrics-addr", "127.0.0.1:0"]
    with serve([str(programs / "topicroute-broker"), *addresses, *args], port) as server:
        yield server


@contextmanager
def mosquitto(*settings: str) -> Iterator[Server]:
    port = free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as config:
        config.write("\n".join([f"listener {port} 127.0.0.1", "log_dest none", *settings, ""]))
        config.flush()
        with serve(["mosquitto", "-c", config.name], port) as server:
            yield server
