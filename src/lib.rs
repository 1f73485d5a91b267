//! Exact optimal cutpoints, their resampling, and the regression loops that feed them.

#[cfg(feature = "python")]
mod bindings;
pub mod control;
pub mod error;
pub mod learn;
pub mod random;
pub mod resample;
pub mod screen;
pub mod search;
pub mod variance;
