//! The state that a running job shares with its caller. The job reports its progress, and the
//! caller can ask the job to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::work;

#[derive(Debug, Default)]
pub struct Control {
    stopped: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
    /// The value of `work::done` at which a pilot is broken off, or 0 outside a pilot.
    work_limit: AtomicU64,
}

impl Control {
    /// Returns `Error::Interrupted` if the caller has asked the job to stop. Loops call this at
    /// least every few tenths of a second.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let limit = self.work_limit.load(Relaxed);
        let stops = self.stopped.load(Relaxed) || (limit > 0 && work::done() >= limit);
        if stops { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Runs a pilot `job` and returns its work in nanoseconds, or `allowance` if it needs more and
    /// so is broken off. Nothing else may run in the thread pool meanwhile.
    pub fn work_of(&self, allowance: u64, job: impl FnOnce() -> Result<()>) -> Result<u64> {
        let before = work::done();
        self.work_limit.store(before + allowance, Relaxed);
        let outcome = job();
        self.work_limit.store(0, Relaxed);
        match work::done() - before {
            spent if spent < allowance => outcome.map(|()| spent),
            _ => self.check().map(|()| allowance),
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Adds `steps` to the planned total against which progress is shown. Only the outermost loop
    /// of a job counts steps.
    pub fn plan(&self, steps: u64) {
        self.total.fetch_add(steps, Relaxed);
    }

    /// Records that `steps` more steps are finished, and returns `Error::Interrupted` if the caller
    /// has asked the job to stop.
    pub fn advance(&self, steps: u64) -> Result<()> {
        self.done.fetch_add(steps, Relaxed);
        self.check()
    }

    /// Returns the number of steps that are finished and the number that are planned.
    pub fn progress(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }
}
