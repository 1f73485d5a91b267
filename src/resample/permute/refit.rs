//! Permutations in which the regression is fitted again, with any choice of predictors.
//!
//! Every row here is one case.

use foldhash::HashSet;

use super::deck::{Dealing, Hands};
use super::{Bracket, Hand, Null, Test};
use crate::control::Control;
use crate::error::Result;
use crate::learn::Fitter;
use crate::learn::linalg::Matrix;
use crate::random::mix;
use crate::resample::lanes::order::{Aligned, Keys, Scores, sort};
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::{Batch, Gate, LANES, Lanes, Weights, project};
use crate::resample::study::{Method, Model, least_squares, sorted_table};
use crate::search::{Limits, Row, Table};

/// The most rows that lanes sort, without weights and with them. Each thread then holds 300 MB.
const SORTED_IN_LANES: (usize, usize) = (1 << 20, 1 << 19);

pub struct Refit<'a> {
    test: &'a Test<'a>,
    model: &'a Model<'a>,
    dealing: Dealing,
    fitting: Fitting<'a>,
    /// The columns that the coefficients belong to.
    x_by_row: Vec<f64>,
    sorting: Option<Sorting>,
}

enum Fitting<'a> {
    /// Holds the basis times the weights.
    Projection(Vec<f64>),
    Prepared(Box<dyn Fitter + 'a>),
    /// Weights travel with the outcome, so nothing can be prepared.
    Afresh,
}

struct Sorting {
    keys: Keys,
    scorer: Scorer,
    /// Allows empty segments, so that it bounds any rule that splits scores which only seem tied.
    lenient: Scorer,
    /// Neighbours that always tie, because their predictors are equal.
    twins: u32,
}

fn scorer(test: &Test, limits: Limits) -> Scorer {
    Scorer::new(test.study.search, limits, (&test.table, 0), test.observed, test.weighting)
}

fn sorts_in_lanes(test: &Test) -> bool {
    test.study.rows.len()
        <= if test.weighting.is_none() { SORTED_IN_LANES.0 } else { SORTED_IN_LANES.1 }
}

pub fn cost(test: &Test, model: &Model) -> f64 {
    let (rows, columns) = (model.x.rows as f64, model.x.columns as f64);
    let fitting = match model.method {
        Method::LeastSquares(_) if test.decks[0].weights_travel => rows * columns * (5.0 + columns),
        Method::LeastSquares(_) => 0.1 * rows * columns,
        Method::Other(estimator) => estimator.cost(model.x.rows, model.x.columns),
    };
    let searching = if sorts_in_lanes(test) {
        let per_stage = match (model.x.rows, test.weighting) {
            (..=4000, None) => 0.012,
            (..=4000, Some(_)) | (..=130_000, None) => 0.03,
            _ => 0.08,
        };
        let stages = rows.log2().powi(2) * per_stage;
        rows * stages + scorer(test, test.study.search.limits).cost(rows, rows)
    } else {
        4.0 * rows * rows.log2() + test.study.search.cost(rows, rows)
    };
    test.decks[0].cost() + fitting + rows * (0.5 + 0.1 * columns) + searching
}

impl<'a> Refit<'a> {
    pub fn new(test: &'a Test, model: &'a Model, dealing: Dealing) -> Self {
        let (x, fitting) = match model.method {
            Method::LeastSquares(basis) if test.decks[0].weights_travel => (basis, Fitting::Afresh),
            Method::LeastSquares(basis) => {
                let weights = test.study.rows.iter().cycle().map(|row| row.weight);
                (
                    basis,
                    Fitting::Projection(
                        basis.values.iter().zip(weights).map(|(q, w)| q * w).collect(),
                    ),
                )
            }
            Method::Other(_) if test.decks[0].weights_travel => (model.x, Fitting::Afresh),
            Method::Other(estimator) => {
                (model.x, Fitting::Prepared(estimator.prepare(model.x, model.weights)))
            }
        };
        let x_by_row: Vec<f64> =
            (0..x.rows).flat_map(|row| (0..x.columns).map(move |at| x.at(row, at))).collect();
        let sorting = sorts_in_lanes(test).then(|| {
            let hash = |row: &[f64]| row.iter().fold(1, |hash, x| mix(mix(hash) ^ x.to_bits()));
            let groups: HashSet<u64> = x_by_row.chunks_exact(x.columns).map(hash).collect();
            let payloads = if test.weighting.is_some() { x.rows } else { test.table.classes };
            Sorting {
                keys: Keys::new(payloads, groups.len()),
                scorer: scorer(test, test.study.search.limits),
                lenient: scorer(test, Limits { degenerate: true, min_size: 1 }),
                twins: (x.rows - groups.len()) as u32,
            }
        });
        Self { test, model, dealing, fitting, x_by_row, sorting }
    }

    fn coefficients(&self, hands: &Hands, control: &Control) -> Result<Vec<Lanes<f64>>> {
        let (model, rows) = (self.model, hands.labels.len());
        let columns = self.x_by_row.len() / rows;
        if let Fitting::Projection(weighted) = &self.fitting {
            let weighted = Matrix::new(weighted, rows, columns);
            return Ok(project::coefficients(
                self.test.level,
                weighted,
                model.values,
                &hands.labels,
            ));
        }
        let mut coefficients = vec![[0.0; LANES]; columns];
        for lane in 0..LANES {
            let y: Vec<f64> =
                hands.labels.iter().map(|labels| model.values[usize::from(labels[lane])]).collect();
            let weights: Vec<f64> = hands.weights.iter().map(|weights| weights[lane]).collect();
            let own = match (&self.fitting, &model.method) {
                (Fitting::Prepared(fitter), _) => fitter.coefficients(&y, control)?,
                (_, Method::LeastSquares(basis)) => least_squares(*basis, &weights, &y, control)?,
                (_, Method::Other(other)) => {
                    other.prepare(model.x, Some(&weights)).coefficients(&y, control)?
                }
            };
            coefficients.iter_mut().zip(own).for_each(|(lanes, value)| lanes[lane] = value);
            control.check()?;
        }
        Ok(coefficients)
    }
}

impl Null for Refit<'_> {
    fn hand(&self) -> Box<dyn Hand + '_> {
        let rows = self.test.study.rows.len();
        let sorted = if self.sorting.is_some() { rows } else { 0 };
        let weighted = if self.test.weighting.is_some() { sorted } else { 0 };
        Box::new(Dealt {
            refit: self,
            hands: self.test.decks[0].hands(),
            scores: Scores { rows: vec![Aligned::default(); rows], ..Scores::default() },
            labels: vec![[0; LANES]; sorted],
            weights: vec![[0.0; LANES]; weighted],
            positions: vec![[0; LANES]; weighted],
            gates: vec![0; sorted],
        })
    }

    fn bytes(&self) -> u64 {
        let arrays = if self.sorting.is_some() && self.test.weighting.is_some() { 4 } else { 2 };
        self.test.study.cases() * size_of::<Lanes<f64>>() as u64 * arrays
    }
}

struct Dealt<'a> {
    refit: &'a Refit<'a>,
    hands: Hands,
    scores: Scores,
    /// In order of score, as is all that follows.
    labels: Vec<Lanes<u16>>,
    weights: Vec<Lanes<f64>>,
    positions: Vec<Lanes<u32>>,
    gates: Vec<Gate>,
}

impl Dealt<'_> {
    /// Returns how many neighbours in each lane have scores too close to tell apart.
    fn sort(&mut self, keys: Keys) -> Lanes<u32> {
        let test = self.refit.test;
        if test.weighting.is_none() {
            self.labels.copy_from_slice(&self.hands.labels);
            return sort(test.level, keys, &self.scores, &mut self.labels, &mut self.gates);
        }
        self.positions.iter_mut().zip(0..).for_each(|(lanes, row)| *lanes = [row; LANES]);
        let touching = sort(test.level, keys, &self.scores, &mut self.positions, &mut self.gates);
        let cases = self.labels.iter_mut().zip(&mut self.weights);
        for ((labels, weights), positions) in cases.zip(&self.positions) {
            for lane in 0..LANES {
                let position = positions[lane] as usize;
                let row = self.hands.row(test.study.rows[position], position, lane);
                (labels[lane], weights[lane]) = (row.class, row.weight);
            }
        }
        touching
    }
}

impl Hand for Dealt<'_> {
    fn deal(&mut self, first: u64, control: &Control) -> Result<Lanes<Bracket>> {
        let (refit, level) = (self.refit, self.refit.test.level);
        refit.test.decks[0].deal(level, refit.dealing, first, &mut self.hands);
        let coefficients = refit.coefficients(&self.hands, control)?;
        project::scores(level, &refit.x_by_row, &coefficients, &mut self.scores);
        let Some(sorting) = &refit.sorting else {
            return Ok([Bracket::UNKNOWN; LANES]);
        };
        let touching = self.sort(sorting.keys);
        let weights =
            if self.weights.is_empty() { Weights::Equal } else { Weights::ByLane(&self.weights) };
        let batch = Batch { labels: &self.labels, weights, gates: &self.gates };
        let values = sorting.scorer.values(level, batch, control)?;
        let mut brackets = values.map(|value| Bracket::around(value, &sorting.scorer));
        if touching.iter().any(|&pairs| pairs != sorting.twins) {
            let lenient = sorting.lenient.values(level, batch, control)?;
            for lane in (0..LANES).filter(|&lane| touching[lane] != sorting.twins) {
                let high = lenient[lane]
                    + sorting.lenient.slack(lenient[lane])
                    + sorting.lenient.doubt(batch, lane);
                brackets[lane].high = brackets[lane].high.max(high);
            }
        }
        Ok(brackets)
    }

    fn table(&self, lane: usize) -> Table {
        let study = self.refit.test.study;
        let scored = study.rows.iter().zip(&self.scores.rows).enumerate();
        let rows = scored.map(|(at, (&row, scores))| {
            self.hands.row(Row { score: scores.0[lane], ..row }, at, lane)
        });
        sorted_table(study.search, rows.collect())
    }
}
