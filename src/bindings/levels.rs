//! Replaces each value in a column of whole numbers by its position among the sorted distinct
//! values, without sorting the column or making wide temporary arrays.

use numpy::{Element, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::runner::Runner;

const CHUNK: usize = 1 << 16;
/// Values are held as 16-bit offsets from a base this far below the first value.
const HALF_RANGE: i64 = 1 << 15;

trait Whole: Element + Copy + Sync {
    /// Returns the value as an integer, and whether that conversion is exact.
    fn whole(self) -> (i64, bool);
}

macro_rules! whole {
    ($($integer:ty),*; $($float:ty),*) => {
        $(impl Whole for $integer {
            fn whole(self) -> (i64, bool) {
                (self as i64, i64::try_from(self).is_ok())
            }
        })*
        $(impl Whole for $float {
            fn whole(self) -> (i64, bool) {
                // Adding 1.5 × 2^52 leaves a small integer in the low bits; unlike a cast, it vectorises.
                const SHIFT: f64 = (3_u64 << 51) as f64;
                let shifted = f64::from(self) + SHIFT;
                let integer = shifted.to_bits() as i32;
                (i64::from(integer), f64::from(integer) == f64::from(self))
            }
        })*
    };
}
whole!(i8, i16, i32, i64, u8, u16, u32, u64; f32, f64);

/// A flag for each 16-bit offset that says whether it occurs. The flags are bytes and not bits,
/// since setting one then does not wait on the last.
type Seen = Box<[bool; 1 << 16]>;

fn nothing_seen() -> Seen {
    Box::new([false; 1 << 16])
}

/// Returns the sorted distinct values, and writes to `codes` each value's position among them. It
/// returns `None` if there are no values, or if one is not a whole number within `HALF_RANGE` of
/// the first.
fn code<T: Whole>(values: &[T], codes: &mut [u16]) -> Option<Vec<i64>> {
    let base = values.first()?.whole().0.checked_sub(HALF_RANGE)?;
    base.checked_add(2 * HALF_RANGE)?;
    let seen = (values.par_chunks(CHUNK).zip(codes.par_chunks_mut(CHUNK)))
        .try_fold(nothing_seen, |mut seen, (values, codes)| {
            let mut misfit = 0;
            for (value, code) in values.iter().zip(codes.iter_mut()) {
                let (integer, exact) = value.whole();
                let offset = integer.wrapping_sub(base) as u64;
                misfit |= (offset >> 16) | u64::from(!exact);
                *code = offset as u16;
            }
            codes.iter().for_each(|&offset| seen[usize::from(offset)] = true);
            (misfit == 0).then_some(seen)
        })
        .try_reduce_with(|mut seen, other| {
            seen.iter_mut().zip(other.iter()).for_each(|(is_seen, other)| *is_seen |= other);
            Some(seen)
        })??;
    let offsets: Vec<u16> = (0..=u16::MAX).filter(|&offset| seen[usize::from(offset)]).collect();
    let lowest = offsets[0];
    if usize::from(offsets[offsets.len() - 1] - lowest) < offsets.len() {
        codes
            .par_chunks_mut(CHUNK)
            .for_each(|codes| codes.iter_mut().for_each(|code| *code -= lowest));
    } else {
        let mut rank = vec![0; 1 << 16];
        for (place, &offset) in offsets.iter().enumerate() {
            rank[usize::from(offset)] = place as u16;
        }
        codes.par_chunks_mut(CHUNK).for_each(|codes| {
            codes.iter_mut().for_each(|code| *code = rank[usize::from(*code)]);
        });
    }
    Some(offsets.iter().map(|&offset| base + i64::from(offset)).collect())
}

type Coded<'py> = Option<(Vec<i64>, Bound<'py, PyArray1<u16>>)>;

fn coded<'py, T: Whole>(runner: &Runner, array: &PyReadonlyArray1<'py, T>) -> PyResult<Coded<'py>> {
    let values = array.as_slice()?;
    let result = PyArray1::zeros(array.py(), values.len(), false);
    let mut borrowed = result.readwrite();
    let codes = borrowed.as_slice_mut()?;
    let distinct = runner.run(array.py(), |_| Ok(code(values, codes)))?;
    drop(borrowed);
    Ok(distinct.map(|distinct| (distinct, result)))
}

/// Returns the sorted distinct values of a NumPy array, and each row's position among them. It
/// returns `None` unless the array holds whole numbers within about 32,768 of the first, and the
/// caller must then code it another way.
#[pyfunction]
pub fn code_whole_numbers<'py>(
    runner: &Runner,
    values: &Bound<'py, PyAny>,
) -> PyResult<Coded<'py>> {
    macro_rules! try_types {
        ($($kind:ty),*) => {
            $(if let Ok(array) = values.extract::<PyReadonlyArray1<$kind>>() {
                return coded(runner, &array);
            })*
        };
    }
    try_types!(i64, f64, i32, u8, i8, i16, u16, u32, u64, f32);
    Ok(None)
}
