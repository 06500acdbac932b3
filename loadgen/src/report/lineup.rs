//! One scenario on several brokers, over several rounds: each figure's median, and its spread.

use std::fmt;

use maud::{Markup, html};
use serde::Serialize;
use topicroute_cli::text::{counted, escaped};

use super::figures::count;
use super::html::page;
use super::measures::Kind;
use super::model::{Report, VERSION};
use super::table::Table;

/// The figures that the page draws, where there are any.
const DRAWN: [&str; 5] = [
    "highest rate",
    "deliveries a second",
    "deliveries a broker CPU second",
    "latency p50",
    "latency p99",
];

#[derive(Serialize)]
pub(crate) struct Lineup {
    version: u64,
    pub(crate) failures: Vec<String>,
    brokers: Vec<Entrant>,
}

#[derive(Serialize)]
struct Entrant {
    url: String,
    measures: Vec<Spread>,
    runs: Vec<Report>,
}

#[derive(Serialize)]
struct Spread {
    name: String,
    #[serde(skip)]
    kind: Kind,
    median: f64,
    least: f64,
    most: f64,
}

impl Entrant {
    fn new(runs: Vec<Report>) -> Option<Self> {
        let all = Vec::from_iter(runs.iter().map(Report::measures));
        let spreads =
            all.iter().max_by_key(|measures| measures.len())?.iter().filter_map(|measure| {
                let values = all.iter().flatten().filter(|other| other.label == measure.label);
                let mut values = Vec::from_iter(values.filter_map(|other| other.value));
                values.sort_by(f64::total_cmp);
                let (least, most) = (*values.first()?, *values.last()?);
                let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
                Some(Spread {
                    name: measure.label.clone(),
                    kind: measure.kind,
                    median,
                    least,
                    most,
                })
            });
        Some(Self { url: runs[0].more.broker.as_ref()?.url(), measures: spreads.collect(), runs })
    }

    fn spread(&self, name: &str) -> Option<&Spread> {
        self.measures.iter().find(|spread| spread.name == name)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] =
            [self.median, self.least, self.most].map(|value| self.kind.show(value));
        if least == most {
            write!(out, "{median}")
        } else {
            write!(out, "{median} ({least} to {most})")
        }
    }
}

impl Lineup {
    /// Takes each broker's runs, of which there is at least one in all.
    pub(crate) fn new(runs: Vec<Vec<Report>>) -> Self {
        let brokers = Vec::from_iter(runs.into_iter().filter_map(Entrant::new));
        let mut failures = Vec::new();
        for Entrant { url, runs, .. } in &brokers {
            for (round, run) in (1..).zip(runs) {
                failures.extend(
                    run.failures().iter().map(|failure| format!("{url}, round {round}: {failure}")),
                );
            }
        }
        Self { version: VERSION, failures, brokers }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.brokers.iter().all(|broker| broker.runs[0].has_begun())
    }

    fn first(&self) -> &Report {
        &self.brokers[0].runs[0]
    }

    fn manner(&self) -> String {
        let conditions = self.first().conditions().into_iter();
        let is_shown = |name| {
            ["scale", "QoS"].contains(&name)
                || (name == "rate" && self.first().more.sweep.is_none())
        };
        let conditions = conditions
            .filter(|&(name, _)| is_shown(name))
            .map(|(name, value)| format!(", {name} {value}"));
        let connections = self.first().more.broker.as_ref().map_or(0, |it| it.connections);
        let rounds = counted(self.brokers[0].runs.len(), "round");
        format!(
            "median and range of {rounds}, {} connections{}",
            count(connections as f64),
            String::from_iter(conditions)
        )
    }

    fn table(&self) -> Table {
        Table::of_columns(self.brokers.iter().map(|Entrant { url, measures, runs }| {
            let passed = runs.iter().filter(|run| run.failures().is_empty()).count();
            let passed =
                ("runs that passed".to_owned(), Some(format!("{passed} of {}", runs.len())));
            let spreads =
                measures.iter().map(|spread| (spread.name.clone(), Some(spread.to_string())));
            (url.clone(), [passed].into_iter().chain(spreads).collect())
        }))
    }

    /// Each broker's, from the round that has the most. One that all have stands once.
    fn cautions(&self) -> Vec<String> {
        let each = self.brokers.iter().map(|it| {
            it.runs.iter().map(Report::cautions).max_by_key(Vec::len).unwrap_or_default()
        });
        let (each, mut cautions) = (Vec::from_iter(each), Vec::new());
        let is_common = |caution: &str| each.iter().all(|others| others.contains(&caution));
        cautions.extend(each[0].iter().filter(|it| is_common(it)).map(ToString::to_string));
        for (Entrant { url, .. }, own) in self.brokers.iter().zip(&each) {
            cautions
                .extend(own.iter().filter(|it| !is_common(it)).map(|it| format!("{url}: {it}")));
        }
        cautions
    }

    pub(crate) fn page(&self) -> String {
        let body = html! {
            p.quiet { "The " (self.manner()) ". A bar is a median, and its line runs from the least to the most." }
            div.grid {
                @for name in DRAWN { (self.bars(name)) }
                section.wide { h2 { "All figures" } (self.table()) }
            }
        };
        let cautions = self.cautions();
        let cautions = Vec::from_iter(cautions.iter().map(String::as_str));
        page(&self.first().scenario, self.first().description(), &self.failures, &cautions, &body)
    }

    fn bars(&self, name: &str) -> Markup {
        let spreads =
            Vec::from_iter(self.brokers.iter().filter_map(|it| Some((&it.url, it.spread(name)?))));
        let longest =
            spreads.iter().map(|(_, spread)| spread.most).fold(f64::MIN_POSITIVE, f64::max);
        let percent = |value: f64| format!("{:.1}%", 100.0 * value / longest);
        html! {
            @if !spreads.is_empty() {
                section {
                    h2 { (name[..1].to_uppercase()) (name[1..]) }
                    table {
                        @for (url, &Spread { kind, median, least, most, .. }) in spreads {
                            tr {
                                th { (url) }
                                td.number { (kind.show(median)) }
                                td.range {
                                    i style={ "width: " (percent(median)) } {}
                                    b style={ "left: " (percent(least)) "; width: " (percent(most - least)) } {}
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

impl fmt::Display for Lineup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}\n\n{}", escaped(&self.first().scenario), self.manner(), self.table())?;
        self.cautions().iter().try_for_each(|caution| writeln!(out, "\n{}", escaped(caution)))
    }
}
