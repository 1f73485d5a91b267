//! The state that a running job shares with its caller. The job reports its progress, and the
//! caller can ask the job to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Control {
    stopped: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Control {
    /// Returns `Error::Interrupted` if the caller has asked the job to stop. Loops call this at
    /// least every few tenths of a second.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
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
