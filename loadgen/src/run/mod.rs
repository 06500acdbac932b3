//! The course of a run, wherever its router is: a warm-up, and then one measurement or a sweep.

mod conductor;
mod exposition;
mod findings;
mod interrupt;
mod monitor;
mod outcome;
mod plan;
mod publish_phase;
mod rig;
mod schedule;
mod sweep;
mod timeline;

pub(crate) use self::findings::{Findings, conduct};
pub(crate) use self::interrupt::{catch_interrupts, is_interrupted};
pub(crate) use self::outcome::{KEEPING_UP, Outcome};
pub(crate) use self::plan::{Plan, Settings, Thresholds};
pub(crate) use self::publish_phase::PublishPhase;
pub(crate) use self::rig::{DistinctTopics, Driven, Progress, Rig, Silence, Unsent};
pub(crate) use self::schedule::{LONGEST_SLEEP, Phase, Schedule};
pub(crate) use self::sweep::Sweep;
pub(crate) use self::timeline::Point;
