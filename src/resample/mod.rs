//! Permutation tests, validation and the bootstrap.
//!
//! A `Scheme` draws the rows, and a `Study` repeats on them whatever saw the outcome.

pub mod bootstrap;
pub mod folds;
pub mod formula;
pub mod lanes;
pub mod lattice;
pub mod leave_one_out;
pub mod model;
pub mod permute;
pub mod scheme;
pub mod study;
