#!/usr/bin/env python3
"""The audit's live check against this project's broker, and against Mosquitto with an ACL and TLS.

    audit_live.py [FOLDER]    the folder of built commands; without it, they are built

It installs Debian's mosquitto, mosquitto-clients and openssl if they are missing.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import ROOT, Server, build, expect, install, install_mosquitto, mosquitto, topicroute

EXAMPLE = ROOT / "crates/audit/examples/plant-fixed.toml"
PASSWORD = "sesame"
PATIENCE = 60

EDGES = """
version = 1
filters = ["#", "+/+", "/#", "ü/+/#", "a b/+", "$SYS/#", { filter = "$share/g/+/x", qos = 2 }]
must_cover = ["#", "/#", "ü/+/#", "a b/+", "$SYS/broker/version"]
"""


@dataclass
class Audit:
    programs: Path
    folder: Path

    def run(self, url: str, *args: str, contract: Path = EXAMPLE) -> subprocess.CompletedProcess[str]:
        command = [str(self.programs / "topicroute-audit"), "check", str(contract), "--broker", url]
        command += ["--yes", "--wait", "500ms", "--json", "-", *args]
        run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        if PASSWORD in run.stdout + run.stderr:
            raise SystemExit("FAILED: the password was shown")
        return run

    def report(self, url: str, *args: str, contract: Path = EXAMPLE) -> dict[str, Any]:
        run = self.run(url, *args, contract=contract)
        if not run.stdout:
            raise SystemExit(f"FAILED: {run.stderr}")
        live: dict[str, Any] = json.loads(run.stdout)["live"]
        if run.returncode != bool(live["failures"]) or not any(one["received"] for one in live["publishes"]):
            raise SystemExit(f"FAILED: status {run.returncode} with {run.stdout}")
        return live

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        path.chmod(0o644)
        return path


def failures(report: dict[str, Any]) -> set[tuple[str, str]]:
    """Each failure's kind, with its first filter or else its topic."""
    return {(one["kind"], [*one["filters"], one["topic"]][0]) for one in report["failures"]}


def check_a_sound_broker(audit: Audit, name: str, broker: Server) -> None:
    retain = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-q", "1", "-r", "-m", "old"]
    for topic in ["plant/x/temperature", "plant/x/command"]:
        subprocess.run([*retain, "-t", topic], check=True, timeout=PATIENCE)
    edges = audit.write("edges.toml", EDGES)
    for protocol in ["5", "3.1.1"]:
        report = audit.report(broker.url, "--protocol", protocol)
        expect(f"{name} {protocol}: the example passes", report["failures"], [])
        expect(f"{name} {protocol}: a retained message is no probe", report["foreign_messages"], 1)
        report = audit.report(broker.url, "--protocol", protocol, contract=edges)
        expect(f"{name} {protocol}: the edges pass", report["failures"], [])
        expect(f"{name} {protocol}: $SYS is heard", report["listened"][0]["heard"] > 0, True)
    expect(f"{name}: under a prefix", audit.report(broker.url, "--prefix", "lab", contract=edges)["failures"], [])


def check_a_denial(audit: Audit) -> None:
    with topicroute(audit.programs, "--deny-subscribe", "plant/boiler/#") as broker:
        report = audit.report(broker.url)
    expect("topicroute: a denial is a refusal", failures(report), {("subscribe_refused", "plant/boiler/pressure")})
    expect("topicroute: each SUBACK is kept", [one["suback"]["code"] for one in report["subscriptions"]], [1, 1, 0x80, 1])


def check_an_acl(audit: Audit) -> None:
    passwords = audit.write("passwords", "")
    subprocess.run(["mosquitto_passwd", "-b", str(passwords), "ann", PASSWORD], check=True)
    passwords.chmod(0o644)
    rules = ["user ann", "topic readwrite plant/+/temperature", "topic write plant/+/alarm/#", "topic read jobs/#"]
    acl = audit.write("acl", "\n".join([*rules, ""]))
    with mosquitto(f"password_file {passwords}", f"acl_file {acl}") as broker:
        wrong = audit.run(broker.url, "--username", "ann", "--password", f"not {PASSWORD}")
        expect("a wrong password exits 2", (wrong.returncode, "refused the connection" in wrong.stderr), (2, True))

        login = ["--username", "ann", "--password", PASSWORD]
        withheld = {("missing_delivery", "plant/+/alarm/#")}
        report = audit.report(broker.url, *login)
        refused = {("publish_refused", topic) for topic in ["jobs/x", "jobs/", "jobs/$x"]}
        expect("ACL 5: refusals and withheld copies are told apart", failures(report), withheld | refused)
        codes = {one["topic"]: one["puback"]["code"] for one in report["publishes"]}
        expect("ACL 5: each PUBACK is kept", (codes["plant/x/temperature"], codes["jobs/x"]), (0, 0x87))

        report = audit.report(broker.url, *login, "--protocol", "3.1.1")
        silent = {("missing_delivery", "$share/workers/jobs/#")}
        expect("ACL 3.1.1: a silent refusal is a missing delivery", failures(report), withheld | silent)

    subprocess.run(["mosquitto_passwd", "-b", str(passwords), "bob", PASSWORD], check=True)
    passwords.chmod(0o644)
    acl = audit.write("acl", "user ann\ntopic read #\nuser bob\ntopic write #\n")
    with mosquitto(f"password_file {passwords}", f"acl_file {acl}") as broker:
        expect("a reader alone leaves the broker untested", audit.run(broker.url, *login).returncode, 2)
        report = audit.report(broker.url, *login, "--publisher-username", "bob", "--publisher-password", PASSWORD)
        expect("a reader passes beside a writer", report["failures"], [])


def make_certificate(folder: Path, name: str, *args: str) -> tuple[str, str]:
    certificate, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    subprocess.run([*command, "-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *args], check=True, capture_output=True)
    os.chmod(key, 0o644)
    return certificate, key


def check_tls(audit: Audit) -> None:
    authority, authority_key = make_certificate(audit.folder, "authority")
    stranger, stranger_key = make_certificate(audit.folder, "stranger")
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    server, server_key = make_certificate(audit.folder, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    client, client_key = make_certificate(audit.folder, "client", *signed)
    settings = ["allow_anonymous true", f"cafile {authority}", f"certfile {server}", f"keyfile {server_key}"]

    with mosquitto(*settings) as broker:
        url = broker.url.replace("mqtt", "mqtts")
        for protocol in ["5", "3.1.1"]:
            expect(f"TLS {protocol}", audit.report(url, "--ca-file", authority, "--protocol", protocol)["failures"], [])
        for what, run, cause in [
            ("another authority", audit.run(url, "--ca-file", stranger), "certificate"),
            ("the system's authorities", audit.run(url), "certificate"),
            ("another name", audit.run(url.replace("127.0.0.1", "localhost"), "--ca-file", authority), "certificate"),
            ("no TLS", audit.run(broker.url), "mqtts://"),
        ]:
            expect(f"TLS: {what} exits 2", (run.returncode, cause in run.stderr or run.stderr), (2, True))

    with mosquitto(*settings, "require_certificate true") as broker:
        url = broker.url.replace("mqtt", "mqtts")
        report = audit.report(url, "--ca-file", authority, "--cert-file", client, "--key-file", client_key)
        expect("TLS with a client certificate", report["failures"], [])
        identities = ["--cert-file", client, "--key-file", client_key, "--publisher-cert-file"]
        run = audit.run(url, "--ca-file", authority, *identities, server, "--publisher-key-file", server_key)
        expect("TLS with another certificate to publish", run.returncode, 0)
        run = audit.run(url, "--ca-file", authority, *identities, stranger, "--publisher-key-file", stranger_key)
        expect("TLS with a stranger's certificate to publish exits 2", run.returncode, 2)
        expect("TLS without one exits 2", audit.run(url, "--ca-file", authority).returncode, 2)


def main() -> None:
    install_mosquitto()
    install(["openssl"], ["openssl"])
    os.environ.pop("TOPICROUTE_PASSWORD", None)
    programs = Path(sys.argv[1]) if sys.argv[1:] else build(is_release=False)
    with tempfile.TemporaryDirectory() as folder:
        # Mosquitto reads its files as a user of its own.
        os.chmod(folder, 0o755)
        audit = Audit(programs, Path(folder))
        with topicroute(programs) as broker:
            check_a_sound_broker(audit, "topicroute", broker)
        with mosquitto("allow_anonymous true", "sys_interval 1") as broker:
            check_a_sound_broker(audit, "mosquitto", broker)
        check_a_denial(audit)
        check_an_acl(audit)
        check_tls(audit)


if __name__ == "__main__":
    main()
