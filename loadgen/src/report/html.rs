//! A report as one page, which has no script and loads nothing.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use topicroute_cli::text::escaped;

use super::Report;
use super::figures::{count, time};
use super::plots::{self, Axis, COLOURS, Series};
use crate::run::Point;

pub(crate) fn page(report: &Report) -> Result<String> {
    let (more, name) = (&report.more, escaped(&report.scenario).to_string());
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
                    @if more.failures.is_empty() {
                        span.verdict.passed { "All checks passed" }
                    } @else {
                        span.verdict.failed { "Failed" }
                    }
                }
                p.quiet { (more.description) }
                @for failure in &more.failures { p.notice.failed { (failure) } }
                @for caution in report.cautions() { p.notice { (caution) } }
                @if let Some(result) = report.sweep_result() { p.notice { (result) "." } }
                (tiles(report))
                p.quiet {
                    (report.manner()) ". Latency: " (report.latency_meaning().to_lowercase()) ". "
                    @if let Some((pace, lag)) = report.pace().zip(more.lag_ns) {
                        (pace) ", with a generator lag of " (time(lag.p99)) " at p99."
                    }
                }
                div.grid {
                    @for figure in figures(report)? { (figure) }
                    (tables(report))
                }
            }
        }
    };
    Ok(page.into_string())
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
        points: more
            .timeline
            .iter()
            .filter_map(|point| Some((point.seconds, read(point)?)))
            .collect(),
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

    let figures: [(_, _, _, &[Series]); _] = [
        ("Latency by rate", Axis::Rate, Axis::Latency, &[Series { name: "p99", points: steps }]),
        ("Throughput, a second", Axis::Seconds, Axis::Count, &throughput),
        ("Match rate, a second", Axis::Seconds, Axis::Count, &matches),
        ("Latency over time", Axis::Seconds, Axis::Latency, &latency),
        (
            "Latency by percentile",
            Axis::Nines,
            Axis::Latency,
            &[Series { name: "all", points: curve.collect() }],
        ),
        ("Publishes that matched someone", Axis::Seconds, Axis::Percent, &reach),
        ("Resident memory", Axis::Seconds, Axis::Bytes, &memory),
    ];
    let drawn = figures.into_iter().filter(|(.., all)| !all[0].points.is_empty());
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
