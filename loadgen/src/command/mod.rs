//! From arguments to a report and an exit status.

mod args;
mod execute;
mod measure;
mod outputs;
mod trial;

pub use self::execute::main;
