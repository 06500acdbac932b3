"""Each panel's figures against made-up traffic whose rates are known, scraped at each usual interval.

A Prometheus is given the same traffic three times, and once more as gauges that hold the true rates. A query with its
rates replaced by those gauges gives the right figure.
"""

import json
import math
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.error import URLError

from panels import Json
from servers import ask_prometheus, expect, free_port, serve
from write_dashboards import DASHBOARDS

SCRAPE_INTERVALS = [2, 15, 60]

# Grafana's step and rate window, if its data source says 2, 15 or 60 seconds. It need not say the truth.
WINDOWS = [(2, 8), (15, 60), (60, 240)]
SPAN, SHOWN = 600, 120

# Rates of counters and values of gauges that the facts below rest on. Every other series has a figure of its own.
GIVEN = {"topicroute_publishes_total": 400, "topicroute_unmatched_publishes_total": 100, "topicroute_fanout_size_sum": 64,
         "topicroute_memory_used_bytes": 600, "topicroute_memory_budget_bytes": 1000, "up": 1}
FACTS = {("router", "Instances up", 0): 1, ("router", "Instances down", 0): 0, ("router", "Publishes", 0): 400,
         ("router", "Reached someone", 0): 0.75, ("router", "Memory budget", 0): 0.6,
         ("router", "Fan-out", 0): 1, ("router", "Fan-out", 1): 1}
BURST = 'topicroute_broker_disconnects_total{reason="timeout"}'

Figures = dict[tuple[str, float], float]


def figure_of(series: str, number: int) -> float:
    """Each histogram has 64 samples a second, all in the bucket that ends at 1."""
    if bound := re.search(r'\ble="([^"]+)"', series):
        return 64 if float(bound[1]) >= 1 else 0
    return 64 if series.endswith("_count") else GIVEN.get(series, number + 1)


def samples(all_series: list[str], end: int) -> Iterator[str]:
    for number, series in enumerate(all_series):
        name, _, labels = series.removesuffix("}").partition("{")
        # Faults are shown as a total, so theirs stands still.
        is_counter = name.endswith(("_total", "_bucket", "_sum", "_count")) and name != "topicroute_loadgen_faults_total"
        figure = figure_of(series, number)
        for instance, interval in [("truth", 60), *((f"every-{it}", it) for it in SCRAPE_INTERVALS), *((f"burst-{it}", it) for it in SCRAPE_INTERVALS)]:
            if instance.startswith("burst") and series != BURST:
                continue
            head = name + "{" + ",".join(filter(None, [labels, f'instance="{instance}"', 'job="topicroute-broker"'])) + "}"
            for second in range(1, SPAN, interval):
                value = figure * second if is_counter and instance != "truth" else figure
                yield f"{head} {50 * (second > SPAN - SHOWN + 10) if instance.startswith('burst') else value} {end - SPAN + second}\n"
    yield "# EOF\n"


def ideal(query: str) -> str:
    """What is left has no window, unless it looks a day back."""
    plain = re.sub(r"\((?:rate|max_over_time)\([^()]+\) or (?:irate\([^()]+\)|[^()]+)\) and ", "", query)
    if re.search(r"\[(?!1d\])", plain):
        raise SystemExit(f"FAILED: {query} has a window of its own")
    return plain


def figures(port: int, query: str, instance: str, end: int, window: tuple[int, int]) -> Figures:
    for variable, value in [("$instance", instance), ("$tenant", ".*"), ("$__rate_interval", f"{window[1]}s"), ("$__interval", f"{window[0]}s")]:
        query = query.replace(variable, value)
    found = ask_prometheus(port, "query_range", {"query": query, "start": str(end - SHOWN), "end": str(end), "step": str(window[0])})
    return {(json.dumps({**series["metric"], "instance": "", "__name__": ""}, sort_keys=True), when): float(value)
            for series in found["result"] for when, value in series["values"]}


def targets(dashboard: Json) -> Iterator[tuple[Json, int, Json]]:
    for panel in dashboard["panels"]:
        for index, target in enumerate(panel.get("targets", [])):
            yield panel, index, target


def is_right(port: int, query: str, end: int, fact: float | None) -> bool:
    for window in WINDOWS:
        wanted = figures(port, ideal(query), "truth", end, window)
        if not wanted or fact is not None and set(wanted.values()) != {fact}:
            return False
        for interval in SCRAPE_INTERVALS:
            found = figures(port, query, f"every-{interval}", end, window)
            if found.keys() != wanted.keys() or not all(math.isclose(found[key], wanted[key], rel_tol=1e-6) for key in wanted):
                return False
    return True


def check_figures(pages: list[str], folder: Path) -> None:
    """`pages` are scrapes of real processes, which say what series there are."""
    lines = (line for page in pages for line in page.splitlines() if line and not line.startswith("#"))
    all_series = sorted({line.rsplit(" ", 1)[0] for line in lines} | {"up"})
    end, port = int(time.time()) // 7200 * 7200 - 7200 + SPAN, free_port()
    (folder / "samples").write_text("".join(samples(all_series, end)))
    subprocess.run(["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q", folder / "samples", folder / "past"], check=True)
    (folder / "idle.yml").write_text("")
    with serve(["prometheus", f"--config.file={folder}/idle.yml", f"--storage.tsdb.path={folder}/past", f"--web.listen-address=127.0.0.1:{port}"], port):
        for _ in range(300):
            try:
                ask_prometheus(port, "query", {"query": "1"})
                break
            except URLError:
                time.sleep(0.1)
        facts = dict(FACTS)
        for name, dashboard in DASHBOARDS.items():
            wrong = [panel["title"] for panel, index, target in targets(dashboard)
                     if not is_right(port, target["expr"], end, facts.pop((name, panel["title"], index), None))]
            expect(f"every figure of {name}.json is right at {SCRAPE_INTERVALS} seconds", wrong, [])
            stats = [target["instant"] for panel, _, target in targets(dashboard) if panel["type"] == "stat"]
            expect("its stat panels use instant queries", set(stats), {True})
        expect("every fact has its panel", facts, {})

        plain_rate = 'sum(rate(topicroute_publishes_total{instance=~"$instance"}[$__rate_interval]))'
        expect("a plain rate would be empty", figures(port, plain_rate, "every-15", end, WINDOWS[0]), {})
        query = next(target["expr"] for panel, _, target in targets(DASHBOARDS["broker"]) if panel["title"] == "Disconnects by reason")
        peaks = [max(figures(port, query, f"burst-{interval}", end, window).values()) for interval in SCRAPE_INTERVALS for window in WINDOWS]
        expect("one burst shows at every interval", min(peaks) > 0, True)
