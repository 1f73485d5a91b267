//! Permutation tests, validation and the bootstrap.
//!
//! A `Scheme` draws the rows according to their sampling design. A `Study` repeats on those rows
//! every step that saw the outcome: any fit of the scores, and the search for the rule.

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
