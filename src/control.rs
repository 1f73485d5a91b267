//! What a running job shares with its caller: progress one way, the wish to stop the other.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Control {
    stopped: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Control {
    /// Loops call this at least every few tenths of a second.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Announces more steps of work. Only the outermost loop of a job counts steps.
    pub fn plan(&self, steps: u64) {
        self.total.fetch_add(steps, Relaxed);
    }

    /// Counts finished steps, then checks whether to go on.
    pub fn advance(&self, steps: u64) -> Result<()> {
        self.done.fetch_add(steps, Relaxed);
        self.check()
    }

    /// Steps done and steps planned.
    pub fn progress(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }
}
