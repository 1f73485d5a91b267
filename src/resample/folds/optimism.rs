//! Estimates the held-out accuracy of the final rule, which was fitted to all the rows, from the
//! rules of the cross-validation folds.
//!
//! The folds' cuts lie elsewhere than the final ones, so their pooled table describes other rules.
//! What the folds do measure well is optimism: how much better a rule does on all the rows than on
//! those that it left out. Burman's (1989) corrected cross-validation takes that from the final
//! rule's training table.

use crate::resample::scheme::splits::Fold;
use crate::resample::study::{Prediction, Trained};
use crate::search::Row;

/// Two row-major tables of actual class (rows) by predicted class (columns). The first holds sums
/// of weights, and the second numbers of cases.
pub type Confusion = [Vec<f64>; 2];

/// The cells of a `Confusion` that are not empty. Each is its row-major position, with its weight
/// and its number of cases.
pub type Cells = Vec<(usize, [f64; 2])>;

/// Returns two confusion tables of all the rows: one for a fold's optimal rule, and one for the
/// learner's standard rule, such as rounding. Each actual class is scaled to the amount of it that
/// the fold holds out, so that the folds count here as they do when their predictions are pooled.
pub fn on_all_rows(trained: &Trained, rows: &[Row], classes: usize, fold: &Fold) -> [Cells; 2] {
    let amounts = |row: &Row, cases: u64| [row.weight * cases as f64, cases as f64];
    let mut held = vec![[0.0; 2]; classes];
    for &(row, cases) in fold {
        add(&mut held[usize::from(rows[row].class)], amounts(&rows[row], cases));
    }
    let mut tables = [(); 2].map(|()| vec![[0.0; 2]; classes * classes]);
    let everything = rows.iter().enumerate().map(|(at, row)| (at, row.cases));
    for (Prediction { class, standard, .. }, row) in trained.predict(everything).zip(rows) {
        let start = usize::from(row.class) * classes;
        add(&mut tables[0][start + usize::from(class)], amounts(row, row.cases));
        add(&mut tables[1][start + usize::from(standard)], amounts(row, row.cases));
    }
    tables.map(|table| {
        let mut cells = Cells::new();
        for (actual, line) in table.chunks(classes).enumerate() {
            let mut total = [0.0; 2];
            line.iter().for_each(|&cell| add(&mut total, cell));
            let scaled = |cell: [f64; 2]| [0, 1].map(|at| cell[at] * held[actual][at] / total[at]);
            let filled = line.iter().enumerate().filter(|(_, cell)| cell[1] > 0.0);
            cells.extend(filled.map(|(at, &cell)| (actual * classes + at, scaled(cell))));
        }
        cells
    })
}

fn add(sums: &mut [f64; 2], amounts: [f64; 2]) {
    sums[0] += amounts[0];
    sums[1] += amounts[1];
}

/// Estimates the confusion table that the final rule would have on new cases. `training` is that
/// rule's table on all the rows, `pooled` the table of the folds' held-out predictions, and
/// `on_all_rows` that of the folds' rules on all the rows. The result has the row totals of
/// `pooled`.
///
/// Each row is the training row less the optimism, in shares of that row's total. The mean of the
/// diagonal then returns to its pooled value, which is unbiased on noise where the corrected one is
/// a little high. Classes take that step in inverse proportion to their size, as they do the
/// optimism.
pub fn corrected(training: &Confusion, pooled: &Confusion, on_all_rows: &Confusion) -> Confusion {
    let classes = training[1].len().isqrt();
    let sizes: Vec<f64> = training[1].chunks(classes).map(|row| row.iter().sum()).collect();
    [0, 1].map(|unit| correct(&training[unit], &pooled[unit], &on_all_rows[unit], &sizes))
}

fn correct(training: &[f64], pooled: &[f64], on_all_rows: &[f64], sizes: &[f64]) -> Vec<f64> {
    let classes = sizes.len();
    let [trained, held, everywhere] =
        [training, pooled, on_all_rows].map(|table| row_shares(table, classes));
    if trained.iter().zip(&everywhere).all(|(a, b)| (a - b).abs() < 1e-12) {
        return pooled.to_vec();
    }
    let totals: Vec<f64> = pooled.chunks(classes).map(|row| row.iter().sum()).collect();
    let is_predicted: Vec<bool> = (0..classes)
        .map(|class| training[class..].iter().step_by(classes).any(|&cell| cell > 0.0))
        .collect();
    // No fold that holds out a class's only case can show its optimism, so that row stays pooled.
    let is_corrected = |class: usize| sizes[class] > 1.0 && totals[class] > 0.0;
    let burman = |cell: usize| match (is_corrected(cell / classes), is_predicted[cell % classes]) {
        (false, _) => held[cell],
        (true, false) => 0.0,
        // The tiny addition keeps every predicted class above zero, so that it can take a share if
        // the diagonal has to be lowered.
        (true, true) => (trained[cell] + held[cell] - everywhere[cell]).max(0.0) + 1e-200,
    };
    let mut table = row_shares(&(0..classes * classes).map(burman).collect::<Vec<_>>(), classes);

    let has_choice = is_predicted.iter().filter(|&&is| is).count() > 1;
    let moves = |class: usize| has_choice && is_corrected(class) && is_predicted[class];
    let hits: Vec<f64> = table.iter().step_by(classes + 1).copied().collect();
    let shifted = |class: usize, step: f64| match moves(class) {
        true => (hits[class] + step / sizes[class]).clamp(0.0, 1.0),
        false => hits[class],
    };
    let target: f64 = held.iter().step_by(classes + 1).sum();
    let mut high = sizes.iter().copied().fold(1.0, f64::max);
    let mut low = -high;
    for _ in 0..120 {
        let middle = low.midpoint(high);
        match (0..classes).map(|class| shifted(class, middle)).sum::<f64>() > target {
            true => high = middle,
            false => low = middle,
        }
    }
    for (class, row) in table.chunks_mut(classes).enumerate() {
        let hit = shifted(class, low);
        row[class] = 0.0;
        let misses = row.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|cell| *cell *= (1.0 - hit) / misses);
        row[class] = hit;
        row.iter_mut().for_each(|cell| *cell *= if *cell < 1e-12 { 0.0 } else { totals[class] });
    }
    table
}

/// Returns a square, row-major table with each row divided by its total. A row of zeros stays so.
fn row_shares(table: &[f64], classes: usize) -> Vec<f64> {
    let mut shares = table.to_vec();
    for row in shares.chunks_mut(classes) {
        let total = row.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|cell| *cell /= total);
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn the_folds_move_the_training_table_by_their_optimism() {
        // The folds cut higher than the final rule, and lose five points in each class.
        let training = [80.0, 20.0, 40.0, 60.0];
        let on_all_rows = [90.0, 10.0, 50.0, 50.0];
        let pooled = [85.0, 15.0, 55.0, 45.0];
        let table = correct(&training, &pooled, &on_all_rows, &[100.0, 100.0]);
        assert!(table.iter().zip([75.0, 25.0, 45.0, 55.0]).all(|(a, b)| (a - b).abs() < 1e-9));
    }

    #[test]
    fn the_table_keeps_the_pooled_totals_and_mean_sensitivity() {
        for seed in 0..500 {
            let mut stream = Stream::new(5, seed);
            let classes = 2 + stream.below(5);
            let mut draw = |least: f64| -> Vec<f64> {
                (0..classes * classes).map(|_| least + (stream.below(4).pow(3) as f64)).collect()
            };
            let training = draw(1.0);
            let pooled = draw(0.0);
            let on_all_rows = draw(0.0);
            let sizes: Vec<f64> = training.chunks(classes).map(|row| row.iter().sum()).collect();
            let table = correct(&training, &pooled, &on_all_rows, &sizes);
            let hits = |table| row_shares(table, classes).iter().step_by(classes + 1).sum::<f64>();
            assert!(table.iter().all(|&cell| cell >= 0.0));
            assert!((hits(&table) - hits(&pooled)).abs() < 1e-9, "{seed}");
            for (new, old) in table.chunks(classes).zip(pooled.chunks(classes)) {
                assert!((new.iter().sum::<f64>() - old.iter().sum::<f64>()).abs() < 1e-9, "{seed}");
            }
        }
    }
}
