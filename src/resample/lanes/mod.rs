//! SIMD kernels that work on sixteen permutations at once. A lane is one position in a vector, and
//! holds one permutation.
//!
//! A lane's arithmetic is the same on every CPU, so its result does not depend on the vector
//! width. Lanes only bracket a value; the exact search settles close calls.

pub mod batch;
pub mod bound;
mod chains;
mod conditions;
pub mod counts;
mod gains;
mod kernels;
mod network;
pub mod order;
pub mod project;
pub mod recurrence;
pub mod scorer;
pub mod scores;
mod segments;
mod shares;
pub mod short_keys;
pub mod subsets;
#[cfg(test)]
mod tests;
pub mod walks;
pub mod windows;

use fearless_simd::{f64x8, prelude::*, u16x16, u32x16};

/// The most classes for which a label is looked up by comparing it with each class. With more,
/// working lane by lane is quicker.
const COMPARED_CLASSES: usize = 10;
pub const LANES: usize = 16;
pub type Lanes<T> = [T; LANES];

/// A bit mask with a bit for each of the sixteen lanes. It usually marks the permutations in which
/// a cut may follow a row or a bucket, and the gate is called open for those.
pub type Gate = u16;
pub const OPEN: Gate = Gate::MAX;

/// Returns the bit mask of the lanes for which `is_set` is true.
pub fn mask_of(is_set: impl Fn(usize) -> bool) -> Gate {
    (0..LANES).fold(0, |mask, lane| mask | Gate::from(is_set(lane)) << lane)
}

/// Sixteen doubles, one for each permutation of a batch, held in two vectors.
type Wide<S> = [f64x8<S>; 2];

#[inline(always)]
fn load<S: Simd>(simd: S, lanes: &Lanes<f64>) -> Wide<S> {
    [f64x8::from_slice(simd, &lanes[..8]), f64x8::from_slice(simd, &lanes[8..])]
}

#[inline(always)]
fn store<S: Simd>(wide: [f64x8<S>; 2], lanes: &mut Lanes<f64>) {
    wide[0].store_slice(&mut lanes[..8]);
    wide[1].store_slice(&mut lanes[8..]);
}

#[inline(always)]
fn widen<S: Simd>(simd: S, labels: &Lanes<u16>) -> u32x16<S> {
    let (first, second) = simd.widen_u16x16(u16x16::load_array(simd, *labels));
    simd.combine_u32x8(first, second)
}

/// Compiles `job` as a function of its own, so that its loop has all the registers to itself.
#[inline(never)]
pub fn apart<S: Simd, R>(simd: S, job: impl FnOnce() -> R) -> R {
    simd.vectorize(job)
}

/// Runs `$body` with `$state` bound to a mutable slice of `$length` copies of `$value`. A short
/// slice is an array of fixed size, so that the compiler can keep it in registers.
macro_rules! with_state {
    ($simd:expr, $state:ident = [$value:expr; $length:expr], $body:expr) => {
        with_state!($simd, $state, $value, $length, $body, 2 3 4 5 6 7 8 9 10)
    };
    ($simd:expr, $state:ident, $value:expr, $length:expr, $body:expr, $($size:literal)*) => {
        match $length {
            $($size => $crate::resample::lanes::apart($simd, #[inline(always)] move || {
                let $state = &mut [$value; $size][..];
                $body
            }),)*
            length => {
                let $state = &mut vec![$value; length][..];
                $body
            }
        }
    };
}
pub(crate) use with_state;

/// Returns every SIMD instruction set that is built and that this CPU has,
/// so that tests can run on each.
#[cfg(test)]
pub fn levels() -> Vec<fearless_simd::Level> {
    use fearless_simd::Level;
    let best = Level::new();
    let mut levels = vec![best];
    #[cfg(target_arch = "x86_64")]
    levels.extend(best.as_avx2().map(Level::Avx2));
    levels.push(Level::baseline());
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    println!("instruction sets: {levels:?}");
    levels
}
