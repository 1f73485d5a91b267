//! A shortcut in the best-subsets search, which tries every small set of columns where that is
//! quicker than branch and bound.
//!
//! Cross products make each set cost a few operations, but lose digits. The sieve therefore only
//! lists the sets that come close to the best, and the caller refits those from the QR factor.

use crate::learn::echelon::Echelon;
use crate::learn::linalg::short_add;
use crate::work;

/// The sieve gives up when the columns already chosen leave no more than this share of another
/// column's sum of squares unexplained.
const LEAST_PIVOT: f64 = 1e-5;
const SLACK: f64 = 1e-4;

/// Returns the number of non-empty sets of at most `depth` columns that can be chosen from
/// `columns`.
pub fn sets(columns: usize, depth: usize) -> f64 {
    let next = |count: &mut f64, size: usize| {
        *count *= (columns - size) as f64 / (size + 1) as f64;
        Some(*count)
    };
    (0..depth).scan(1.0, next).sum()
}

/// Tries every set of at most `bars.len()` columns of `echelon`. Returns the sets whose residual
/// sum of squares (RSS) may be at most `bars[size - 1]`, each as a bit mask of column positions
/// with a lower bound on its RSS. Returns `None` if the columns are nearly collinear.
#[inline(always)]
pub fn sieve(echelon: &Echelon, bars: &[f64]) -> Option<Vec<(u64, f64)>> {
    let count = echelon.columns();
    let depth = bars.len();
    let width = count + 1;
    // The upper triangle of the cross products, with the outcome last.
    let mut products = vec![0.0; count * width];
    for (index, row) in (0..echelon.rank()).map(|index| (index, echelon.row(index))) {
        for (column, sums) in products.chunks_exact_mut(width).enumerate().skip(index) {
            short_add(&mut sums[column..], row[column], &row[column..]);
        }
    }
    let total = echelon.rss + echelon.explained(0..echelon.rank());
    // For each depth, what the columns chosen so far leave of each later column's sum of squares,
    // of its product with the outcome, and of the outcome's sum of squares.
    let mut squares = vec![0.0; depth * count];
    let mut links = vec![0.0; depth * count];
    let mut left = vec![total * (1.0 - SLACK); depth];
    for (column, sums) in products.chunks_exact(width).enumerate() {
        squares[column] = sums[column];
        links[column] = sums[count];
    }
    work::scalar(count * width + depth * sets(count, depth) as usize);
    let mut factor = vec![0.0; depth * count];
    let mut chosen: Vec<usize> = Vec::with_capacity(depth);
    let mut promising = Vec::new();
    loop {
        let level = chosen.len();
        let from = chosen.last().map_or(0, |last| last + 1);
        let needed = left[level] - bars[level];
        for column in from..count {
            let square = squares[level * count + column];
            let link = links[level * count + column];
            if square <= LEAST_PIVOT * products[column * width + column] {
                return None;
            }
            if link * link >= needed * square {
                let set = chosen.iter().fold(1 << column, |set, earlier| set | 1 << earlier);
                promising.push((set, left[level] - link * link / square));
            }
        }
        // Moves on to the next set that has columns after its last.
        let mut pivot = if level + 1 < depth { from } else { count };
        while pivot + 1 >= count {
            match chosen.pop() {
                Some(last) => pivot = last + 1,
                None => return Some(promising),
            }
        }
        let level = chosen.len();
        chosen.push(pivot);
        // One row of a Cholesky factor takes the pivot out of the later columns.
        let (earlier, row) = factor.split_at_mut(level * count);
        let row = &mut row[pivot + 1..count];
        row.copy_from_slice(&products[pivot * width..][pivot + 1..count]);
        for earlier in earlier.chunks_exact(count) {
            short_add(row, -earlier[pivot], &earlier[pivot + 1..]);
        }
        let here = level * count + pivot;
        let scale = 1.0 / squares[here].sqrt();
        let effect = links[here] * scale;
        left[level + 1] = left[level] - effect * effect;
        for (at, value) in (here + 1..).zip(row) {
            *value *= scale;
            squares[at + count] = squares[at] - *value * *value;
            links[at + count] = links[at] - *value * effect;
        }
    }
}
