//! Reports. The summary, the page and the comparisons are views of one [`model`].

mod compare;
mod figures;
mod html;
mod lineup;
mod machine;
mod measures;
mod model;
mod plots;
mod summary;
mod table;

pub(crate) use self::compare::{Comparison, Tolerances};
pub(crate) use self::lineup::Lineup;
pub(crate) use self::model::{Network, Place, Report, Subject};
