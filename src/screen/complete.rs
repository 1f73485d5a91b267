//! An attribute's complete rows, with the search that suits the levels left in them.

use std::borrow::Cow;

use super::{Attribute, Estimate, Panel};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::resample::folds;
use crate::resample::lanes::scorer::{Scorer, Weighting};
use crate::resample::study::Study;
use crate::search::rows::{rank, sort};
use crate::search::{Columns, Objective, Row, Rule, Search, Shape, Table, large};

/// The keys of more cases than this do not stay in cache.
const CACHED_CASES: usize = 50_000;

pub struct Complete<'a> {
    pub search: Cow<'a, Search>,
    /// In the order of the data, until they are `sorted`.
    pub rows: Vec<Row>,
    /// The panel's number for each class.
    pub levels: Vec<u16>,
}

impl Panel<'_> {
    /// Its score is NaN if the attribute is missing there.
    #[inline]
    pub(super) fn row(&self, attribute: &Attribute, number: usize) -> Row {
        let score = attribute.scores[self.places[number] as usize] + 0.0;
        Row { score, ..self.outcome.row(number) }
    }

    #[inline]
    pub(super) fn tested_row(&self, attribute: &Attribute, case: usize) -> Row {
        let number = self.tested.map_or(case, |rows| rows[case] as usize);
        Row { cases: 1, index: case as u32, ..self.row(attribute, number) }
    }
}

impl<'a> Complete<'a> {
    pub fn whole(panel: &Panel, attribute: &Attribute<'a>) -> Result<Self> {
        let rows = (0..panel.places.len()).map(|number| panel.row(attribute, number));
        Self::new(attribute.search, rows.collect())
    }

    /// A row for each case that is permuted, sorted.
    pub fn tested(panel: &Panel, attribute: &Attribute<'a>, control: &Control) -> Result<Self> {
        let rows = (0..panel.tested_cases()).map(|case| panel.tested_row(attribute, case));
        Self::new(attribute.search, rows.collect())?.sorted(control)
    }

    fn new(search: &'a Search, mut rows: Vec<Row>) -> Result<Self> {
        rows.retain(|row| !row.score.is_nan());
        let mut seen = vec![false; search.samples * search.classes];
        for row in &rows {
            seen[usize::from(row.sample) * search.classes + usize::from(row.class)] = true;
        }
        let has_rows =
            |&class: &u16| seen[class.into()..].iter().step_by(search.classes).any(|&seen| seen);
        let levels: Vec<u16> = (0..search.classes as u16).filter(has_rows).collect();
        match levels.len() {
            0 => return Err(Error::input("It is empty: no row has both a value and an outcome.")),
            1 => return Err(Error::input("Its complete rows have only one level of the outcome.")),
            _ => {}
        }
        if seen.iter().filter(|&&seen| seen).count() < levels.len() * search.samples {
            return Err(Error::input(
                "In its complete rows, some sample lacks a level. Every sample needs every level: \
                 merge levels, or leave the sample out.",
            ));
        }
        let mut search = Cow::Borrowed(search);
        if levels.len() < search.classes {
            search = Cow::Owned(narrowed(&search, &levels)?);
            rows.iter_mut()
                .for_each(|row| row.class = levels.partition_point(|&at| at < row.class) as u16);
        }
        Ok(Self { search, rows, levels })
    }

    pub fn sorted(mut self, control: &Control) -> Result<Self> {
        sort(&mut self.rows, control).map(|()| self)
    }

    pub fn study(&self) -> Study<'_> {
        Study { search: &self.search, rows: &self.rows, model: None }
    }
}

/// The best rule for rows in any order, which sorts few of them if they are many.
pub fn best_rule(search: &Search, rows: &[Row], control: &Control) -> Result<(Table, Rule)> {
    fn varied<T: PartialEq>(values: impl Iterator<Item = T> + Clone, usual: T) -> Option<Vec<T>> {
        values.clone().any(|value| value != usual).then(|| values.collect())
    }
    let (scores, classes): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.score, row.class)).unzip();
    let weights = varied(rows.iter().map(|row| row.weight), 1.0);
    let counts = varied(rows.iter().map(|row| row.cases), 1);
    let samples = varied(rows.iter().map(|row| row.sample), 0);
    let columns = Columns {
        scores: &scores,
        classes: &classes,
        weights: weights.as_deref(),
        counts: counts.as_deref(),
        samples: samples.as_deref(),
    };
    large::best_rule(search, &columns, control)
}

/// The same search among these classes alone.
fn narrowed(search: &Search, levels: &[u16]) -> Result<Search> {
    let place = |class: &u16| levels.binary_search(class).ok().map(|place| place as u16);
    let chosen =
        |values: &[f64]| levels.iter().map(|&class| values[usize::from(class)]).collect::<Vec<_>>();
    let objective = match &search.objective {
        Objective::Mae(values) => Objective::Mae(chosen(values)),
        Objective::Kappa(values) => Objective::Kappa(chosen(values)),
        Objective::Matrix(gains) => {
            let row = |&class: &u16| chosen(&gains[usize::from(class) * search.classes..]);
            Objective::Matrix(levels.iter().flat_map(row).collect())
        }
        diagonal => diagonal.clone(),
    };
    let shape = match &search.shape {
        Shape::Order(order) => Shape::Order(order.iter().filter_map(place).collect()),
        Shape::Mapping(given) => {
            let lacking = || Error::input("direction names a level that its complete rows lack.");
            Shape::Mapping(given.iter().map(place).collect::<Option<_>>().ok_or_else(lacking)?)
        }
        free => free.clone(),
    };
    Ok(Search { classes: levels.len(), objective, shape, ..*search })
}

pub fn estimate(panel: &Panel, attribute: &Attribute) -> Estimate {
    let (search, outcome) = (attribute.search, &panel.outcome);
    let scores = panel.places.iter().map(|&place| attribute.scores[place as usize]);
    let counts = scores.clone().enumerate().filter(|(_, score)| !score.is_nan());
    let (rows, cases) = counts.fold((0, 0), |(rows, cases), (number, _)| {
        (rows + 1, cases + outcome.counts.map_or(1, |counts| counts[number]))
    });
    if rows == 0 {
        return Estimate::default();
    }
    let blocks = few_distinct(scores).unwrap_or(rows) as f64;
    let tested = cases as f64
        * panel.tested.map_or(1.0, |tested| {
            let all =
                outcome.counts.map_or(panel.places.len() as u64, |counts| counts.iter().sum());
            tested.len() as f64 / all as f64
        });
    // One block of this many cases is enough to choose a kernel.
    let each = (tested as u64).div_ceil(search.classes as u64).max(1);
    let stand_in = (0..(search.classes * search.samples) as u32).map(|stratum| Row {
        score: 0.0,
        weight: 1.0,
        cases: each,
        class: (stratum as usize % search.classes) as u16,
        sample: (stratum as usize / search.classes) as u16,
        index: 0,
    });
    let table = &Table::new(search, stand_in);
    let weighting = outcome.weights.map(|_| Weighting { travels: false, lightest: 1.0 });
    let scorer = Scorer::new(search, search.limits, (table, 0), 0.0, weighting);
    let passes = if matches!(search.objective, Objective::Kappa(_)) { 2.0 } else { 1.0 };
    let dealing = if rows < panel.places.len() || weighting.is_some() { 0.3 } else { 0.03 };
    let (keys, fetching) =
        if panel.tested_cases() > CACHED_CASES { (10.0, 0.6) } else { (4.0, 0.0) };
    let sharing = panel.block_size(search, 0).min(panel.attributes.len());
    let dealing =
        (dealing + fetching) * tested + keys * panel.tested_cases() as f64 / sharing as f64;
    let is_settled = scorer.is_tight && search.samples == 1;
    let exact = if is_settled { 0.0 } else { search.cost(blocks.min(tested), tested) };
    Estimate {
        cases,
        permutation: 20.0 + dealing + passes * scorer.cost(tested, blocks.min(tested)) + exact,
        fold: folds::cost(search, blocks, rows as f64),
    }
}

/// The number of distinct scores, unless there are many.
fn few_distinct(scores: impl Iterator<Item = f64>) -> Option<usize> {
    const MANY: usize = 128;
    let mut seen = Vec::new();
    for score in scores.filter(|score| !score.is_nan()).map(rank) {
        if let Err(place) = seen.binary_search(&score) {
            seen.insert(place, score);
            if seen.len() == MANY {
                return None;
            }
        }
    }
    Some(seen.len())
}
