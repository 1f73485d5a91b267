//! Decides whether a permutation's best rule does as well as the data's, which is called an
//! exceedance. The tests of single attributes and of screens share this one judge.
//!
//! A batch meets up to three stages, each dearer than the last: the bounds over buckets or from a
//! `Shortcut`, the recurrence over every case in lanes, and the exact search. Any class order may
//! have `Subsets` between the first two. All but the exact search only bracket a value,
//! so the count of exceedances never rests on rounding or on how far a batch got.

use fearless_simd::Level;

use super::buckets::{self, Buckets};
use super::fixed::FixedScores;
use super::refit::RefittedScores;
use super::scratch::{FittedBatch, Scratch};
use super::shortcut::{Shortcut, ShortcutTask};
use super::verdict::{Bar, Bracket, CHANCE_ERROR, TIE, Verdict, Windowed, ess};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::bound::Bound;
use crate::resample::lanes::order::Aligned;
use crate::resample::lanes::subsets::Subsets;
use crate::resample::lanes::windows::Windows;
use crate::resample::lanes::{LANES, Lanes, mask_of};
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{BestRule, Study};
use crate::search::{Limits, Search, Table};

/// The rough time in nanoseconds that the bounds take for each permutation, whatever its size.
const SETTING_UP: f64 = 30.0;
/// The number of buckets (ranges of scores) on which a permutation's ESS is measured for the mean
/// ESS under chance. With so many, the two bounds are a few hundredths of a point apart.
const FINE_BUCKETS: usize = 2048;
/// The rough share of the permutations that `Subsets` leaves to the general kernels.
const LEFT_BY_SUBSETS: f64 = 0.02;

/// Where a permutation's scores come from: they stay fixed, or are fitted again to its outcome.
pub enum Scoring<'a> {
    Fixed(FixedScores<'a>),
    Refit(Box<RefittedScores<'a>>),
}

/// What the caller needs to know about the permutations that do as well as the data.
#[derive(Clone, Copy)]
pub enum JudgeOutput<'a> {
    /// Only the number of such permutations is needed. They permute the study's own cases.
    Count,
    /// The value of each such permutation is needed, batch by batch. The permutations are shared
    /// with other studies, and the slice gives the position of each of this study's rows among
    /// their cases.
    Values(&'a [u32]),
}

/// Decides for each permutation in a batch whether its best rule does as well as the data's, by the
/// cheapest stage that can tell.
pub struct Judge<'a> {
    search: &'a Search,
    bar: Bar,
    scoring: Scoring<'a>,
    /// Whether each permutation that does as well as the data needs its value.
    needs_values: bool,
    pub(super) bound: Option<Bound>,
    /// The recurrence that applies requirements and a least segment size, if the search has any.
    /// `windows_take_cases` says that it runs on single cases as well as on buckets.
    pub(super) windows: Option<Windows>,
    pub(super) windows_take_cases: bool,
    /// The bounds for any class order, which follow those over buckets if they are likely to save
    /// time.
    pub(super) subsets: Option<Subsets>,
    /// The buckets of scores on which the bounds give verdicts, and the finer ones on which they
    /// give a permutation's ESS. Each is present only if it is likely to save time.
    pub(super) buckets: Option<Buckets>,
    pub(super) fine_buckets: Option<Buckets>,
    /// The first stage that gives verdicts in place of `buckets`, if one is cheaper.
    pub(super) shortcut: Option<Shortcut>,
    /// Whether the vector kernels give the ESS of each permutation's best rule, so that measuring
    /// it needs no exact search.
    pub gives_ess: bool,
    /// The rough time in nanoseconds to judge one permutation, and the time that finding its ESS
    /// adds.
    pub cost: f64,
    pub measuring_cost: f64,
    pub level: Level,
}

impl<'a> Judge<'a> {
    /// Returns a judge for permutations of a study whose observed optimum is `best`. The `pilot`
    /// batch shows which stages will be needed, which bears on the cost and never on a verdict.
    pub fn new(
        study: Study<'a>,
        best: &BestRule,
        wanted: JudgeOutput,
        pilot: &Arrangements,
        control: &Control,
    ) -> Result<Self> {
        let search = study.search;
        let order = if let JudgeOutput::Values(order) = wanted { Some(order) } else { None };
        let scoring = match study.model {
            None => Scoring::Fixed(FixedScores::new(study, best, order)),
            Some(model) => {
                Scoring::Refit(Box::new(RefittedScores::new(study, model, best, pilot, control)?))
            }
        };
        let (fitting, lanes, exact, is_tight) = match &scoring {
            Scoring::Fixed(fixed) => fixed.costs(),
            Scoring::Refit(refit) => refit.costs(),
        };
        let gives_ess = is_tight && search.objective.is_ess();
        let bar = Bar::new(study, best);
        let mut judge = Self {
            search,
            bar: if pilot.totals_vary() { bar.without_grid() } else { bar },
            scoring,
            needs_values: order.is_some(),
            bound: None,
            windows: None,
            windows_take_cases: false,
            subsets: None,
            buckets: None,
            fine_buckets: None,
            shortcut: None,
            gives_ess,
            cost: 0.0,
            measuring_cost: lanes + if gives_ess { 0.0 } else { exact },
            level: Level::new(),
        };
        let conditions = (judge.limits(), bar.has_requirements);
        judge.windows = Windows::new(study, best, conditions, pilot.totals_vary());
        let later = match is_tight {
            true => judge.choose_kernels(best, lanes, pilot.labels.len()),
            false => lanes + exact,
        };
        judge.cost = fitting + later;
        let is_linear = !matches!(&judge.scoring, Scoring::Refit(refit) if !refit.is_linear());
        // Where fitting is most of the cost, a pilot would cost more than a bound could save.
        if !is_linear || fitting > 20.0 * later {
            return Ok(judge);
        }
        let scratch = &mut Scratch::default();
        let coefficients = judge.fit(pilot, control)?;
        if search.samples == 1 && !search.is_categorical() && search.classes > 1 {
            let totals_vary = pilot.totals_vary();
            let pilot = (pilot, &coefficients[..]);
            if !judge.needs_values || judge.is_seldom_reached(pilot, scratch, control)? {
                judge.shortcut = Shortcut::new(study, best, &judge.scoring, totals_vary);
                let bound = Bound::new(search, &best.table, best.optimum.value);
                judge.plan(bound, (fitting, later), (pilot, scratch), control);
            }
            control.check()?;
            if judge.bar.has_requirements && !judge.windows_take_cases {
                let brackets = judge.brackets(pilot, None, scratch, control)?;
                let highs = brackets.map(|bracket| bracket.high);
                judge.cost += exact * buckets::share_reaching(highs, judge.bar.exact);
            }
        } else if !is_tight {
            let brackets = judge.brackets((pilot, &coefficients), None, scratch, control)?;
            let open =
                brackets.iter().filter(|&&bracket| judge.bar.decide(bracket).is_none()).count();
            judge.cost -= exact * (LANES - open) as f64 / (LANES + 1) as f64;
        }
        Ok(judge)
    }

    /// Chooses whether `Windows` or `Subsets` go over the cases before, or in place of, the general
    /// kernels, which take `lanes` nanoseconds for a permutation. Returns the time after the choice.
    fn choose_kernels(&mut self, best: &BestRule, lanes: f64, cases: usize) -> f64 {
        let (sorting, scoring) = match &self.scoring {
            Scoring::Fixed(_) => (0.0, lanes),
            Scoring::Refit(refit) => (lanes - refit.scoring_cost(), refit.scoring_cost()),
        };
        if let Some(windows) = self.windows.as_ref().filter(|windows| windows.has_memory_for(cases))
        {
            let cost = windows.case_cost(cases);
            self.windows_take_cases = self.bar.has_requirements || cost < scoring;
            return sorting + if self.windows_take_cases { cost } else { scoring };
        }
        if let Scoring::Fixed(fixed) = &self.scoring
            && let Some(subsets) = Subsets::new(self.search, best, self.limits())
        {
            let cost = subsets.cost(fixed.gates()) + LEFT_BY_SUBSETS * lanes;
            if cost < lanes && !self.needs_values {
                self.subsets = Some(subsets);
                return cost;
            }
        }
        lanes
    }

    /// Returns whether so few permutations reach the bar that buckets might settle whole batches.
    /// Scoring the pilot once to find out is far cheaper than trying buckets on it.
    fn is_seldom_reached(
        &self,
        pilot: FittedBatch,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<bool> {
        let highs = self.brackets(pilot, None, scratch, control)?.map(|bracket| bracket.high);
        Ok(buckets::share_reaching(highs, self.bar.exact) < 1.5 / LANES as f64)
    }

    /// Keeps `bound`, and sets `fine_buckets` and one of `buckets` and `shortcut` to what costs least
    /// on the pilot batch, if any costs less than going without. `fitting` and `later` are the nanoseconds
    /// that one permutation takes to fit and in the stages after the bounds.
    fn plan(
        &mut self,
        bound: Bound,
        (fitting, later): (f64, f64),
        (pilot, scratch): (FittedBatch, &mut Scratch),
        control: &Control,
    ) {
        let cases = pilot.0.labels.len();
        let (counting, rough) = match &self.scoring {
            Scoring::Fixed(fixed) => (fixed.counting_cost(), None),
            Scoring::Refit(refit) => refit.counting_costs(),
        };
        let classes = self.search.classes;
        let scattered = if let Scoring::Fixed(_) = self.scoring { 0 } else { cases };
        let moving = 0.4 * cases as f64;
        let mut chosen = None;
        let is_pooled = !self.needs_values;
        let may_look_below = is_pooled && !self.has_conditions();
        let open = later + if is_pooled { moving } else { 0.0 };
        if let Some(mut shortcut) = self.shortcut.take() {
            let costs = (open + fitting, self.cost - SETTING_UP, is_pooled);
            if let Some(cost) = shortcut.plan(self.task(), costs, (pilot.0, scratch), control) {
                self.shortcut = Some(shortcut);
                self.cost = cost + SETTING_UP;
            }
        }
        let windows_cost = self.windows.as_ref().filter(|_| is_pooled).map(Windows::cost);
        // Each way to count has its cost, whether it is rough, and the cost of any `Windows`.
        let ways = [
            rough.map(|cost| (cost, true, None)),
            Some((fitting + counting, false, None)),
            windows_cost.map(|cost| (fitting + counting, false, Some(cost))),
        ];
        for (first, is_rough, windows_cost) in ways.into_iter().flatten() {
            let costs = buckets::BucketCosts {
                counting: first + SETTING_UP,
                bucket: bound.cost() + 3.0 * windows_cost.unwrap_or(0.0),
                lower_bound: if windows_cost.is_some() { 0.0 } else { bound.cost() },
                classes,
                scattered,
                open: open + if is_rough { fitting } else { 0.0 },
            };
            let may_look_below = may_look_below && !is_rough;
            let is_windowed = windows_cost.is_some();
            let bounds = |count: usize| {
                let buckets = self.buckets(count, may_look_below || is_windowed, is_rough);
                self.bounds(&bound, (&buckets, false), pilot, scratch, control).ok()
            };
            let cheapest =
                buckets::choose((cases, self.bar.exact), costs, (self.cost, is_pooled), bounds);
            if let Some((count, is_two_sided, cost)) = cheapest {
                let is_two_sided = may_look_below && is_two_sided || is_windowed;
                chosen = Some(self.buckets(count, is_two_sided, is_rough));
                self.shortcut = None;
                self.cost = cost;
            }
        }
        let finely = counting + 2.0 * FINE_BUCKETS as f64 * bound.cost();
        if self.gives_ess && may_look_below && 3.0 * finely < later {
            let fine = self.buckets(FINE_BUCKETS, true, false);
            let brackets = self.bounds(&bound, (&fine, true), pilot, scratch, control);
            if brackets.is_ok_and(|all| all.iter().all(|&one| self.ess_within(one).is_some())) {
                self.fine_buckets = Some(fine);
                self.measuring_cost = finely + 0.1 * later;
            }
        }
        self.bound = Some(bound);
        self.buckets = chosen;
    }

    pub(super) fn task(&self) -> ShortcutTask<'_, 'a> {
        let looks_below = !self.needs_values && !self.has_conditions();
        ShortcutTask { level: self.level, scoring: &self.scoring, bar: self.bar.exact, looks_below }
    }

    pub(super) fn buckets(&self, count: usize, is_two_sided: bool, is_rough: bool) -> Buckets {
        let ends = match &self.scoring {
            Scoring::Fixed(fixed) => fixed.bucket_ends(count),
            Scoring::Refit(_) => Vec::new(),
        };
        Buckets { count, ends, is_two_sided, is_rough }
    }

    /// Estimates the ESS (effect strength for sensitivity) of a permutation's best rule from bounds
    /// on its objective value, for use in the mean ESS under chance. Returns the lower bound,
    /// converted to ESS, or `None` if the bounds are too far apart. The lower bound is the closer
    /// to the truth, because the upper one assumes gains that no single rule can all achieve.
    fn ess_within(&self, Bracket { low, high, .. }: Bracket) -> Option<f64> {
        let [low, high] = [low, high].map(|value| ess(value, self.search.classes));
        (high - low < 2.0 * CHANCE_ERROR).then_some(low)
    }

    /// The limits on segments that every permutation must meet. A single permutation may relax them
    /// further.
    pub(super) fn limits(&self) -> Limits {
        match &self.scoring {
            Scoring::Fixed(fixed) => fixed.limits(),
            Scoring::Refit(_) => self.search.limits,
        }
    }

    /// Whether segments have requirements or a least size, which `Bound` ignores.
    pub(super) fn has_conditions(&self) -> bool {
        self.bar.has_requirements || self.limits().min_size > 1
    }

    pub(super) fn fit(
        &self,
        arrangements: &Arrangements,
        control: &Control,
    ) -> Result<Vec<Aligned>> {
        match &self.scoring {
            Scoring::Fixed(_) => control.check().map(|()| Vec::new()),
            Scoring::Refit(refit) => refit.fit(self.level, arrangements, control),
        }
    }

    /// Returns an interval for the value of each permutation's best rule, from its counts in
    /// `buckets`. Unless `measures` is set, a batch that falls short gets only upper bounds.
    pub(super) fn bounds(
        &self,
        bound: &Bound,
        (buckets, measures): (&Buckets, bool),
        fitted: FittedBatch,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        control.check()?;
        match &self.scoring {
            Scoring::Fixed(fixed) => fixed.count(self.level, &buckets.ends, fitted.0, scratch),
            Scoring::Refit(refit) => refit.count(self.level, buckets, fitted, scratch),
        }
        let counted = &bound.counted(self.level, &scratch.counts);
        let highs = bound.above(self.level, counted);
        let mut brackets = highs.map(Bracket::below);
        let is_needed = measures || highs.iter().any(|&high| self.bar.is_reached_by(high));
        if !(buckets.is_two_sided && is_needed) {
            return Ok(brackets);
        }
        if !self.has_conditions() {
            let lows = bound.below(self.level, counted, self.limits().degenerate);
            (0..LANES).for_each(|lane| brackets[lane].low = lows[lane]);
        } else if let Some(windows) = &self.windows
            && windows.has_memory_for(buckets.count)
        {
            let counts = (&scratch.counts, &buckets.ends[..], counted.share_error as f32);
            let ranges =
                windows.of_buckets(self.level, counts, &mut scratch.bucket_windows, control)?;
            for (lane, bracket) in brackets.iter_mut().enumerate() {
                *bracket = bracket.within(ranges.low[lane], ranges.high[lane]);
            }
        }
        Ok(brackets)
    }

    /// Returns an interval for the value of each permutation's best rule, from its single cases.
    /// Requirements count only if the request is `windowed`.
    pub(super) fn brackets(
        &self,
        fitted: FittedBatch,
        windowed: Option<Windowed>,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        let task = (self.bar, windowed);
        match &self.scoring {
            Scoring::Fixed(fixed) => fixed.brackets(self.level, task, fitted.0, scratch, control),
            Scoring::Refit(refit) => refit.brackets(self.level, task, fitted, scratch, control),
        }
    }

    /// Returns the table of the permutation in one `lane` of a batch, for the exact search. The
    /// batch must have been through `brackets`, which leaves any refitted scores in `scratch`.
    pub(super) fn table(
        &self,
        arrangements: &Arrangements,
        scratch: &Scratch,
        lane: usize,
        control: &Control,
    ) -> Result<Table> {
        match &self.scoring {
            Scoring::Fixed(fixed) => Ok(fixed.table(arrangements, lane)),
            Scoring::Refit(refit) => refit.table(arrangements, scratch, lane, control),
        }
    }

    /// The distance within which the reported values of two exceeding permutations may be equal.
    pub fn resolution(&self) -> f64 {
        match (&self.scoring, &self.windows) {
            (_, Some(windows)) if self.windows_take_cases => windows.resolution(self.bar.exact),
            (Scoring::Fixed(fixed), _) => fixed.resolution(self.bar.exact),
            (Scoring::Refit(_), _) => TIE,
        }
    }

    /// Returns the verdicts on the first `used` permutations of a batch; the remaining entries mean
    /// nothing. The first `measured` also get their ESS.
    pub fn judge(
        &self,
        arrangements: &Arrangements,
        (used, measured): (usize, usize),
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Verdict>> {
        let coefficients = &mut Vec::new();
        let mut is_open = std::array::from_fn(|lane| lane < used);
        if self.bound.is_none() && self.subsets.is_none() {
            return self.settle(
                (arrangements, coefficients),
                (is_open, measured),
                scratch,
                control,
            );
        }
        let mut early = self.bound((arrangements, coefficients), measured, scratch, control)?;
        (0..LANES).for_each(|lane| is_open[lane] &= early[lane].is_none());
        if measured == 0 {
            let narrowed = self.narrow(arrangements, is_open, scratch, control)?;
            (0..LANES).for_each(|lane| early[lane] = early[lane].or(narrowed[lane]));
            (0..LANES).for_each(|lane| is_open[lane] &= early[lane].is_none());
        }
        let late =
            self.settle((arrangements, coefficients), (is_open, measured), scratch, control)?;
        Ok(std::array::from_fn(|lane| early[lane].unwrap_or(late[lane])))
    }

    /// Returns the verdicts that the bounds give for a batch, with `None` for each
    /// permutation that they leave undecided. The first `measured` verdicts include an ESS. The
    /// fitted `coefficients` are left for `settle`, or are empty if the bounds did not need them.
    pub fn bound(
        &self,
        (arrangements, coefficients): (&Arrangements, &mut Vec<Aligned>),
        measured: usize,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Option<Verdict>>> {
        coefficients.clear();
        let buckets = if measured > 0 { &self.fine_buckets } else { &self.buckets };
        let mut brackets = [Bracket::UNKNOWN; LANES];
        if let Some((bound, buckets)) = self.bound.as_ref().zip(buckets.as_ref()) {
            if !buckets.is_rough {
                *coefficients = self.fit(arrangements, control)?;
            }
            let fitted = (arrangements, &coefficients[..]);
            brackets = self.bounds(bound, (buckets, measured > 0), fitted, scratch, control)?;
        } else if let (Some(shortcut), 0) = (&self.shortcut, measured) {
            brackets = shortcut.brackets(self.task(), arrangements, scratch, control)?;
        }
        Ok(std::array::from_fn(|lane| {
            let exceeding = self.bar.outcome(brackets[lane], self.needs_values)?;
            let ess = if lane < measured { Some(self.ess_within(brackets[lane])?) } else { None };
            Some(Verdict { exceeding, ess })
        }))
    }

    /// Returns the verdicts that `subsets` gives on the permutations that `is_open` marks as
    /// undecided, with `None` for all the others.
    pub fn narrow(
        &self,
        arrangements: &Arrangements,
        is_open: Lanes<bool>,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Option<Verdict>>> {
        let (Some(subsets), Scoring::Fixed(fixed)) = (&self.subsets, &self.scoring) else {
            return Ok([None; LANES]);
        };
        let batch = fixed.sorted(self.level, arrangements, &mut scratch.sorted);
        let verdict = |bounds: Option<(f64, f64)>| {
            let bracket = bounds.map(|(low, high)| Bracket::UNKNOWN.within(low, high))?;
            Some(Verdict { exceeding: self.bar.outcome(bracket, self.needs_values)?, ess: None })
        };
        Ok(subsets.bounds(self.level, batch, mask_of(|lane| is_open[lane]), control)?.map(verdict))
    }

    /// Returns the verdicts on the permutations that `is_open` marks as undecided, from the vector
    /// kernels or else the exact search. Those among the first `measured` also get their ESS. The
    /// batch is fitted first if `coefficients` is empty.
    pub fn settle(
        &self,
        (arrangements, coefficients): (&Arrangements, &mut Vec<Aligned>),
        (is_open, measured): (Lanes<bool>, usize),
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Verdict>> {
        let mut verdicts = [Verdict::default(); LANES];
        if !is_open.contains(&true) {
            return Ok(verdicts);
        }
        if coefficients.is_empty() {
            *coefficients = self.fit(arrangements, control)?;
        }
        let fitted = (arrangements, &coefficients[..]);
        let windows = self.windows.as_ref().filter(|_| self.windows_take_cases);
        let needs_values = self.needs_values;
        let windowed = windows.map(|windows| Windowed { windows, is_open, needs_values });
        let mut brackets = self.brackets(fitted, windowed, scratch, control)?;
        // The mean ESS under chance is that of the search without requirements.
        let unrequired = match self.bar.has_requirements && windowed.is_some() && measured > 0 {
            true => self.brackets(fitted, None, scratch, control)?,
            false => brackets,
        };
        if self.bar.has_requirements && windowed.is_none() {
            brackets = brackets.map(|bracket| Bracket::below(bracket.high));
        }
        for lane in (0..LANES).filter(|&lane| is_open[lane]) {
            let measures = lane < measured;
            let ess = unrequired[lane]
                .estimate
                .filter(|_| measures && self.gives_ess)
                .map(|value| ess(value, self.search.classes));
            verdicts[lane] = match self.bar.outcome(brackets[lane], needs_values) {
                Some(exceeding) if measures == ess.is_some() => Verdict { exceeding, ess },
                _ => {
                    let table = self.table(arrangements, scratch, lane, control)?;
                    Verdict::of(self.search, &table, self.bar, measures, control)?
                }
            };
        }
        Ok(verdicts)
    }
}
