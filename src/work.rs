//! Counts the work that a job does. Default resampling is planned from the count for a pilot, and
//! never from a clock, so that a seed gives the same answer on every machine.
//!
//! A loop reports how many operations of which kind it ran, and this file alone says what each kind
//! is worth. The shared steps (linear algebra, order statistics, sorting, the search) report for
//! themselves, so a learner has only to report any long loops of its own. What a loop reports must
//! not depend on the number of threads or on the vector width.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

// What each kind of operation is worth, in rough nanoseconds on one core.
const VECTOR: f64 = 0.2;
const SCALAR: f64 = 2.0;
const TRANSCENDENTAL: f64 = 12.0;
const ENTERING_A_LOOP: f64 = 10.0;

/// One thread's count, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

/// The work that each thread of one pool has done. A pool runs one job at a time, so the rise in
/// the total is that job's work.
#[derive(Clone)]
pub struct Meter(Arc<[Counter]>);

thread_local! {
    /// The meter of this thread's pool, and the thread's position in it.
    static ATTACHED: RefCell<Option<(Meter, usize)>> = const { RefCell::new(None) };
}

impl Meter {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Counter::default()).collect())
    }

    /// Makes the calling thread count its work here. A thread without a meter counts nothing.
    pub fn attach(&self, thread: usize) {
        ATTACHED.set(Some((self.clone(), thread)));
    }

    fn total(&self) -> u64 {
        self.0.iter().map(|counter| counter.0.load(Relaxed)).sum()
    }
}

/// Returns the work, in rough nanoseconds, that the calling thread's pool has done so far.
pub fn done() -> u64 {
    ATTACHED.with_borrow(|attached| attached.as_ref().map_or(0, |(meter, _)| meter.total()))
}

/// Counts work that has a price already, such as that by which a vector kernel was chosen.
pub fn priced(nanoseconds: f64) {
    ATTACHED.with_borrow(|attached| {
        if let Some((meter, thread)) = attached {
            // Whole numbers add up alike in any order. No other thread writes to this counter.
            let counter = &meter.0[*thread].0;
            counter.store(counter.load(Relaxed) + nanoseconds as i64 as u64, Relaxed);
        }
    });
}

/// Counts a loop of so many multiplications, each with any addition, that fill vector registers.
#[inline]
pub fn vector(operations: usize) {
    priced(ENTERING_A_LOOP + VECTOR * operations as f64);
}

/// Counts a loop of so many steps that go one at a time, such as comparisons and look-ups.
#[inline]
pub fn scalar(steps: usize) {
    priced(ENTERING_A_LOOP + SCALAR * steps as f64);
}

/// Counts a loop of so many logarithms or exponentials.
#[inline]
pub fn transcendental(calls: usize) {
    priced(ENTERING_A_LOOP + TRANSCENDENTAL * calls as f64);
}

/// Counts a sort of so many items.
#[inline]
pub fn sort(items: usize) {
    scalar(items * items.max(1).ilog2() as usize);
}

/// Runs a `job` whose length depends on timing, and counts none of it. The job must stay on the
/// calling thread, and the caller counts a fixed amount in its place.
pub fn uncounted<T>(job: impl FnOnce() -> T) -> T {
    let attached = ATTACHED.take();
    let result = job();
    ATTACHED.set(attached);
    result
}
