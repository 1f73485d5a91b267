//! The exponential and the logarithm on the ranges that the logits need. Both are plain arithmetic,
//! so loops over them fill vector registers and give the same bits on every CPU.

use std::f64::consts::{LN_2, LOG2_E};

/// `exp` for values up to zero. Values below -200 count as -200.
#[inline(always)]
pub fn exp_of_negative(value: f64) -> f64 {
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    let value = if value < -200.0 { -200.0 } else { value };
    let shifted = value * LOG2_E + ROUNDER;
    let rest = value - (shifted - ROUNDER) * LN_2;
    // The Padé approximant of degree six is exact to rounding on what is left.
    let square = rest * rest;
    let even = 1.0 + square * (5.0 / 44.0 + square * (1.0 / 792.0 + square * (1.0 / 665_280.0)));
    let odd = rest * (0.5 + square * (1.0 / 66.0 + square * (1.0 / 15_840.0)));
    (even + odd) / (even - odd) * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// `ln` for values from 1 to 4.
#[inline(always)]
pub fn ln_of_small(value: f64) -> f64 {
    let (centre, ln_of_centre) = match value {
        ..1.4 => (1.0, 0.0),
        ..2.8 => (2.0, LN_2),
        _ => (4.0, 2.0 * LN_2),
    };
    // What is left is twice the inverse hyperbolic tangent of `ratio`, which is below 0.18.
    let ratio = (value - centre) / (value + centre);
    let mut series = 0.0;
    for power in [19.0, 17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (ratio * ratio) + 2.0 / power;
    }
    ln_of_centre + ratio * series
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_exact_to_rounding() {
        for value in (0..2000).map(|step| f64::from(step) * -0.0173) {
            assert!((super::exp_of_negative(value) / value.exp() - 1.0).abs() < 1e-14);
        }
    }

    #[test]
    fn ln_is_exact_to_rounding() {
        for value in (0..=3000).map(|step| 1.0 + f64::from(step) / 1000.0) {
            assert!((super::ln_of_small(value) - value.ln()).abs() <= 1e-15 * value.ln());
        }
    }
}
