//! The rows in which an attribute is present, which attributes with the same gaps have in common.

use std::borrow::Cow;

use super::{Panel, ScreenedAttribute};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::random::mix;
use crate::resample::scheme::{Scheme, Units};
use crate::search::rows::sort;
use crate::search::{Row, Search, Shape};

/// The rows in which an attribute is present, without their scores. The classes that occur in them
/// are numbered afresh from 0.
pub struct Complete {
    pub rows: Vec<Row>,
    /// For each of the renumbered classes, its number in the whole screen.
    pub levels: Vec<u16>,
}

/// The cases on which an attribute is tested by permutation: all its complete cases, or a
/// subsample. Each has its position in this list as its `Row::index`.
pub struct Tested {
    cases: Vec<Row>,
    /// For each case, the position of its row in `Panel::outcome`.
    numbers: Vec<u32>,
    /// The reverse of `numbers`, if the cases are just the complete rows.
    positions: Option<Vec<u32>>,
    strata: Option<Vec<u32>>,
    clusters: Option<Vec<u32>>,
}

impl Panel<'_> {
    /// Returns an attribute's score in the row at position `number` of `outcome`, or NaN if it is
    /// missing there.
    #[inline]
    pub(super) fn score(&self, attribute: &ScreenedAttribute, number: u32) -> f64 {
        attribute.scores[self.places[number as usize] as usize] + 0.0
    }

    /// Returns a hash of the rows in which an attribute is missing, so that attributes with the
    /// same gaps get the same number.
    pub(super) fn gaps(&self, attribute: &ScreenedAttribute) -> u64 {
        let missing =
            (0..self.places.len() as u32).filter(|&number| self.score(attribute, number).is_nan());
        missing.fold(0, |hash, number| mix(mix(hash) ^ (u64::from(number) + 1)))
    }
}

impl Complete {
    pub fn new(panel: &Panel, attribute: &ScreenedAttribute) -> Result<Self> {
        let Search { classes, samples, .. } = *attribute.search;
        let present = (0..panel.places.len())
            .filter(|&number| !panel.score(attribute, number as u32).is_nan());
        let mut rows: Vec<Row> =
            present.map(|number| Row { score: 0.0, ..panel.outcome.row(number) }).collect();
        let mut seen = vec![false; samples * classes];
        rows.iter().for_each(|row| {
            seen[usize::from(row.sample) * classes + usize::from(row.class)] = true
        });
        let has_rows =
            |&class: &u16| seen[class.into()..].iter().step_by(classes).any(|&seen| seen);
        let levels: Vec<u16> = (0..classes as u16).filter(has_rows).collect();
        match levels.len() {
            0 => return Err(Error::input("It is empty: no row has both a value and an outcome.")),
            1 => return Err(Error::input("Its complete rows have only one level of the outcome.")),
            _ => {}
        }
        if seen.iter().filter(|&&seen| seen).count() < levels.len() * samples {
            return Err(Error::input(
                "In its complete rows, some sample lacks a level. Every sample needs every level: \
                 merge levels, or leave the sample out.",
            ));
        }
        if let Some(clusters) = panel.units.clusters
            && rows
                .iter()
                .all(|row| clusters[row.index as usize] == clusters[rows[0].index as usize])
        {
            return Err(Error::input("Its complete rows are all in one cluster."));
        }
        if levels.len() < classes {
            rows.iter_mut()
                .for_each(|row| row.class = levels.partition_point(|&at| at < row.class) as u16);
        }
        Ok(Self { rows, levels })
    }

    /// Returns an attribute's `search`, restated for the classes that occur in these rows. It is an
    /// error if the search assigns a category to, or has a requirement for, a class that does not
    /// occur.
    pub fn search<'a>(&self, search: &'a Search) -> Result<Cow<'a, Search>> {
        if self.levels.len() == search.classes {
            return Ok(Cow::Borrowed(search));
        }
        let place = |class: &u16| self.levels.binary_search(class).ok().map(|place| place as u16);
        let shape = match &search.shape {
            Shape::Order(order) => Shape::Order(order.iter().filter_map(place).collect()),
            Shape::Mapping(given) => {
                let lacking =
                    || Error::input("direction names a level that its complete rows lack.");
                Shape::Mapping(given.iter().map(place).collect::<Option<_>>().ok_or_else(lacking)?)
            }
            Shape::Monotone | Shape::AnyOrder | Shape::Categories => search.shape.clone(),
        };
        let objective = search.objective.among(&self.levels, search.classes);
        let mut requirements = search.requirements.clone();
        for requirement in &mut requirements {
            let lacking =
                || Error::input("A requirement names a level that its complete rows lack.");
            requirement.class = place(&requirement.class).ok_or_else(lacking)?;
        }
        let classes = self.levels.len();
        Ok(Cow::Owned(Search { classes, objective, shape, requirements, ..*search }))
    }

    pub fn tested(&self, panel: &Panel, seed: u64) -> Tested {
        let chosen =
            Scheme { rows: &self.rows, units: panel.units }.exchangeable(panel.most_tested, seed);
        let rows = chosen.unwrap_or_else(|| {
            let copies = |(at, row): (usize, &Row)| std::iter::repeat_n(at, row.cases as usize);
            self.rows.iter().enumerate().flat_map(copies).collect()
        });
        let numbers: Vec<u32> = rows.iter().map(|&row| self.rows[row].index).collect();
        let of_cases =
            |by_row: &[u32]| numbers.iter().map(|&number| by_row[number as usize]).collect();
        let mut positions = None;
        if rows.len() == self.rows.len() && self.rows.iter().all(|row| row.cases == 1) {
            let positions = positions.insert(vec![0; panel.places.len()]);
            (0..).zip(&numbers).for_each(|(case, &number)| positions[number as usize] = case);
        }
        Tested {
            positions,
            cases: (0..)
                .zip(&rows)
                .map(|(index, &row)| Row { cases: 1, index, ..self.rows[row] })
                .collect(),
            strata: panel.units.strata.map(of_cases),
            clusters: panel.units.clusters.map(of_cases),
            numbers,
        }
    }
}

impl Tested {
    pub fn scheme(&self) -> Scheme<'_> {
        Scheme {
            rows: &self.cases,
            units: Units { strata: self.strata.as_deref(), clusters: self.clusters.as_deref() },
        }
    }

    /// Turns an attribute's complete rows into what `sorted` gives. Returns `None` if they are not
    /// in order of score, or are not the tested cases.
    pub fn renumbered(&self, mut rows: Vec<Row>) -> Option<Vec<Row>> {
        let positions = self.positions.as_ref()?;
        rows.iter_mut().for_each(|row| row.index = positions[row.index as usize]);
        rows.is_sorted_by(|a, b| a.score <= b.score).then_some(rows)
    }

    /// Returns the tested cases with an attribute's scores filled in, in rising order of score.
    pub fn sorted(
        &self,
        panel: &Panel,
        attribute: &ScreenedAttribute,
        control: &Control,
    ) -> Result<Vec<Row>> {
        let scored =
            |(&case, &number): (&Row, &u32)| Row { score: panel.score(attribute, number), ..case };
        let mut rows: Vec<Row> = self.cases.iter().zip(&self.numbers).map(scored).collect();
        sort(&mut rows, control).map(|()| rows)
    }
}
