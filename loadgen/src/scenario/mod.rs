//! Scenarios: the files that describe a load, and the making of its workload and its fleet.

mod built_in;
mod device_file;
mod devices;
mod enlist;
mod file;
mod fleet;
mod generate;
mod logins;
mod message;
mod namespace;
mod part_file;
mod parts;
mod recipe;
mod scale;
mod stages;
mod template;
#[cfg(test)]
mod tests;

pub use self::built_in::Scenario;
pub(crate) use self::devices::Conduct;
pub(crate) use self::enlist::Defaults;
pub(crate) use self::fleet::{Class, Content, Drafter, Fleet, Member};
pub(crate) use self::message::{Body, Draft};
pub(crate) use self::namespace::Namespace;
pub(crate) use self::recipe::Recipe;
pub(crate) use self::scale::Scale;
pub(crate) use self::stages::Change;
