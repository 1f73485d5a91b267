//! Classification trees with two branches at each split, and three ways to find one.

pub mod cta;
pub mod exact;
mod gains;
pub mod grow;
mod sample;
mod tree;

pub use sample::{Attribute, ClassTotals, Sample};
pub use tree::{Condition, Fork, Split, Tree};
