//! Runs a job on a thread pool without the GIL, while the caller's thread reports and hears Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::control::Control;
use crate::error::Result;

const POLL: Duration = Duration::from_millis(100);

/// Pools by process and size. A forked child inherits its parent's pools without their threads.
static POOLS: Mutex<Vec<(u32, usize, Arc<ThreadPool>)>> = Mutex::new(Vec::new());

/// The caller holds the GIL, so no Python thread can fork while the lock is taken.
fn pool(_gil: Python, threads: usize) -> PyResult<Arc<ThreadPool>> {
    let process = std::process::id();
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((.., pool)) = pools.iter().find(|pool| (pool.0, pool.1) == (process, threads)) {
        return Ok(Arc::clone(pool));
    }
    let built = ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = Arc::new(built.map_err(|error| PyRuntimeError::new_err(error.to_string()))?);
    pools.push((process, threads, Arc::clone(&pool)));
    Ok(pool)
}

#[pyclass(frozen, get_all, module = "unioda._core")]
pub struct Runner {
    /// Zero means every core.
    threads: usize,
    /// Called with the steps done and planned.
    report: Option<Py<PyAny>>,
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (threads=0, report=None))]
    fn new(threads: usize, report: Option<Py<PyAny>>) -> Self {
        Self { threads, report }
    }
}

impl Runner {
    pub fn run<T: Send>(
        &self,
        py: Python,
        job: impl FnOnce(&Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let pool = pool(py, self.threads)?;
        let control = &Control::default();
        let finished = py.detach(|| {
            let (sender, receiver) = mpsc::channel();
            pool.in_place_scope(|scope| {
                scope.spawn(move |_| drop(sender.send(job(control))));
                loop {
                    match receiver.recv_timeout(POLL) {
                        Ok(result) => return result.map_err(PyErr::from),
                        // The job panicked, and the scope carries that panic on.
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(PyRuntimeError::new_err("the job ended early"));
                        }
                        Err(RecvTimeoutError::Timeout) => {
                            self.poll(control).inspect_err(|_| control.stop())?;
                        }
                    }
                }
            })
        });
        finished.and_then(|result| py.check_signals().map(|()| result))
    }

    fn poll(&self, control: &Control) -> PyResult<()> {
        Python::attach(|py| {
            py.check_signals()?;
            if let Some(report) = &self.report {
                report.call1(py, control.progress())?;
            }
            Ok(())
        })
    }
}
