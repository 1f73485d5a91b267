//! Classification trees with two branches at each split, and three ways to find one.

pub mod exact;
mod gains;
mod sample;
mod tree;

pub use sample::{Attribute, Sample};
pub use tree::{Condition, Fork, Split, Tree};
