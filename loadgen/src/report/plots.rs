//! Line plots as SVG. They hold numbers only: users' text goes in the page around them.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;

const SIZE: (u32, u32) = (540, 250);
const INK: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xe4, 0xe8, 0xec);

/// They stay apart for the common kinds of colour blindness.
pub(super) const COLOURS: [(u8, u8, u8); 4] =
    [(0x00, 0x72, 0xb2), (0xe6, 0x9f, 0x00), (0x00, 0x9e, 0x73), (0xcc, 0x79, 0xa7)];

pub(super) struct Series {
    pub(super) name: &'static str,
    /// `None` is a gap in the line.
    pub(super) points: Vec<Option<(f64, f64)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axis {
    Seconds,
    Count,
    Percent,
    Bytes,
    /// The base-ten logarithm of nanoseconds.
    Latency,
    /// The number of nines in a percentile.
    Nines,
    /// The base-ten logarithm of a rate.
    Rate,
}

impl Axis {
    fn is_logarithmic(self) -> bool {
        matches!(self, Self::Latency | Self::Nines | Self::Rate)
    }

    fn range(self, values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        match self {
            Self::Percent => 0.0..100.0,
            Self::Seconds => 0.0..most.max(1e-3),
            Self::Count | Self::Bytes => 0.0..(most * 1.1).max(1.0),
            Self::Nines => 0.0..most.ceil().max(1.0),
            Self::Latency | Self::Rate => least.floor()..most.ceil().max(least.floor() + 1.0),
        }
    }

    /// How many labels at most. A logarithmic axis has one for each power of ten.
    fn labels(self, range: &Range<f64>) -> usize {
        if self.is_logarithmic() { (range.end - range.start) as usize + 1 } else { 7 }
    }

    fn label(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{} s", rounded(value)),
            Self::Count => with_unit(value, &["", "k", "M", "G"]),
            Self::Rate => with_unit(10_f64.powf(value), &["/s", "k/s", "M/s", "G/s"]),
            Self::Percent => format!("{}%", rounded(value)),
            Self::Bytes => with_unit(value, &[" B", " kB", " MB", " GB"]),
            Self::Latency => with_unit(10_f64.powf(value), &[" ns", " µs", " ms", " s"]),
            Self::Nines => format!("p{}", rounded(100.0 - 10_f64.powf(2.0 - value))),
        }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e8).round() / 1e8
}

/// Each unit is a thousand of the one before.
fn with_unit(value: f64, units: &[&str]) -> String {
    let step = ((rounded(value).log10() / 3.0) as usize).min(units.len() - 1);
    format!("{}{}", rounded(value / 1000_f64.powi(step as i32)), units[step])
}

pub(super) fn svg(x: Axis, y: Axis, all: &[Series]) -> Result<String> {
    let (mut svg, points) = (String::new(), all.iter().flat_map(|series| &series.points).flatten());
    let (across, up) =
        (x.range(points.clone().map(|point| point.0)), y.range(points.map(|point| point.1)));
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(10)
        .margin_right(32)
        .x_label_area_size(26)
        .y_label_area_size(62)
        .build_cartesian_2d(across.clone(), up.clone())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 15, &INK))
        .x_labels(x.labels(&across))
        .y_labels(y.labels(&up))
        .x_label_formatter(&|&value| x.label(value))
        .y_label_formatter(&|&value| y.label(value))
        .draw()?;
    for (series, (red, green, blue)) in all.iter().zip(COLOURS) {
        let style = RGBColor(red, green, blue).filled().stroke_width(2);
        for stretch in series.points.split(Option::is_none).filter(|stretch| !stretch.is_empty()) {
            let dot = if series.points.len() < 20 || stretch.len() == 1 { 3 } else { 0 };
            chart.draw_series(
                LineSeries::new(stretch.iter().flatten().copied(), style).point_size(dot),
            )?;
        }
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}
