//! Captured traffic: one topic a line, or the output of `mosquitto_sub` with `-v` or `-F %j`.

mod details;
mod json;
mod observer;
mod verbose;

use std::path::Path;

use clap::Args;
use serde::Serialize;

pub use self::details::Details;
pub use self::observer::Observer;
use self::verbose::{NO_DOUBT, Verbose};
use crate::document::InputError;
use crate::list::{self, InputWarnings, Lines, STRAY_RETURN, TITLE_ROWS};
use crate::text::counted;

/// What the user says of a capture. Without either, its first lines decide.
#[derive(Args, Clone, Copy, Default)]
pub struct FormatArgs {
    /// The capture is the output of mosquitto_sub -v, with a payload after each topic
    #[arg(long)]
    mosquitto_sub: bool,
    /// Each line of the capture is a topic, whatever it looks like
    #[arg(long, conflicts_with = "mosquitto_sub")]
    topics_only: bool,
}

/// The lines that were skipped or in doubt.
#[derive(Default, Serialize)]
pub struct Oddities {
    /// Lines that gave no topic.
    pub skipped_lines: u64,
    /// Lines of `mosquitto_sub -v` whose topic was taken to go on past a space.
    pub topics_with_spaces: u64,
    /// Lines of `mosquitto_sub -v` that could be read in another way.
    pub doubtful_lines: u64,
    /// Each with its file and line.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Topics,
    Verbose,
    Json,
}

/// Streams a capture, which must hold a topic. `label` is for its progress.
pub fn read<O: Observer>(
    path: &Path,
    label: &'static str,
    args: FormatArgs,
    observer: &mut O,
) -> Result<Oddities, InputError> {
    let mut lines = Lines::open(path, label)?;
    let format = format(&lines, args, observer)?;
    let (mut oddities, mut warnings) = (Oddities::default(), InputWarnings::default());
    let (mut verbose, mut has_topics) = (Verbose::default(), false);
    let (mut first_skipped, mut first_doubt, mut unescaped) = (None, None, String::new());
    while lines.advance()? {
        let topic = match format {
            Format::Topics => list::topic(&lines, O::LIMITS, &mut warnings),
            Format::Json => json::topic(lines.line(), &mut unescaped)
                .and_then(|()| list::name(&unescaped, O::LIMITS)),
            Format::Verbose => verbose.read(lines.line(), observer).map(|(topic, doubt)| {
                oddities.topics_with_spaces += u64::from(topic.as_str().contains(' '));
                if let Some(doubt) = doubt {
                    oddities.doubtful_lines += 1;
                    first_doubt.get_or_insert_with(|| lines.error(doubt.about(topic)));
                }
                topic
            }),
        };
        match topic {
            Ok(topic) => {
                let details = || match format {
                    Format::Topics => Details::default(),
                    Format::Json => json::details(lines.line()),
                    Format::Verbose => verbose::details(lines.line(), topic),
                };
                observer.observe(topic, details).map_err(|cause| lines.error(cause))?;
                has_topics = true;
            }
            Err(cause) if O::IS_STRICT && format != Format::Verbose => {
                return Err(lines.error(cause));
            }
            Err(cause) => {
                oddities.skipped_lines += 1;
                first_skipped.get_or_insert_with(|| lines.error(cause));
            }
        }
    }
    if !has_topics {
        return Err(first_skipped.unwrap_or_else(|| lines.place.error("there is no topic")));
    }

    let [skipped, doubtful] =
        [oddities.skipped_lines, oddities.doubtful_lines].map(|count| counted(count, "line"));
    let guess = (format == Format::Verbose && !args.mosquitto_sub).then(|| {
        let guess =
            "read as the output of mosquitto_sub -v; --mosquitto-sub or --topics-only settles that";
        lines.place.error(guess).to_string()
    });
    let advice = if format == Format::Verbose { format!("; {NO_DOUBT}") } else { String::new() };
    let skipped = first_skipped.map(|at| format!("skipped {skipped}, the first at {at}{advice}"));
    let doubts = first_doubt
        .map(|at| format!("{doubtful} can be read in two ways, the first at {at}{advice}"));
    oddities.warnings.extend(warnings.into_warnings().chain(guess).chain(skipped).chain(doubts));
    Ok(oddities)
}

fn format(
    lines: &Lines,
    args: FormatArgs,
    observer: &mut impl Observer,
) -> Result<Format, InputError> {
    if args.topics_only {
        return Ok(Format::Topics);
    }
    let (top, place) = (Vec::from_iter(lines.top()), &lines.place);
    if matches!(top[..], [line] if line.contains(&b'\r')) {
        return Err(place.error_on(1, format_args!("{STRAY_RETURN}. {NO_DOUBT}")));
    }
    // A line of text can stand above JSON, as a title. One that opens JSON makes it a payload.
    let first_json = top.iter().take(TITLE_ROWS + 1).find(|line| line.contains(&b'{'));
    if first_json.is_some_and(|line| json::is_message(line)) {
        return Ok(Format::Json);
    }
    if matches!(top.first().map(|line| line.trim_ascii()), Some([b'{' | b'['] | [b'[', b'{', ..])) {
        return Err(place.error("each message has to be one line of JSON, as without --pretty"));
    }
    let is_verbose = args.mosquitto_sub
        || verbose::is_likely(&top, observer).map_err(|cause| place.error(cause))?;
    Ok(if is_verbose { Format::Verbose } else { Format::Topics })
}
