//! Classification trees with two branches at each split. `grow` finds one by significant splits and
//! pruning, `exact` finds the best one of a given depth, and `cta` follows the rules of Yarnold and
//! Soltysik's CTA program.

pub mod cta;
pub mod exact;
mod gains;
pub mod grow;
mod sample;
mod tree;

pub use sample::{Attribute, ClassTotals, Sample};
pub use tree::{Condition, Fork, Split, Tree};
