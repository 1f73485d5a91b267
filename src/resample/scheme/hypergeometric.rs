//! Drawing without replacement from counts, at a cost that does not grow with the counts.

use crate::random::Stream;

/// Removes `wanted` cases at random from `pool`, which holds a number of cases of each kind. It
/// calls `take(position, cases)` for each entry that gave some.
pub fn draw_from(
    pool: &mut [u64],
    mut wanted: u64,
    stream: &mut Stream,
    mut take: impl FnMut(usize, u64),
) {
    let mut rest: u64 = pool.iter().sum();
    for (entry, count) in pool.iter_mut().enumerate() {
        let drawn = hypergeometric(rest, *count, wanted, stream);
        rest -= *count;
        wanted -= drawn;
        *count -= drawn;
        if drawn > 0 {
            take(entry, drawn);
        }
    }
}

/// Draws a hypergeometric variate: the number of marked cases among `drawn` cases that are taken
/// without replacement from `total`, of which `marked` are marked.
pub fn hypergeometric(total: u64, marked: u64, drawn: u64, stream: &mut Stream) -> u64 {
    if 2 * marked > total {
        return drawn - hypergeometric(total, total - marked, drawn, stream);
    }
    if 2 * drawn > total {
        return marked - hypergeometric(total, marked, total - drawn, stream);
    }
    let (few, many) = (marked.min(drawn), marked.max(drawn));
    if few > 16 {
        return ratio_of_uniforms(total as f64, few as f64, many as f64, stream);
    }
    (0..few).fold(0, |hits, gone| {
        hits + u64::from((stream.below((total - gone) as usize) as u64) < many - hits)
    })
}

/// Draws a hypergeometric variate by Stadlober's method (1990): rejection under a table-mountain
/// hat around the mode. `few` and `many` are the smaller and the larger of the numbers marked and
/// drawn.
fn ratio_of_uniforms(total: f64, few: f64, many: f64, stream: &mut Stream) -> u64 {
    const WIDTH_PER_SD: f64 = 1.715_527_769_921_413_5; // 2 sqrt(2 / e)
    const LEAST_WIDTH: f64 = 0.898_916_162_058_898_8; // 3 - 2 sqrt(3 / e)
    let mean = few * many / total;
    let variance = mean * (1.0 - many / total) * (total - few) / (total - 1.0);
    let width = WIDTH_PER_SD * (variance + 0.5).sqrt() + LEAST_WIDTH;
    let mode = ((few + 1.0) * (many + 1.0) / (total + 2.0)).floor();
    let cells = [mode, few - mode, many - mode, total - few - many + mode];
    let log_odds =
        ((cells[1] + 1.0) * (cells[2] + 1.0) / ((cells[0] + 1.0) * (cells[3] + 1.0))).ln();
    loop {
        let height = stream.uniform();
        let value = (mean + 0.5 + width * (stream.uniform() - 0.5) / height).floor();
        if (0.0..=few).contains(&value) {
            let shift = value - mode;
            let signed = cells.iter().zip([shift, -shift, -shift, shift]);
            let bend: f64 = signed.map(|(&cell, shift)| factorial_bend(cell, shift)).sum();
            if 2.0 * height.ln() <= shift * log_odds - bend {
                return value as u64;
            }
        }
    }
}

/// Returns `ln((base + shift)! / base!) - shift * ln(base + 1)`, in a way that stays accurate for
/// huge counts.
#[inline]
fn factorial_bend(base: f64, shift: f64) -> f64 {
    let (from, to) = (base + 1.0, base + 1.0 + shift);
    (to - 0.5) * (shift / from).ln_1p() - shift + stirling_rest(to) - stirling_rest(from)
}

/// Returns `ln Γ(z)` less Stirling's approximation to it, for a whole number `z`.
#[inline]
fn stirling_rest(z: f64) -> f64 {
    if z < 12.0 {
        let gamma: f64 = (1..z as u32).map(f64::from).product();
        return gamma.ln() - (z - 0.5) * z.ln() + z - std::f64::consts::TAU.ln() / 2.0;
    }
    let inverse = 1.0 / z;
    let square = inverse * inverse;
    (1.0 / 12.0 - (1.0 / 360.0 - (1.0 / 1260.0 - square / 1680.0) * square) * square) * inverse
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_exact_distribution() {
        const DRAWS: f64 = 100_000.0;
        let shapes =
            [(30, 7, 25), (60, 30, 29), (1000, 20, 40), (5000, 4000, 300), (1 << 50, 1 << 48, 90)];
        for (total, marked, drawn) in shapes {
            let least = u64::saturating_sub(marked + drawn, total);
            let most = u64::min(marked, drawn);
            let mut chances = vec![1.0];
            for hits in least..most {
                let rise = (marked - hits) as f64 * (drawn - hits) as f64;
                let fall = (hits + 1) as f64 * (total + hits + 1 - marked - drawn) as f64;
                chances.push(chances[chances.len() - 1] * rise / fall);
            }
            let mut seen = vec![0.0; chances.len()];
            let mut stream = Stream::new(1, total);
            for _ in 0..DRAWS as usize {
                seen[(hypergeometric(total, marked, drawn, &mut stream) - least) as usize] += 1.0;
            }
            let scale = DRAWS / chances.iter().sum::<f64>();
            for (seen, expected) in seen.iter().zip(chances.iter().map(|chance| chance * scale)) {
                assert!((seen - expected).abs() < 4.5 * expected.sqrt() + 2.0, "{total} {marked}");
            }
        }
    }
}
