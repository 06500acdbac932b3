//! A table with a label for each row, as terminal text and as markup.

use std::fmt;

use maud::{Markup, Render, html};
use topicroute_cli::text::escaped;

/// In a terminal, the columns that do not fit in this many characters go in a further table.
const WIDTH: usize = 160;

/// A heading, and each row's label with its cell, if it has one.
pub(super) type Column = (String, Vec<(String, Option<String>)>);

pub(super) struct Table {
    labels: Vec<String>,
    /// Each has its heading first.
    columns: Vec<Vec<String>>,
}

impl Table {
    /// Leaves out the rows that have no cell.
    pub(super) fn of_columns(columns: impl Iterator<Item = Column>) -> Self {
        let columns = Vec::from_iter(columns);
        let cell = |(_, cells): &Column, label: &str| {
            cells.iter().find(|(its, _)| its == label)?.1.clone()
        };
        let mut labels = Vec::<String>::new();
        for (label, _) in columns.iter().flat_map(|(_, cells)| cells) {
            if !labels.contains(label) {
                labels.push(label.clone());
            }
        }
        labels.retain(|label| columns.iter().any(|column| cell(column, label).is_some()));
        let shown = |text: &String| escaped(text).to_string();
        let column = |column: &Column| {
            let cells = labels.iter().map(|label| cell(column, label).unwrap_or("-".to_owned()));
            [shown(&column.0)].into_iter().chain(cells).collect()
        };
        Self {
            columns: columns.iter().map(column).collect(),
            labels: labels.iter().map(shown).collect(),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |cells: &[String]| 2 + cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        let (indent, mut rest) = (width(&self.labels), &self.columns[..]);
        while !rest.is_empty() {
            let mut used = indent;
            let fitting = rest.iter().take_while(|column| {
                used += width(column) + 1;
                used <= WIDTH
            });
            let columns = rest.split_off(..fitting.count().max(1)).unwrap_or_default();
            for (row, label) in [&String::new()].into_iter().chain(&self.labels).enumerate() {
                write!(out, "  {label:<0$}", indent - 2)?;
                columns
                    .iter()
                    .try_for_each(|column| write!(out, " {:>1$}", column[row], width(column)))?;
                writeln!(out)?;
            }
            write!(out, "{}", if rest.is_empty() { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl Render for Table {
    fn render(&self) -> Markup {
        html! {
            table {
                thead { tr { th {} @for column in &self.columns { th.number { (column[0]) } } } }
                @for (row, label) in (1..).zip(&self.labels) {
                    tr { th { (label) } @for column in &self.columns { td.number { (column[row]) } } }
                }
            }
        }
    }
}
