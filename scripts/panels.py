"""Grafana's JSON for a dashboard, from rows of panels."""

from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]

# Grafana's ids for: counts a second, seconds, bytes, bytes a second, a share of 1, and a plain count.
Unit = Literal["cps", "s", "bytes", "Bps", "percentunit", "short"]

GRID_WIDTH = 24
DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


@dataclass
class Panel:
    title: str
    description: str
    unit: Unit
    # Each query, under its legend.
    queries: dict[str, str]
    kind: Literal["timeseries", "stat", "heatmap"] = "timeseries"
    is_logarithmic: bool = False
    # A stat is red from this value up, or if `is_more_better`, below it.
    alarm: float | None = None
    is_more_better: bool = False


def selector(metric: str, *labels: str) -> str:
    """Only a router's own metrics have tenants."""
    name = metric if metric == "up" or metric.startswith("process_") else f"topicroute_{metric}"
    has_tenant = name != metric and not metric.startswith(("broker_", "cluster_", "loadgen_"))
    matchers = ", ".join(['instance=~"$instance"', *['tenant=~"$tenant"'] * has_tenant, *labels])
    return f"{name}{{{matchers}}}"


def total(metric: str) -> str:
    return f"sum({selector(metric)})"


def rate(metric: str, *labels: str, by: str = "") -> str:
    """If Grafana's window is too short for two scrapes, the last two are used. A series that has ended has no rate."""
    grouping, series = f" by ({by}) " if by else "", selector(metric, *labels)
    return f"sum{grouping}((rate({series}[$__rate_interval]) or irate({series}[3m])) and {series})"


def sizes(histogram: str) -> dict[str, str]:
    """A quantile of whole numbers would fall between them."""
    return {"mean": f"{rate(f'{histogram}_sum')} / {rate(f'{histogram}_count')}", "largest, at most": quantile(1, histogram)}


def buckets(histogram: str) -> str:
    return rate(f"{histogram}_bucket", by="le")


def quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {buckets(histogram)})"


def percentiles(histogram: str) -> dict[str, str]:
    return {f"p{percent:g}": quantile(round(percent / 100, 3), histogram) for percent in [50, 99, 99.9]}


def appearance(panel: Panel) -> tuple[Json, Json]:
    """A panel's options, and the defaults of its fields."""
    defaults: Json = {"unit": panel.unit}
    if panel.kind == "stat":
        low, high = ["red", "green"] if panel.is_more_better else ["green", "red"]
        steps: list[Json] = [{"color": "text" if panel.alarm is None else low, "value": None}]
        steps += [] if panel.alarm is None else [{"color": high, "value": panel.alarm}]
        options: Json = {"reduceOptions": {"calcs": ["last"]}, "colorMode": "value", "graphMode": "none"}
        return options, defaults | {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}
    if panel.kind == "heatmap":
        colour = {"mode": "scheme", "scheme": "Oranges", "fill": "dark-orange", "exponent": 0.5, "reverse": False, "steps": 64}
        return {"calculate": False, "cellGap": 1, "color": colour, "yAxis": {"unit": panel.unit}}, defaults
    scale = {"type": "log", "log": 10} if panel.is_logarithmic else {"type": "linear"}
    defaults |= {"custom": {"fillOpacity": 0 if panel.is_logarithmic else 10, "scaleDistribution": scale}}
    defaults |= {} if panel.is_logarithmic else {"min": 0}
    defaults |= {"max": 1} if panel.unit == "percentunit" else {}
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}, defaults


def panel_json(panel: Panel, place: Json) -> Json:
    options, defaults = appearance(panel)
    shape = "heatmap" if panel.kind == "heatmap" else "time_series"
    return {
        "type": panel.kind,
        "title": panel.title,
        "description": panel.description,
        "gridPos": place,
        "datasource": DATA_SOURCE,
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, "format": shape,
             "instant": panel.kind == "stat", "range": panel.kind != "stat"}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def dashboard(uid: str, title: str, description: str, witness: str, rows: dict[str, list[Panel]], step: str = "") -> Json:
    """Its instances are those that have the metric `witness`. A `step` replaces the data source's."""
    panels: list[Json] = []
    top = 0
    for heading, row in rows.items():
        place = {"x": 0, "y": top, "w": GRID_WIDTH, "h": 1}
        panels.append({"type": "row", "title": heading, "collapsed": False, "gridPos": place, "panels": []})
        across, height = (len(row), 4) if row[0].kind == "stat" else (min(len(row), 2 if len(row) == 4 else 3), 8)
        for index, panel in enumerate(row):
            line, column = divmod(index, across)
            width = GRID_WIDTH // min(across, len(row) - line * across)
            panels.append(panel_json(panel, {"x": column * width, "y": top + 1 + line * height, "w": width, "h": height}))
        top += 1 + height * -(-len(row) // across)
    instance = {
        "type": "query",
        "name": "instance",
        "label": "Instance",
        "datasource": DATA_SOURCE,
        "query": f"label_values(topicroute_{witness}, instance)",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    tenant = instance | {"name": "tenant", "label": "Tenant", "query": "label_values(topicroute_sessions, tenant)"}
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    return {
        "uid": f"topicroute-{uid}",
        "title": f"topicroute: {title}",
        "description": description,
        "tags": ["topicroute"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "5s",
        "time": {"from": "now-15m", "to": "now"},
        "templating": {"list": [source, instance, *[tenant] * ("$tenant" in str(panels))]},
        "panels": [{"id": number, **panel, **({"interval": step} if step and "targets" in panel else {})} for number, panel in enumerate(panels, 1)],
    }
