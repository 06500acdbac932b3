//! Turns captured traffic into a short scenario.
//!
//! A [`sample`] of the messages is [`split`] into families whose levels vary independently. Each
//! family becomes a template, whose variables become [`parts`], and [`write`](mod@write) prints them.

mod parts;
mod sample;
mod shape;
mod split;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::write::scenario;
