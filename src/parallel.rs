//! Runs a list of jobs on the current thread pool.
//!
//! rayon compiles its whole scheduler again for each closure that it is given, which was a quarter
//! of this crate's code. These calls share one copy of it. Each job costs a lock and an indirect
//! call, so they suit folds, resamples and parts of a table. A loop over single rows uses rayon.

use std::sync::Mutex;

use rayon::prelude::*;

use crate::error::Result;

/// Parallel maps over the items of an ordinary iterator.
pub trait Jobs: Iterator<Item: Send> + Sized {
    /// Applies `job` to every item in parallel, and returns the results in the items' order.
    fn par_map<T: Send>(self, job: impl Fn(Self::Item) -> T + Sync) -> Vec<T> {
        run(self.collect(), &job, |_| true).into_iter().flatten().collect()
    }

    /// Applies `job` to the items in parallel, and returns the results in the items' order. Once a
    /// job has failed no more are started, and an error is returned.
    fn try_par_map<T: Send>(self, job: impl Fn(Self::Item) -> Result<T> + Sync) -> Result<Vec<T>> {
        run(self.collect(), &job, Result::is_ok).into_iter().flatten().collect()
    }
}

impl<I: Iterator<Item: Send>> Jobs for I {}

/// Returns the result of `job` for each item, or `None` for an item that was not started because
/// an earlier result failed `succeeded`.
fn run<I: Send, T: Send>(
    items: Vec<I>,
    job: &(dyn Fn(I) -> T + Sync),
    succeeded: fn(&T) -> bool,
) -> Vec<Option<T>> {
    const UNSHARED: &str = "only one job uses a slot";
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    while_true(slots.len(), &|index| {
        let (item, result) = &mut *slots[index].lock().expect(UNSHARED);
        succeeded(result.insert(job(item.take().expect(UNSHARED))))
    });
    slots.into_iter().map(|slot| slot.into_inner().expect(UNSHARED).1).collect()
}

/// Calls `job` in parallel with each index below `count`, until a call returns false.
fn while_true(count: usize, job: &(dyn Fn(usize) -> bool + Sync)) {
    (0..count).into_par_iter().all(job);
}
