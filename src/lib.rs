//! The Rust core of `unioda`. It finds the exactly optimal cutpoints that turn scores into classes,
//! tests and validates them by resampling, and fits the regressions and trees that feed them.

pub mod bands;
#[cfg(feature = "python")]
mod bindings;
pub mod control;
pub mod error;
pub mod fisher;
pub mod learn;
pub mod parallel;
pub mod random;
pub mod resample;
pub mod screen;
pub mod search;
pub mod variance;
pub mod work;
