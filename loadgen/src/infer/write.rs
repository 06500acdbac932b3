//! The text of an inferred scenario.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use indicatif::HumanCount;
use topicroute_cli::capture::FormatArgs;
use topicroute_cli::text::{counted, escaped};

use super::parts::{Part, Parts, Values};
use super::sample::{Row, Sample};
use super::split;
use crate::values::{LARGEST_PAYLOAD, PROBE_SIZE};

/// A template has a payload size of its own if that is further than this from the mean of all.
const LIKE_SIZES: f64 = 0.1;

/// The text of a scenario with about the topics, rates and sizes of a capture.
pub(crate) fn scenario(capture: &Path, format: FormatArgs) -> Result<String> {
    let mut sample = Sample::read(capture, format)?;
    let payload_size = mean_payload_size(sample.rows.iter());
    let zipf = sample.rank();
    let rate = sample.length().map(|length| (sample.messages - 1) as f64 / length.as_secs_f64());
    let (families, mut parts) = (split::families(&sample.rows), Parts::default());
    let templates = Vec::from_iter(families.iter().map(|family| parts.template(family)));

    let length = sample.length().map_or(String::new(), |length| format!(" in {length:.1?}"));
    let mut out = format!(
        "version = 1\ndescription = \"Inferred from {} messages{length}.\"\n",
        HumanCount(sample.messages)
    );
    if sample.left_out > 0 {
        writeln!(
            out,
            "# That leaves out {} that were retained replays, or had '$' topics.",
            counted(sample.left_out, "message")
        )?;
    }
    writeln!(out, "\n[traffic]")?;
    match rate {
        Some(rate) => writeln!(out, "rate = {}", rounded(rate))?,
        None => writeln!(
            out,
            "# The capture has no times, so this runs flat out. mosquitto_sub -F %j records them."
        )?,
    }
    if let Some((qos, _)) =
        (0..).zip(sample.by_qos).filter(|&(_, count)| count > 0).max_by_key(|&(_, count)| count)
    {
        writeln!(
            out,
            "qos = {qos} # The commonest. A capture shows none above its own subscription's."
        )?;
    }
    payload_size.iter().try_for_each(|size| writeln!(out, "payload_size = {size}"))?;
    if let Some((exponent, distinct)) = zipf {
        writeln!(
            out,
            "distribution = \"zipf\"\ndistinct = {}\nexponent = {exponent:.2}",
            distinct.min(1 << 24)
        )?;
    }
    write_parts(&parts.0, &mut out)?;
    writeln!(out, "\n# A capture does not show who subscribes. Put your own subscribers here.")?;
    writeln!(out, "[[subscribers]]\nfilters = [\"#\"]\n")?;

    let (total, unit) = match rate.filter(|_| zipf.is_none()) {
        Some(rate) => (rate, "messages a second"),
        None => (
            100.0,
            if zipf.is_some() {
                "a percentage of the topics"
            } else {
                "a percentage of the messages"
            },
        ),
    };
    write!(out, "# Each weight is {unit}.")?;
    for (family, template) in families.iter().zip(templates) {
        let weight = rounded(total * family.rows.len() as f64 / sample.rows.len() as f64);
        writeln!(out, "\n[[topics]]\ntemplate = {}\nweight = {weight}", string(&template))?;
        let sizes = mean_payload_size(family.rows.iter().copied()).zip(payload_size);
        if let Some((own, _)) =
            sizes.filter(|&(own, usual)| own.abs_diff(usual) as f64 > LIKE_SIZES * usual as f64)
        {
            writeln!(out, "payload_size = {own}")?;
        }
    }
    Ok(out)
}

fn write_parts(parts: &[Part<'_>], out: &mut String) -> Result<()> {
    // A value that never comes again is a message's own, and no client's.
    let recurring = parts
        .iter()
        .enumerate()
        .filter(|(_, part)| part.coverage() > 0.01 && matches!(part.values(), Values::Counted(..)));
    let scaling = recurring.max_by_key(|(_, part)| part.size()).map(|(number, _)| number);
    if !parts.is_empty() {
        writeln!(out, "\n[parts]")?;
    }
    for (number, part) in parts.iter().enumerate() {
        let ((key, value), style) = match part.values() {
            Values::Listed(values) => (
                (
                    "values",
                    format!("[{}]", Vec::from_iter(values.into_iter().map(string)).join(", ")),
                ),
                None,
            ),
            Values::Counted(count, style) => (("count", count.to_string()), style),
        };
        let others = [
            style.map(|style| format!(", style = \"{style}\"")),
            part.parent.map(|parent| format!(", in = \"{}\"", parts[parent].name)),
            (scaling == Some(number)).then(|| ", scales = true".to_owned()),
        ];
        let value = match String::from_iter(others.into_iter().flatten()) {
            others if others.is_empty() => value,
            others => format!("{{ {key} = {value}{others} }}"),
        };
        let remark = if part.coverage() < 0.5 {
            " # An estimate: most of its values came only once."
        } else {
            ""
        };
        writeln!(out, "{} = {value}{remark}", part.name)?;
    }
    Ok(())
}

/// Within what a scenario can have.
fn mean_payload_size<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<u64> {
    let sizes = rows.filter_map(|row| row.payload_size).map(|size| size.min(LARGEST_PAYLOAD));
    let (sum, count) = sizes.fold((0, 0), |(sum, count), size| (sum + size, count + 1));
    (sum + count / 2).checked_div(count).map(|mean| mean.max(PROBE_SIZE as u64))
}

/// To three figures.
fn rounded(number: f64) -> f64 {
    format!("{:.2e}", number.min(1e12)).parse().expect("a number reads as it is written")
}

/// In TOML's quotes, with nothing that could drive a terminal.
fn string(text: &str) -> String {
    let character = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if escaped(&c.to_string()).to_string().chars().count() > 1 => {
            format!("\\u{:04X}", c as u32)
        }
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(character)))
}
