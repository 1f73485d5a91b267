//! A batch of sixteen permutations, one in each lane of a SIMD vector, and the helpers with which
//! the kernels load its classes and weights.

use fearless_simd::{Level, SimdFloatElement, dispatch, prelude::*};

use super::{COMPARED_CLASSES, Gate, LANES, Lanes, with_state};

/// The number of rows that are summed in the kernel's precision before the sum is carried on in
/// double.
pub const SUMMED_ROWS: usize = 32;

/// A floating-point type in which the kernels can compute: `f32` or `f64`.
pub trait Real: SimdFloatElement {
    /// The least positive number of this type that has no bits left for a fraction.
    const WHOLE: Self;
    fn of(value: f64) -> Self;
    /// Returns the float whose bit pattern is this integer, so that class labels can travel in
    /// float vectors.
    fn of_bits(bits: u32) -> Self;
    fn low_bits(self) -> u32;
    fn wide(self) -> f64;
}

macro_rules! real {
    ($($kind:ty),*) => {$(
        impl Real for $kind {
            const WHOLE: Self = 1.0 / Self::EPSILON;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn of_bits(bits: u32) -> Self {
                Self::from_bits(bits.into())
            }

            #[inline(always)]
            fn low_bits(self) -> u32 {
                self.to_bits() as u32
            }

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }
        }
    )*};
}
real!(f32, f64);

/// Returns the bits of a float vector as a vector of integers. The library's `to_bits` and
/// `from_bits` are not marked for inlining, and a build that leaves them as calls runs the kernels
/// twenty times slower.
#[inline(always)]
pub fn bits<S: Simd, V: SimdFloat<S>>(vector: V) -> V::Bits {
    vector.bitcast()
}

/// Returns `value` in the lanes where `label` equals `mark`, and `other` elsewhere. Comparing bits
/// and not numbers lets the compiler use one mask.
#[inline(always)]
pub fn where_equal<S: Simd, V: SimdFloat<S>>(label: V, mark: V, value: V, other: V) -> V {
    bits(label).simd_eq(bits(mark)).select(value, other)
}

/// The weights of the cases in a batch of sixteen permutations.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Equal,
    /// Each case has one weight, which is the same in all sixteen permutations.
    Shared(&'a [f64]),
    /// Each case has a weight for each permutation: the sixteen `values` from its entry in `starts`
    /// on.
    ByLane {
        values: &'a [f64],
        starts: &'a [u32],
    },
}

impl Weights<'_> {
    pub fn are_equal(&self) -> bool {
        matches!(self, Self::Equal)
    }

    #[inline(always)]
    pub fn of(&self, case: usize, lane: usize) -> f64 {
        match *self {
            Self::Equal => 1.0,
            Self::Shared(weights) => weights[case],
            Self::ByLane { values, starts } => values[starts[case] as usize + lane],
        }
    }

    #[inline(always)]
    pub fn of_case(&self, case: usize) -> Lanes<f64> {
        match *self {
            Self::Equal => [1.0; LANES],
            Self::Shared(weights) => [weights[case]; LANES],
            Self::ByLane { values, starts } => {
                *values[starts[case] as usize..].first_chunk().expect("a start leaves room")
            }
        }
    }
}

/// The class and weight of every case in sixteen permutations, one permutation to a lane.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub labels: &'a [Lanes<u16>],
    pub weights: Weights<'a>,
    /// The total weight that each class must have. In every permutation, the weights of a class are
    /// scaled to add up to its total. It is empty if no scaling is needed.
    pub totals: &'a [f64],
    /// For each case, a bit mask of the permutations in which a cut may follow it. It is empty
    /// unless the cases are in order of score. The last mask has every bit set.
    pub gates: &'a [Gate],
}

impl Batch<'_> {
    /// Returns, for each class and permutation, the factor that scales the class's weights to its
    /// entry in `totals`. The result is empty if the weights need no scaling.
    pub fn factors<R: Real>(self, level: Level) -> Vec<Lanes<f64>> {
        let mut sums = vec![[0.0; LANES]; self.totals.len()];
        if sums.len() > COMPARED_CLASSES {
            for (case, labels) in self.labels.iter().enumerate() {
                for (lane, weight) in self.weights.of_case(case).into_iter().enumerate() {
                    sums[usize::from(labels[lane])][lane] += weight;
                }
            }
        } else if !sums.is_empty() {
            dispatch!(level, simd => for offset in (0..LANES).step_by(width::<_, R>(simd)) {
                let part = Part { simd, batch: self, offset, weight_scale: 1.0 };
                add_classes::<_, R>(part, &mut sums);
            });
        }
        for (sums, total) in sums.iter_mut().zip(self.totals) {
            *sums = sums.map(|sum| if sum > 0.0 { total / sum } else { 0.0 });
        }
        sums
    }
}

#[inline(always)]
fn add_classes<S: Simd, R: Real>(part: Part<S>, totals: &mut [Lanes<f64>]) {
    let zero: R::Native<S> = part.splat(0.0);
    let mut weights = [part.splat(1.0); 2 * SUMMED_ROWS];
    // Rows alternate between two sums, since each addition has to wait for the one before.
    with_state!(part.simd, sums = [[zero; 2]; totals.len()], {
        for (first, labels) in
            (0..).step_by(weights.len()).zip(part.batch.labels.chunks(weights.len()))
        {
            part.weights(first, &mut weights[..labels.len()]);
            for (labels, &weight) in labels.iter().zip(&weights) {
                let label = part.label(labels);
                for (class, sums) in (0..).zip(sums.iter_mut()) {
                    *sums = [sums[1], sums[0] - where_equal(label, part.mark(class), weight, zero)];
                }
            }
            for (sums, total) in sums.iter_mut().zip(&mut *totals) {
                part.add_to(total, -(sums[0] + sums[1]));
                *sums = [zero; 2];
            }
        }
    })
}

/// Returns the number of lanes in one native vector of precision `R`.
#[inline(always)]
pub fn width<S: Simd, R: Real>(_: S) -> usize {
    R::Native::<S>::LEN
}

/// The permutations of a batch that fit in one native vector, from number `offset` on. Its methods
/// load their classes and weights into vectors.
#[derive(Clone, Copy)]
pub struct Part<'a, S> {
    pub simd: S,
    pub batch: Batch<'a>,
    pub offset: usize,
    pub weight_scale: f64,
}

impl<S: Simd> Part<'_, S> {
    #[inline(always)]
    pub fn splat<V: SimdFloat<S, Element: Real>>(&self, value: f64) -> V {
        V::splat(self.simd, Real::of(value))
    }

    #[inline(always)]
    pub fn read<V: SimdFloat<S, Element: Real>>(&self, lanes: &[f64], scale: f64) -> V {
        let lanes = &lanes[self.offset..][..V::LEN];
        V::from_fn(
            self.simd,
            #[inline(always)]
            |lane| Real::of(lanes[lane] * scale),
        )
    }

    #[inline(always)]
    pub fn add_to<V: SimdFloat<S, Element: Real>>(&self, lanes: &mut Lanes<f64>, vector: V) {
        for (sum, value) in lanes[self.offset..][..V::LEN].iter_mut().zip(vector.as_slice()) {
            *sum += value.wide();
        }
    }

    #[inline(always)]
    pub fn mark<V: SimdFloat<S, Element: Real>>(&self, label: u16) -> V {
        V::splat(self.simd, Real::of_bits(label.into()))
    }

    #[inline(always)]
    pub fn label<V: SimdFloat<S, Element: Real>>(&self, labels: &Lanes<u16>) -> V {
        let labels = &labels[self.offset..][..V::LEN];
        V::from_fn(
            self.simd,
            #[inline(always)]
            |lane| Real::of_bits(labels[lane].into()),
        )
    }

    /// Returns one case's weight in each lane, before any scaling by class.
    #[inline(always)]
    pub fn weight<V: SimdFloat<S, Element: Real>>(&self, case: usize) -> V {
        let mut out = [self.splat(1.0)];
        self.weights(case, &mut out);
        out[0]
    }

    /// Writes to `out` the weights of the cases from `first` on. It leaves `out` alone if all
    /// weights are equal.
    #[inline(always)]
    pub fn weights<V: SimdFloat<S, Element: Real>>(&self, first: usize, out: &mut [V]) {
        let cases = first..first + out.len();
        let scale = self.weight_scale;
        match self.batch.weights {
            Weights::Equal => {}
            Weights::Shared(weights) => {
                for (out, weight) in out.iter_mut().zip(&weights[cases]) {
                    *out = self.splat(weight * scale);
                }
            }
            Weights::ByLane { values, starts } => {
                for (out, &start) in out.iter_mut().zip(&starts[cases]) {
                    *out = self.read(&values[start as usize..start as usize + LANES], scale);
                }
            }
        }
    }

    /// Returns a vector that holds, in each lane, the value from `entries[class]`, where `class` is
    /// that lane's label.
    #[inline(always)]
    pub fn of_class<V: SimdFloat<S, Element: Real>>(
        &self,
        labels: &Lanes<u16>,
        entries: &[V],
    ) -> V {
        if entries.len() > COMPARED_CLASSES {
            let labels = &labels[self.offset..][..V::LEN];
            return V::from_fn(
                self.simd,
                #[inline(always)]
                |lane| entries[usize::from(labels[lane])][lane],
            );
        }
        let label: V = self.label(labels);
        let mut chosen: V = entries[0];
        for (class, &entry) in (1..).zip(&entries[1..]) {
            chosen = where_equal(label, self.mark(class), entry, chosen);
        }
        chosen
    }

    /// Loads this part's lanes of each of the `entries` into a vector, multiplied by `scale`.
    #[inline(always)]
    pub fn vectors<V: SimdFloat<S, Element: Real>>(
        &self,
        entries: &[Lanes<f64>],
        scale: f64,
    ) -> Vec<V> {
        let mut vectors = Vec::with_capacity(entries.len());
        for lanes in entries {
            vectors.push(self.read(lanes, scale));
        }
        vectors
    }

    #[inline(always)]
    pub fn open<V: SimdFloat<S>>(&self, gate: Gate) -> V::Mask {
        V::Mask::from_bitmask(self.simd, u64::from(gate) >> self.offset)
    }

    /// Returns a term to add to the gain of a cut: zero in the lanes whose bit is set in `gate`,
    /// which may cut, and minus infinity in the others.
    #[inline(always)]
    pub fn barrier<V: SimdFloat<S, Element: Real>>(&self, gate: Gate) -> V {
        self.open::<V>(gate).select(self.splat(0.0), self.splat(f64::NEG_INFINITY))
    }
}

/// A numeric value for each class, such as its level of the outcome, in a form that vector code can
/// look up quickly by class label.
#[derive(Debug, Clone)]
pub struct Values {
    pub all: Vec<f64>,
    /// The distance between neighbouring values, if they are evenly spaced. That spares a lookup in
    /// each lane.
    step: Option<f64>,
}

impl Values {
    pub fn new(all: Vec<f64>) -> Self {
        let step = (all[all.len() - 1] - all[0]) / (all.len() - 1).max(1) as f64;
        let largest = all[0].abs().max(all[all.len() - 1].abs());
        let is_on_line = |(&value, class): (&f64, u16)| {
            (value - all[0] - step * f64::from(class)).abs() <= 4e-16 * largest
        };
        Self { step: all.iter().zip(0..).all(is_on_line).then_some(step), all }
    }

    #[inline(always)]
    pub fn of<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        part: &Part<S>,
        labels: &Lanes<u16>,
    ) -> V {
        let mut out = [part.splat(0.0)];
        self.times(part, std::array::from_ref(labels), &[part.splat(1.0)], &mut out);
        out[0]
    }

    /// Writes to `out`, for each case and lane, the value of the case's class times its weight.
    #[inline(always)]
    pub fn times<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        part: &Part<S>,
        labels: &[Lanes<u16>],
        weights: &[V],
        out: &mut [V],
    ) {
        let cases = out.iter_mut().zip(labels).zip(weights);
        let Some(step) = self.step else {
            for ((out, labels), &weight) in cases {
                let labels = &labels[part.offset..][..V::LEN];
                *out = weight
                    * V::from_fn(
                        part.simd,
                        #[inline(always)]
                        |lane| Real::of(self.all[usize::from(labels[lane])]),
                    );
            }
            return;
        };
        let lowest: V = part.splat(self.all[0]);
        let step: V = part.splat(step);
        let whole = V::splat(part.simd, Real::WHOLE);
        for ((out, labels), &weight) in cases {
            // A label's bits in the fraction of `WHOLE` add its value to that number.
            let class = (bits(part.label::<V>(labels)) | bits(whole)).bitcast::<V>() - whole;
            *out = weight * class.mul_add_precise(step, lowest);
        }
    }
}
