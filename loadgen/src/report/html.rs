//! A report as one page, which has no script and loads nothing.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use topicroute_cli::text::escaped;

use super::figures::{count, time};
use super::model::Report;
use super::plots::{self, Axis, COLOURS, Series};
use crate::run::Point;

/// `notices` are the cautions, and whatever else stands above the figures.
pub(super) fn page(
    name: &str,
    description: &str,
    failures: &[String],
    notices: &[&str],
    body: &Markup,
) -> String {
    let name = escaped(name).to_string();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " - topicroute load test" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (name) }
                    @if failures.is_empty() {
                        span.verdict.passed { "All checks passed" }
                    } @else {
                        span.verdict.failed { "Failed" }
                    }
                }
                p.quiet { (description) }
                @for failure in failures { p.notice.failed { (failure) } }
                @for notice in notices { p.notice { (notice) } }
                (body)
            }
        }
    };
    page.into_string()
}

impl Report {
    pub(crate) fn page(&self) -> Result<String> {
        let body = html! {
            @if self.has_begun() {
                (tiles(self))
                p.quiet {
                    (self.manner()) ". Latency: " (self.latency_meaning().to_lowercase()) ". "
                    @if let Some((pace, lag)) = self.pace().zip(self.more.lag_ns) {
                        (pace) ", with a generator lag of " (time(lag.p99)) " at p99. "
                    }
                    @if let Some(usage) = self.broker_usage() { (usage) "." }
                }
            }
            div.grid {
                @if let Some(classes) = self.classes() { section.wide { h2 { "Classes" } (classes) } }
                @for figure in figures(self)? { (figure) }
                (tables(self))
            }
        };
        let sweep = self.sweep_result().map(|result| result + ".");
        let notices = Vec::from_iter(self.cautions().into_iter().chain(sweep.as_deref()));
        Ok(page(&self.scenario, self.description(), self.failures(), &notices, &body))
    }
}

fn tiles(report: &Report) -> Markup {
    let second = match report.match_only {
        true => ("matches a second", report.matches),
        false => ("deliveries a second", report.deliveries),
    };
    html! {
        div.tiles {
            @for (label, total) in [("publishes a second", report.publishes), second] {
                div { strong { (count(report.per_second(total))) } (label) }
            }
            @for (name, nanos) in report.latency_ns.named() {
                div { strong { (time(nanos)) } "latency " (name) }
            }
        }
    }
}

fn figures(report: &Report) -> Result<Vec<Markup>> {
    let more = &report.more;
    let over_time = |name, read: &dyn Fn(&Point) -> Option<f64>| Series {
        name,
        points: more.timeline.iter().map(|point| Some((point.seconds, read(point)?))).collect(),
    };
    let log = |nanos: u64| (nanos.max(1) as f64).log10();
    let throughput = [
        over_time("publishes", &|point| Some(point.publishes_per_second)),
        over_time("deliveries", &|point| Some(point.deliveries_per_second)),
    ];
    let matches = [over_time("matches", &|point| Some(point.matches_per_second))];
    let reach = [over_time("publishes", &|point| {
        let publishes = Some(point.publishes_per_second).filter(|&rate| rate > 0.0)?;
        Some(100.0 * (1.0 - point.unmatched_per_second / publishes))
    })];
    let latency = [0, 1, 2, 3].map(|at| {
        over_time(report.latency_ns.named()[at].0, &|point| {
            Some(log(point.latency_ns?.named()[at].1))
        })
    });
    let memory = [over_time("load generator", &|point| Some(point.resident_bytes as f64))];
    let curve = more
        .percentile_curve
        .iter()
        .map(|it| (-(1.0 - it.percentile / 100.0).log10(), log(it.latency_ns)));
    let steps = more.sweep.iter().flat_map(|sweep| &sweep.steps);
    let mut steps =
        Vec::from_iter(steps.filter_map(|it| Some((it.requested_rate.log10(), log(it.p99_ns?)))));
    steps.sort_by(|one, other| one.0.total_cmp(&other.0));

    let whose_memory = match more.broker {
        Some(_) => "Resident memory of the load generator, not the broker",
        None => "Resident memory of the router and the load generator",
    };
    let figures: [(_, _, _, &[Series]); _] = [
        (
            "Latency by rate",
            Axis::Rate,
            Axis::Latency,
            &[Series { name: "p99", points: steps.into_iter().map(Some).collect() }],
        ),
        ("Throughput, a second", Axis::Seconds, Axis::Count, &throughput),
        ("Match rate, a second", Axis::Seconds, Axis::Count, &matches),
        ("Latency over time", Axis::Seconds, Axis::Latency, &latency),
        (
            "Latency by percentile",
            Axis::Nines,
            Axis::Latency,
            &[Series { name: "all", points: curve.map(Some).collect() }],
        ),
        ("Publishes that matched someone", Axis::Seconds, Axis::Percent, &reach),
        (whose_memory, Axis::Seconds, Axis::Bytes, &memory),
    ];
    let drawn = figures.into_iter().filter(|(.., all)| all[0].points.iter().any(Option::is_some));
    drawn.map(|(title, x, y, all)| Ok(figure(title, all, plots::svg(x, y, all)?))).collect()
}

fn figure(title: &str, all: &[Series], svg: String) -> Markup {
    html! {
        figure {
            figcaption {
                h2 { (title) }
                @for (series, (red, green, blue)) in all.iter().zip(COLOURS).filter(|_| all.len() > 1) {
                    span.key { i style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (series.name) }
                }
            }
            div role="img" aria-label=(title) { (PreEscaped(svg)) }
        }
    }
}

fn tables(report: &Report) -> Markup {
    html! {
        section {
            h2 { "Totals" }
            table {
                @for (label, total, remark) in report.totals() {
                    tr { th { (label) } td.number { (count(total as f64)) } td.quiet { (remark) } }
                }
            }
        }
        section {
            h2 { "Settings" }
            table {
                @for (label, value) in report.conditions() { tr { th { (label) } td { (escaped(&value).to_string()) } } }
                @if let Some(warm_up) = &report.more.warmup {
                    tr { th { "warm-up" } td { (format!("{:.2}", warm_up.seconds)) " s, left out" } }
                }
                @if let Some(finished) = &report.more.finished_at { tr { th { "finished" } td { (finished) } } }
            }
        }
        @if let Some(sweep) = &report.more.sweep {
            section {
                h2 { "Rates tried" }
                table {
                    @for step in &sweep.steps {
                        tr {
                            td.number { (count(step.requested_rate)) }
                            td.number { (step.p99_ns.map(time).unwrap_or_default()) }
                            td.quiet { (step.shortfall.as_deref().unwrap_or("holds")) }
                        }
                    }
                }
            }
        }
    }
}
