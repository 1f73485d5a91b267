//! Permutation tests, validation and the bootstrap.

pub mod bootstrap;
pub mod folds;
pub mod hypergeometric;
pub mod lanes;
pub mod lattice;
pub mod leave_one_out;
pub mod permute;
pub mod study;
