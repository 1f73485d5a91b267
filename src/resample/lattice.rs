//! The exact p-value for two unweighted classes on ordered scores.
//!
//! An arrangement is a path through the lattice of (cases passed, cases of the rarer class among
//! them). A cut's value depends only on the point, so the chance of ever touching a point that is as
//! good as the data can be carried forward from one possible cut to the next.

use fearless_simd::{Level, dispatch};
use statrs::function::factorial::ln_binomial;

use super::permute::verdict::TIE;
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::add_scaled;
use crate::search::requirement::{Condition, Requirement};
use crate::search::{Search, Table};

/// The least p-value that is reported, which keeps the chances clear of subnormal numbers.
pub const LEAST_P: f64 = 1e-300;
/// The most by which dropping negligible chances may lower a p-value, as a share of that p-value.
const TOLERANCE: f64 = 1e-10;

/// A place where a cut may stand, with `passed` cases below it. An arrangement does as well as the
/// data there if at most `low` of those cases are of the rarer class, or at least `high`.
#[derive(Clone, Copy)]
struct CutPosition {
    passed: f64,
    low: f64,
    high: f64,
}

/// Counts the arrangements of two classes in which some cut does as well as the data's best.
pub struct Lattice {
    cases: f64,
    rarer: f64,
    positions: Vec<CutPosition>,
    /// The chance below which a count of rare cases is dropped, which keeps the `Band` narrow.
    negligible: f64,
}

impl Lattice {
    /// Prepares the count for a table of two classes whose best rule has the value `observed`. It
    /// finds, for each possible cut, the counts of the rarer class that would do as well. Returns
    /// `None` if a requirement can fail because a cut does too well, since that leaves no single
    /// threshold.
    pub fn new(search: &Search, table: &Table, observed: f64) -> Option<Self> {
        let gains = match search.objective.per_weight(table, 1.0 - observed)[..] {
            [first, second] => [first, 0.0, 0.0, second],
            ref matrix => [matrix[0], matrix[1], matrix[2], matrix[3]],
        };
        let bar = if search.objective.is_ratio() { 0.0 } else { observed } - TIE;
        let sizes = [table.totals[0].cases, table.totals[1].cases];
        let rare = usize::from(sizes[1] < sizes[0]);
        let cases = sizes[0] + sizes[1];
        // A cut's value is a line in the cases passed and the rare ones among them.
        let line = |order: &Vec<u16>| {
            let gain = |class: usize, at: usize| gains[2 * class + usize::from(order[at])];
            let [common, rare] = [1 - rare, rare].map(|class| gain(class, 0) - gain(class, 1));
            (sizes[0] as f64 * gain(0, 1) + sizes[1] as f64 * gain(1, 1), common, rare - common)
        };
        let orders = search.graph(table).orders();
        let lines: Vec<_> = orders.iter().map(line).collect();
        // A requirement is such a line too, in whole numbers, and must not fall below zero.
        let required = |order: &Vec<u16>| -> Vec<[i128; 3]> {
            let line = |requirement: &Requirement| {
                let Condition { per_mass, least } = requirement.condition(&table.totals);
                let per_case = per_mass[1 - rare];
                let per_rare = per_mass[rare] - per_case;
                let whole = per_case * i128::from(cases) + per_rare * i128::from(sizes[rare]);
                match requirement.class == order[0] {
                    true => [-least, per_case, per_rare],
                    false => [whole - least, -per_case, -per_rare],
                }
            };
            search.requirements.iter().map(line).collect()
        };
        let required: Vec<_> = orders.iter().map(required).collect();
        let agree = |(line, required): (&(f64, f64, f64), &Vec<[i128; 3]>)| {
            required.iter().all(|&[.., per_rare]| per_rare == 0 || per_rare as f64 * line.2 > 0.0)
        };
        if !lines.iter().zip(&required).all(agree) {
            return None;
        }
        let position = |passed: u64| {
            let mut position =
                CutPosition { passed: passed as f64, low: -1.0, high: cases as f64 + 1.0 };
            'orders: for (&(start, per_case, per_rare), required) in lines.iter().zip(&required) {
                let mut fewest = f64::NEG_INFINITY;
                let mut most = f64::INFINITY;
                for &[start, per_case, per_rare] in required {
                    let spare = start + per_case * i128::from(passed);
                    match per_rare.signum() {
                        1 => fewest = fewest.max(-spare.div_euclid(per_rare) as f64),
                        -1 => most = most.min(spare.div_euclid(-per_rare) as f64),
                        _ if spare < 0 => continue 'orders,
                        _ => {}
                    }
                }
                let lacking = bar - start - per_case * position.passed;
                if per_rare > 0.0 {
                    position.high = position.high.min((lacking / per_rare).ceil().max(fewest));
                } else if per_rare < 0.0 {
                    position.low = position.low.max((lacking / per_rare).floor().min(most));
                } else if lacking <= 0.0 {
                    position.high = 0.0;
                }
            }
            position
        };
        let mut positions = Vec::<CutPosition>::new();
        let mut seen = 0;
        let mut point = None;
        // The previous position is not needed if this one catches all the paths that are high
        // there, and those that are low there were caught before it: a count never falls.
        let mut was_low_enough = false;
        for block in 0..=table.blocks.len() {
            let passed = table.cases_before(block);
            let cells = table.cells(block.saturating_sub(1)..block).iter();
            seen += cells.filter(|cell| cell.stratum == rare).map(|cell| cell.cases).sum::<u64>();
            let smaller = passed.min(cases - passed);
            if smaller < search.limits.min_size && !(smaller == 0 && search.limits.degenerate) {
                continue;
            }
            let current = position(passed);
            if seen as f64 <= current.low || seen as f64 >= current.high {
                point = Some((passed, seen));
            }
            let is_low_enough = positions.last().is_some_and(|last| current.low <= last.low);
            positions.pop_if(|last| was_low_enough && current.high <= last.high);
            positions.push(current);
            was_low_enough = is_low_enough;
        }
        // The p-value is at least the chance of the point at which the data cut.
        let least = point.map_or(0.0, |(passed, seen)| {
            let ways = ln_binomial(passed, seen) + ln_binomial(cases - passed, sizes[rare] - seen);
            (ways - ln_binomial(cases, sizes[rare])).exp()
        });
        let negligible = (TOLERANCE * least / (4 * cases) as f64).max(LEAST_P);
        Some(Self { cases: cases as f64, rarer: sizes[rare] as f64, positions, negligible })
    }

    /// Returns how far the number of rare cases among so many `cases` can lie from its mean, but
    /// for a negligible chance. This is Bernstein's bound, with room for the condition on the
    /// total.
    fn half_width(&self, cases: f64) -> f64 {
        let share = self.rarer / self.cases;
        let third = (self.cases.ln() - self.negligible.ln()) / 3.0;
        third + (third * third + 6.0 * third * cases * share * (1.0 - share)).sqrt()
    }

    /// Returns two rough times in nanoseconds to carry a `Band` of `width` counts past so many
    /// cases: one case at a time, and all at once.
    fn costs(&self, cases: f64, width: f64) -> (f64, f64) {
        let by_steps = cases * (25.0 + 0.15 * width);
        let kernel =
            if cases < 8.0 { f64::INFINITY } else { cases.min(2.0 * self.half_width(cases)) };
        (by_steps, 200.0 + 8.0 * (width + kernel) + kernel * (3.0 + 0.08 * width))
    }

    /// Returns the rough time in nanoseconds that `p_value` will take.
    pub fn cost(&self) -> f64 {
        let widest = self.rarer.min(1.5 * self.half_width(self.cases / 4.0));
        let each = |pair: &[CutPosition]| {
            let width = widest.min(pair[0].high - pair[0].low).max(0.0);
            let (by_steps, at_once) = self.costs(pair[1].passed - pair[0].passed, width);
            by_steps.min(at_once)
        };
        self.positions.windows(2).map(each).sum()
    }

    pub fn p_value(&self, control: &Control) -> Result<f64> {
        let mut band = Band { chances: vec![1.0], spare: Vec::new(), start: 0, lowest: 0.0 };
        let mut passed = 0.0;
        let mut touched = 0.0;
        let level = Level::new();
        for position in &self.positions {
            while passed < position.passed && !band.alive().is_empty() {
                control.check()?;
                let (by_steps, at_once) =
                    self.costs(position.passed - passed, band.alive().len() as f64);
                let cases = if at_once < by_steps { position.passed - passed } else { 1.0 };
                match cases {
                    1.0 => band.step(level, self.cases - passed, self.rarer),
                    _ => band.leap(self, self.cases - passed, cases, control)?,
                }
                band.take_ends(|_, chance| chance <= self.negligible);
                passed += cases;
            }
            touched += band.take_ends(|count, _| count <= position.low || count >= position.high);
        }
        Ok(touched.clamp(LEAST_P, 1.0))
    }

    /// Returns numbers proportional to the binomial chances of `lowest`, `lowest + 1`, ... rare
    /// cases among so many `trials`. The list has `counts` entries.
    fn binomial(&self, trials: f64, lowest: f64, counts: usize) -> Vec<f64> {
        let odds = self.rarer / (self.cases - self.rarer);
        let mut chances = vec![0.0; counts];
        let rise = |at: usize| (odds * (trials - lowest - at as f64)).max(0.0);
        let mode = ((trials + 1.0) * self.rarer / self.cases).floor().min(trials);
        let peak = ((mode - lowest) as usize).min(counts - 1);
        chances[peak] = 1.0;
        for at in peak + 1..counts {
            chances[at] = chances[at - 1] * (rise(at - 1) / (lowest + at as f64));
        }
        for at in (0..peak).rev() {
            chances[at] = chances[at + 1] * ((lowest + at as f64 + 1.0).max(0.0) / rise(at));
        }
        chances
    }
}

/// The chances of the arrangements that have not yet done as well as the data, by the number of
/// cases of the rarer class among those passed. The entry at `start` is for a count of `lowest`.
struct Band {
    chances: Vec<f64>,
    spare: Vec<f64>,
    start: usize,
    lowest: f64,
}

impl Band {
    fn alive(&self) -> &[f64] {
        &self.chances[self.start..]
    }

    /// Removes counts from both ends of the band for as long as `test(count, chance)` holds, and
    /// returns the sum of their chances.
    fn take_ends(&mut self, test: impl Fn(f64, f64) -> bool) -> f64 {
        let mut taken = 0.0;
        while let Some(&first) = self.alive().first().filter(|&&chance| test(self.lowest, chance)) {
            taken += first;
            self.start += 1;
            self.lowest += 1.0;
        }
        while let [rest @ .., last] = self.alive()
            && test(self.lowest + rest.len() as f64, *last)
        {
            taken += last;
            self.chances.pop();
        }
        taken
    }

    /// Updates the chances for passing one more case, when `left` cases remain and the rarer class
    /// has `rarer` cases in all.
    fn step(&mut self, level: Level, left: f64, rarer: f64) {
        let chances = &self.chances[self.start..];
        let each = 1.0 / left;
        let rare = rarer - self.lowest;
        let last = chances.len() - 1;
        self.spare.resize(chances.len() + 1, 0.0);
        self.spare[0] = chances[0] * (left - rare) * each;
        self.spare[last + 1] = chances[last] * (rare - last as f64) * each;
        let between = self.spare[1..].iter_mut().zip(chances.iter().zip(&chances[1..]));
        dispatch!(level, _ => for (at, (next, (below, same))) in between.enumerate() {
            let rare = rare - f64::from(at as i32);
            *next = (below * rare + same * (left - rare + 1.0)) * each;
        });
        std::mem::swap(&mut self.chances, &mut self.spare);
        self.start = 0;
    }

    /// Updates the chances for passing so many `cases` at once, of the `left` that remain. If each
    /// case were rare independently, with one chance, that would be a convolution. The true chances
    /// are those times the chance of ending with the right total of rare cases.
    fn leap(&mut self, lattice: &Lattice, left: f64, cases: f64, control: &Control) -> Result<()> {
        let endings = |left: f64, lowest: f64, counts: usize| {
            lattice
                .binomial(left, lattice.rarer - lowest - (counts - 1) as f64, counts)
                .into_iter()
                .rev()
        };
        let before = self.alive().iter().zip(endings(left, self.lowest, self.alive().len()));
        let free: Vec<f64> =
            before.map(|(chance, end)| if end > 0.0 { chance / end } else { 0.0 }).collect();
        let mean = cases * lattice.rarer / lattice.cases;
        let half_width = lattice.half_width(cases);
        let fewest = (mean - half_width).max(0.0).floor();
        let kernel =
            lattice.binomial(cases, fewest, ((mean + half_width).min(cases) - fewest) as usize + 1);
        let mut next = vec![0.0; free.len() + kernel.len() - 1];
        for (at, &chance) in kernel.iter().enumerate() {
            add_scaled(&mut next[at..at + free.len()], chance, &free);
            control.check()?;
        }
        self.lowest += fewest;
        let after = endings(left - cases, self.lowest, next.len());
        next.iter_mut().zip(after).for_each(|(chance, end)| *chance *= end);
        // No path is lost on the way, which gives the factor that the binomials left out.
        let factor =
            self.alive().iter().sum::<f64>() / next.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        next.iter_mut().for_each(|chance| *chance *= factor);
        self.chances = next;
        self.start = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;
    use crate::resample::permute::tests::random_search;
    use crate::search::{Objective, Row, Shape};

    /// Returns the exact p-value the slow way: it visits every point of the lattice, case by case,
    /// and takes each rule's value from its confusion table.
    fn plain_p(search: &Search, table: &Table, observed: f64) -> f64 {
        let [first, second] = [0, 1].map(|class| table.totals[class].cases as usize);
        let ends: Vec<u64> = (0..=table.blocks.len()).map(|at| table.cases_before(at)).collect();
        let mut chances = vec![0.0; first + 2];
        let mut touched = 0.0;
        chances[0] = 1.0;
        for passed in 0..=first + second {
            let smaller = passed.min(first + second - passed) as u64;
            let may_cut =
                smaller >= search.limits.min_size || (smaller == 0 && search.limits.degenerate);
            for count in
                (0..=first).filter(|_| may_cut && ends.binary_search(&(passed as u64)).is_ok())
            {
                let hits = [count as f64, (second + count) as f64 - passed as f64];
                let value = |[a, b]: [f64; 2]| match search.objective.is_ess() {
                    true => a / first as f64 + b / second as f64,
                    false => (a + b) / (first + second) as f64,
                };
                let reverse = value([first as f64 - hits[0], second as f64 - hits[1]]);
                let is_free = !matches!(search.shape, Shape::Order(_));
                if value(hits) >= observed - 1e-12 || (is_free && reverse >= observed - 1e-12) {
                    touched += std::mem::take(&mut chances[count]);
                }
            }
            for count in (0..=first).rev() {
                let left = first + second - passed;
                let of_first = first - count;
                chances[count + 1] += chances[count] * of_first as f64 / left as f64;
                chances[count] *= left.saturating_sub(of_first) as f64 / left as f64;
            }
        }
        touched
    }

    #[test]
    fn leaps_and_narrow_bands_equal_the_whole_lattice() {
        let control = &Control::default();
        let mut least = 1.0;
        for seed in 0..400 {
            let mut stream = Stream::new(11, seed);
            let search = &Search {
                classes: 2,
                samples: 1,
                objective: [Objective::Ess, Objective::Accuracy][stream.below(4) / 3].clone(),
                shape: [Shape::Order(vec![0, 1]), Shape::AnyOrder][stream.below(2)].clone(),
                ..random_search(&mut stream, true)
            };
            let share = [0.02, 0.4, 0.9][stream.below(3)];
            let effect = [0.0, 0.1, 0.4][stream.below(3)];
            let values = [4.0, 30.0, 1e9][stream.below(3)];
            let floor = [0.0, 0.5][stream.below(2)];
            let row = |index: u32| {
                let class = u16::from(index == 0 || (index > 1 && stream.uniform() < share));
                let score = f64::max(stream.uniform() + effect * f64::from(class), floor);
                Row {
                    score: (score * values).floor(),
                    weight: 1.0,
                    cases: 1,
                    class,
                    sample: 0,
                    index,
                }
            };
            let mut rows: Vec<Row> = (0..900).map(row).collect();
            rows.sort_by(|a, b| a.score.total_cmp(&b.score));
            let table = &Table::new(search, rows.into_iter());
            let observed = search.solve(table, control).unwrap().value;
            let p_value = Lattice::new(search, table, observed).unwrap().p_value(control).unwrap();
            let expected = plain_p(search, table, observed);
            assert!((p_value / expected - 1.0).abs() < 1e-9, "{seed} {p_value} {expected}");
            least = p_value.min(least);
        }
        assert!(least < 1e-30, "{least}");
    }
}
