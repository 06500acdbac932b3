#!/usr/bin/env python3
"""The dashboards against Grafana's schema and a live Prometheus, and the alert rules against their cases.

It installs Debian's prometheus and nats-server if they are missing, and needs npm.
"""

import json
import math
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.error import URLError

from check_panels import check_figures
from panels import Json
from servers import ROOT, ask_prometheus, build, expect, fetch, free_port, install, serve
from write_dashboards import DASHBOARDS

FOLDER = ROOT / "dashboards"
PACKAGES = ["@grafana/schema@13.2.3", "typescript@7.1.2"]
PATIENCE = 90

# JSON has strings where the schema has enums. Each kind of panel is held to its own options.
TYPES = """
import type { Dashboard, GraphFieldConfig, Panel, RowPanel } from "@grafana/schema";
import type { Options as Heatmap } from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as Series } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
type Loose<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Loose<T[K]> } : T;
type Kind<Name, Options> = Omit<Panel, "type" | "options"> & { type: Name; options: Partial<Options> };
type Known = Kind<"heatmap", Heatmap> | Kind<"stat", Stat> | Kind<"timeseries", Series> | RowPanel;
"""


def type_errors(dashboard: Json) -> str:
    folder = ROOT / "target" / "grafana-schema"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "node_modules" / ".bin" / "tsc").exists():
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", ".", *PACKAGES], cwd=folder, check=True)
    lines = [panel["fieldConfig"]["defaults"]["custom"] for panel in dashboard["panels"] if panel["type"] == "timeseries"]
    values = {"Dashboard": dashboard, "Known[]": dashboard["panels"], "GraphFieldConfig[]": lines}
    source = [f"export const v{at}: Loose<{kind}> = {json.dumps(value, indent=1)};" for at, (kind, value) in enumerate(values.items())]
    (folder / "dashboard.ts").write_text("\n".join([TYPES, *source]))
    command = ["node_modules/.bin/tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "dashboard.ts"]
    checked = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return checked.stdout + checked.stderr or "tsc failed" if checked.returncode else ""


def check_files() -> None:
    for name, dashboard in DASHBOARDS.items():
        is_current = json.loads((FOLDER / f"{name}.json").read_text()) == dashboard
        expect(f"{name}.json is what write_dashboards.py writes", is_current, True)
        expect(f"{name}.json fits Grafana's schema", type_errors(dashboard), "")
    for sound, faulty in [('"gridPos"', '"gridPosition"'), ('"heatmap"', '"heatmop"'), ('"multi"', '"many"')]:
        errors = type_errors(json.loads(json.dumps(DASHBOARDS["router"]).replace(sound, faulty)))
        expect(f"the schema refuses {faulty}", faulty.strip('"') in errors, True)
    subprocess.run(["promtool", "check", "config", str(FOLDER / "prometheus.yml")], check=True)
    subprocess.run(["promtool", "test", "rules", str(FOLDER / "alerts.test.yml")], check=True)
    rules, runbook = (FOLDER / "alerts.yml").read_text(), (ROOT / "docs" / "runbook.md").read_text()
    alerts = re.findall(r"alert: (\w+)", rules)
    expect("each alert links to its entry", re.findall(r"runbook_url: docs/runbook.md#(\w+)", rules), [it.lower() for it in alerts])
    expect("the runbook has those entries", re.findall(r"^## (\w+)", runbook, re.MULTILINE), alerts)
    tested = re.findall(r"alertname: (\w+)\n +exp_alerts", (FOLDER / "alerts.test.yml").read_text())
    expect("each alert has a case in which it fires", set(tested), set(alerts))


def empty_queries(prometheus: int, dashboard: Json, instance: str) -> list[str]:
    """Those that give no number for this instance, with Grafana's variables filled in."""
    empty = []
    witness = re.findall(r"label_values\((\w+), instance\)", dashboard["templating"]["list"][1]["query"])[0]
    if instance not in ask_prometheus(prometheus, "label/instance/values", {"match[]": witness}):
        empty.append("the instance variable")
    for target in (target for panel in dashboard["panels"] for target in panel.get("targets", [])):
        query = target["expr"].replace("$instance", instance).replace("$tenant", ".*").replace("$__rate_interval", "8s").replace("$__interval", "2s")
        results = ask_prometheus(prometheus, "query", {"query": query})["result"]
        if not results or any(math.isnan(float(result["value"][1])) for result in results):
            empty.append(query)
    return empty


def check_queries(prometheus: int, name: str, job: str, port: int) -> None:
    empty, deadline = ["Prometheus is not ready"], time.monotonic() + PATIENCE
    while empty and time.monotonic() < deadline:
        try:
            empty = empty_queries(prometheus, DASHBOARDS[name], f"127.0.0.1:{port}")
        except URLError as error:
            empty = [str(error)]
        time.sleep(0.5 if empty else 0)
    expect(f"every query of {name}.json has data from the {job}", empty, [])


def check_live(programs: Path, folder: Path) -> None:
    prometheus, mqtt, nats = free_port(), free_port(), free_port()
    ports = {job: free_port() for job in ["load generator", "broker", "embedding example"]}
    config = (FOLDER / "prometheus.yml").read_text().replace("15s", "1s")
    for usual, port in zip([9464, 9465, 9466], ports.values()):
        config = config.replace(f"127.0.0.1:{usual}", f"127.0.0.1:{port}")
    (folder / "prometheus.yml").write_text(config)
    shutil.copy(FOLDER / "alerts.yml", folder)

    commands = {
        "load generator": ["topicroute-loadgen", *"run retained --scale 0.1 --duration 10m --metrics-addr".split()],
        "broker": ["topicroute-broker", "--listen", f"127.0.0.1:{mqtt}", "--nats", f"nats://127.0.0.1:{nats}", "--metrics-addr"],
        "embedding example": ["examples/embed"],
    }
    with ExitStack() as servers:
        servers.enter_context(serve(["nats-server", "--addr=127.0.0.1", f"--port={nats}", "--jetstream", f"--store_dir={folder}"], nats))
        for job, (program, *args) in commands.items():
            servers.enter_context(serve([str(programs / program), *args, f"127.0.0.1:{ports[job]}"], ports[job]))
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        servers.enter_context(serve(["prometheus", *options, f"--web.listen-address=127.0.0.1:{prometheus}"], prometheus))
        for name, job in [("router", "load generator"), ("router", "embedding example"), ("load-test", "load generator"), ("broker", "broker")]:
            check_queries(prometheus, name, job, ports[job])

        served, pages = set(), []
        for job, port in ports.items():
            page = fetch(port, "metrics")
            pages.append(page)
            linted = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True)
            expect(f"promtool accepts the metrics of the {job}", (linted.returncode, linted.stderr), (0, ""))
            served |= set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))

    def named_in(text: str) -> set[str]:
        return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"(?:topicroute|process)_\w+", text)}

    expect("the alerts name only metrics that are served", named_in((FOLDER / "alerts.yml").read_text()) - served, set())
    expect("every metric is on a dashboard", served - named_in(json.dumps(DASHBOARDS)), set())
    expect("every metric is in docs/metrics.md", served - named_in((ROOT / "docs" / "metrics.md").read_text()), set())
    check_figures(pages, folder)


def main() -> None:
    install(["prometheus", "nats-server"], ["prometheus", "promtool", "nats-server"])
    check_files()
    with tempfile.TemporaryDirectory() as folder:
        check_live(build(is_release=False), Path(folder))


if __name__ == "__main__":
    main()
