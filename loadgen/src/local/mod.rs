//! A workload through a router in this process, with publishing threads and as many workers.

mod consumers;
mod match_only;
mod publishers;
mod rig;
mod scripted;
mod shared;
#[cfg(test)]
mod tests;
mod workers;

pub(crate) use self::match_only::Loaded;
pub(crate) use self::rig::Local;
