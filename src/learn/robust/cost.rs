//! Formulas that estimate the time of one robust fit, in nanoseconds on one core.

use super::exact::Proof;
use super::search::group_size;
use super::trimmed::TrimmedLoss;
use super::{Robust, RobustMethod};

impl Robust {
    pub(super) fn nanoseconds(&self, rows: usize, columns: usize) -> f64 {
        let n = rows as f64;
        let k = columns as f64;
        // For each row: one step of weighted least squares, and one simplex solution.
        let step = 6.0 + 0.6 * k + 0.07 * k * k;
        let simplex = (8.0 + 0.6 * k) * 3.0 * k * (3000.0 / n).cbrt().min(1.0);
        let search = |starts: usize, last_round: f64| {
            let size = if rows < 2 * group_size(columns) { n } else { group_size(columns) as f64 };
            let screening = starts as f64 * (1.5 * step * (size + 120.0) + 2.0 * k * k * k);
            screening + last_round * n * if rows > 6000 { 5.0 } else { 10.0 }
        };
        let trimmed = |loss: TrimmedLoss| {
            // A permuted outcome has a flat loss, on which many rows take many more steps.
            let flat = (n / 2000.0).clamp(1.0, 3.5);
            let last_round = match loss {
                TrimmedLoss::Squares => flat * 15.0 * step,
                TrimmedLoss::Absolute => flat * (8.0 * step + 4.0 * simplex),
                TrimmedLoss::Largest => 4.0 * step + 2.0 * simplex,
            };
            let proof = Proof::plan(
                &self.trimming(loss, rows, columns),
                rows,
                columns,
                columns == 2,
                self.proof_budget,
            );
            search(self.starts_for(loss), last_round) + proof.map_or(0.0, Proof::cost)
        };
        let slopes = n * 35.0 * n.max(2.0).log2();
        let fit = match self.method {
            RobustMethod::TheilSen if columns <= 2 => slopes,
            RobustMethod::TheilSen => (4.0 + 0.5 * k) * k * slopes,
            RobustMethod::Deepest if columns <= 2 => 2.0 * slopes + 1500.0 * n,
            RobustMethod::Deepest => 15.0 * k * 12.0 * n,
            RobustMethod::Winsorized => 12.0 * (n + 150.0) * (8.0 + 0.5 * k),
            RobustMethod::Lad => (n + 100.0) * simplex + 4.0 * k.powi(4),
            RobustMethod::Trimmed(loss) => trimmed(loss),
            RobustMethod::Huber => 6.0 * (n + 250.0) * step,
            RobustMethod::Bisquare => 12.0 * (n + 120.0) * step,
            RobustMethod::Mm => 1.6 * search(self.starts, 15.0 * step) + 20.0 * (n + 60.0) * step,
            RobustMethod::Adjusted { .. } => {
                trimmed(TrimmedLoss::Largest) + search(self.starts, 15.0 * step) + 100.0 * n * step
            }
            RobustMethod::Reweighted => trimmed(TrimmedLoss::Squares),
        };
        5000.0 + n * (step + 10.0 * k) + fit
    }
}
