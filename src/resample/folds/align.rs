//! Puts the held-out scores of all the folds of a cross-validation on one scale.
//!
//! Each fold's model has an intercept and a slope of its own, and both move against the cases that
//! it left out. Pooling the raw scores would count that as error: on noise, their AUC is well below
//! one half. So a held-out score is ranked among the scores that its own model gives to all the
//! rows, and replaced by the final model's score of the same rank. The outcome plays no part.

/// Ranks are taken among at most this many evenly spaced rows, and interpolated between them.
const MOST_REFERENCE_ROWS: usize = 2048;

/// A rising map from one fold's scores to those of the model that was fitted to all the rows.
pub struct Alignment {
    fold: Vec<f64>,
    full: Vec<f64>,
}

impl Alignment {
    /// Builds the map from a score of one fold's model to the score of the same rank under the model
    /// fitted to all the rows, so that held-out scores of different folds can be compared. For each
    /// position below `rows`, `scores` returns that row's score under those two models.
    pub fn new(rows: usize, scores: impl Fn(usize) -> (f64, f64)) -> Self {
        let step = rows.div_ceil(MOST_REFERENCE_ROWS);
        let (mut fold, mut full): (Vec<_>, Vec<_>) = (0..rows).step_by(step).map(scores).unzip();
        fold.sort_unstable_by(f64::total_cmp);
        full.sort_unstable_by(f64::total_cmp);
        Self { fold, full }
    }

    /// Converts a score of the fold's model to the full model's score of the same rank,
    /// interpolating between ranks. Scores that tie in the fold share their middle rank.
    pub fn apply(&self, score: f64) -> f64 {
        let Self { fold, full } = self;
        let below = fold.partition_point(|&other| other < score);
        let not_above = fold.partition_point(|&other| other <= score);
        if below < not_above {
            return full[(below + not_above - 1) / 2].midpoint(full[(below + not_above) / 2]);
        }
        if below == 0 || below == fold.len() {
            let end = below.saturating_sub(1);
            return full[end] + (score - fold[end]);
        }
        let share = (score - fold[below - 1]) / (fold[below] - fold[below - 1]);
        full[below - 1] + share * (full[below] - full[below - 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fold_that_only_rescales_the_scores_gets_them_back() {
        for rows in [7, 2048, 10_000] {
            let full = |row: usize| (row * 37 % rows) as f64;
            let alignment = Alignment::new(rows, |row| (full(row) + 3.0, full(row)));
            assert!(
                (0..rows).all(|row| (alignment.apply(full(row) + 3.0) - full(row)).abs() < 1e-9)
            );
        }
        let stretched = Alignment::new(5, |row| ((row * row) as f64, row as f64));
        assert_eq!([0.0, 4.0, 16.0].map(|score| stretched.apply(score)), [0.0, 2.0, 4.0]);
    }

    #[test]
    fn a_constant_fold_gets_the_median() {
        assert_eq!(Alignment::new(4, |row| (1.0, row as f64)).apply(1.0), 1.5);
    }
}
