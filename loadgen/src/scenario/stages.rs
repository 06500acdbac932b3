//! How a class of devices changes in the course of a run.

use std::time::Duration;

use super::device_file;
use crate::values::{Chance, LONGEST_TIME, Positive, Time};

/// What one device does at some moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Join,
    /// Disconnects in good order.
    Leave,
    /// Loses its connection, and is away for this long before it tries to come back.
    Drop(Duration),
}

#[derive(Clone, Copy)]
enum Kind {
    /// Between these shares of the class that are connected.
    Ramp(f64, f64),
    /// At this many times the usual rates.
    Hold(f64),
    /// This share of the class, for this long.
    Drop(f64, Duration),
}

#[derive(Clone, Copy)]
struct Stage {
    start: Duration,
    length: Duration,
    kind: Kind,
}

/// After the last, a class stays as it is. A device's `rank`, between 0 and 1, is its turn in a ramp.
#[derive(Clone, Default)]
pub(crate) struct Stages(Vec<Stage>);

impl Stages {
    pub(super) fn push(&mut self, written: device_file::Stage) -> Result<(), &'static str> {
        let device_file::Stage { ramp, to, hold, spike, times, drop, away } = written;
        let (length, kind) = match ((ramp, to), hold, (spike, times), (drop, away)) {
            ((Some(Time(length)), to), None, (None, None), (None, None)) => {
                let to = to.map_or(1.0, |to| to.0);
                let from = if self.0.is_empty() { 0.0 } else { self.last_share() };
                (length, Kind::Ramp(from, to))
            }
            ((None, None), Some(Time(length)), (None, None), (None, None)) => {
                (length, Kind::Hold(1.0))
            }
            ((None, None), None, (Some(Time(length)), Some(Positive(times))), (None, None)) => {
                (length, Kind::Hold(times))
            }
            ((None, None), None, (None, None), (Some(Chance(share)), away)) => {
                (Duration::ZERO, Kind::Drop(share, away.unwrap_or_default().0))
            }
            _ => {
                return Err(
                    "a stage is one of { ramp, to }, { hold }, { spike, times } and { drop, away }",
                );
            }
        };
        self.0.push(Stage { start: self.length(), length, kind });
        (self.length() <= LONGEST_TIME).then_some(()).ok_or("the stages take over a year")
    }

    /// Refuses a drop that would come as the run ends.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let mut last = self.0.iter().rev().take_while(|stage| stage.length.is_zero());
        let ends_in_drop = last.any(|stage| matches!(stage.kind, Kind::Drop(..)));
        (!ends_in_drop).then_some(()).ok_or("a drop takes no time, so a hold has to follow it")
    }

    fn last_share(&self) -> f64 {
        let share =
            |stage: &Stage| if let Kind::Ramp(_, to) = stage.kind { Some(to) } else { None };
        self.0.iter().rev().find_map(share).unwrap_or(1.0)
    }

    pub(crate) fn length(&self) -> Duration {
        self.0.last().map_or(Duration::ZERO, |last| last.start + last.length)
    }

    /// A class whose first stage is a ramp starts with no device connected.
    pub(crate) fn starts_connected(&self) -> bool {
        !matches!(self.0[..], [Stage { kind: Kind::Ramp(..), .. }, ..])
    }

    /// The first of a device's changes from stage `from` on: its stage, its time and what it is.
    pub(crate) fn next_change(&self, rank: f64, from: usize) -> Option<(usize, Duration, Change)> {
        self.0.iter().enumerate().skip(from).find_map(|(number, stage)| {
            let (share_of_time, change) = match stage.kind {
                Kind::Ramp(from, to) if (from > rank) != (to > rank) => (
                    (rank - from) / (to - from),
                    if to > from { Change::Join } else { Change::Leave },
                ),
                // A multiple of the golden ratio, so that each drop takes other devices.
                Kind::Drop(share, away) if (rank + number as f64 * 0.618_034).fract() < share => {
                    (0.0, Change::Drop(away))
                }
                _ => return None,
            };
            Some((number, stage.start + stage.length.mul_f64(share_of_time.abs()), change))
        })
    }

    /// The time, in seconds, by which a device has published as much since `time` as it usually does in `gap`.
    pub(crate) fn advance(&self, mut time: f64, mut gap: f64) -> f64 {
        let end = |stage: &Stage| (stage.start + stage.length).as_secs_f64();
        for stage in &self.0[self.0.partition_point(|stage| end(stage) <= time)..] {
            let times = if let Kind::Hold(times) = stage.kind { times } else { 1.0 };
            if time + gap / times <= end(stage) {
                return time + gap / times;
            }
            (time, gap) = (end(stage), gap - (end(stage) - time) * times);
        }
        time + gap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stages(tables: &[&str]) -> Stages {
        let mut stages = Stages::default();
        tables.iter().for_each(|table| stages.push(toml::from_str(table).unwrap()).unwrap());
        stages
    }

    #[test]
    fn a_device_joins_and_leaves_at_its_turn() {
        let stages = stages(&["ramp = '4s'", "drop = 1", "hold = '1s'", "ramp = '2s'\nto = 0.5"]);
        let changes = |rank| {
            let next = |&(stage, ..): &(usize, _, _)| stages.next_change(rank, stage + 1);
            let changes = std::iter::successors(stages.next_change(rank, 0), next);
            Vec::from_iter(changes.map(|(_, time, change)| (time.as_secs_f64(), change)))
        };
        let drop = (4.0, Change::Drop(Duration::ZERO));
        assert_eq!(changes(0.25), [(1.0, Change::Join), drop]);
        assert_eq!(changes(0.75), [(3.0, Change::Join), drop, (6.0, Change::Leave)]);
        assert!(!stages.starts_connected());
    }

    #[test]
    fn a_spike_counts_even_inside_one_gap() {
        let stages = stages(&["hold = '1s'", "spike = '1s'\ntimes = 4"]);
        assert_eq!(
            [(0.0, 0.5), (1.0, 1.0), (0.0, 8.0)].map(|(at, gap)| stages.advance(at, gap)),
            [0.5, 1.25, 5.0]
        );
    }
}
