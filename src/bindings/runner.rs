//! Runs a job on a thread pool without the GIL, while the caller's thread reports and hears Ctrl-C.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::control::Control;
use crate::error::Result;
use crate::work::{self, Meter};

const POLL: Duration = Duration::from_millis(100);

type BoxedJob<'a> = Box<dyn FnOnce(&Control) -> Result<()> + Send + 'a>;

thread_local! {
    /// This Python thread's idle thread pools. Each Python thread keeps its own, so that no job
    /// waits behind another caller's. A pool leaves this list while it works, since a signal
    /// handler may start a second job.
    static IDLE: RefCell<Vec<WorkerPool>> = const { RefCell::new(Vec::new()) };
}

struct WorkerPool {
    process: u32,
    threads: usize,
    /// The rayon pool, which is present until this value is dropped.
    workers: Option<ThreadPool>,
}

impl WorkerPool {
    /// Takes an idle pool with this number of threads out of `IDLE`, or builds one if there is
    /// none.
    fn take(threads: usize) -> PyResult<Self> {
        let process = std::process::id();
        let fits = |pool: &Self| (pool.process, pool.threads) == (process, threads);
        let idle =
            IDLE.with_borrow_mut(|idle| idle.iter().position(fits).map(|at| idle.remove(at)));
        if let Some(pool) = idle {
            return Ok(pool);
        }
        let built = ThreadPoolBuilder::new().num_threads(threads).build();
        let workers = built.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let meter = Meter::new(workers.current_num_threads());
        workers.broadcast(|thread| meter.attach(thread.index()));
        Ok(Self { process, threads, workers: Some(workers) })
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        // A forked child inherits pools without their threads. Ending such a pool could wait
        // forever for a lock that one of those threads held.
        if self.process != std::process::id() {
            std::mem::forget(self.workers.take());
        }
    }
}

/// Runs long jobs for Python without the GIL. It holds the number of threads to use, and the
/// function to which progress is reported.
#[pyclass(frozen, module = "unioda._core")]
pub struct Runner {
    /// The number of threads, where zero means one for every core.
    #[pyo3(get)]
    threads: usize,
    /// A Python function that is called, while a job runs, with the numbers of steps done and
    /// planned. `None` reports nothing.
    #[pyo3(get)]
    report: Option<Py<PyAny>>,
    work: AtomicU64,
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (threads=0, report=None))]
    fn new(threads: usize, report: Option<Py<PyAny>>) -> Self {
        Self { threads, report, work: AtomicU64::new(0) }
    }

    /// The work of all this runner's jobs so far, in rough nanoseconds on one core. It is counted,
    /// and so is the same on any machine and with any number of threads.
    #[getter]
    fn work(&self) -> u64 {
        self.work.load(Relaxed)
    }
}

impl Runner {
    pub fn run<T: Send>(
        &self,
        py: Python,
        job: impl FnOnce(&Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let mut output = None;
        self.watch(py, Box::new(|control| job(control).map(|value| output = Some(value))))?;
        Ok(output.expect("a job that succeeded has left its output"))
    }

    /// Runs the job on a pool while this thread polls. The job is boxed so that the channel and the
    /// scope are compiled once, and not again for each binding.
    fn watch(&self, py: Python, job: BoxedJob) -> PyResult<()> {
        let pool = WorkerPool::take(self.threads)?;
        let workers = pool.workers.as_ref().expect("a live pool has workers");
        let control = &Control::default();
        let finished = py.detach(|| {
            let (sender, receiver) = mpsc::channel();
            workers.in_place_scope(|scope| {
                scope.spawn(move |_| {
                    let before = work::done();
                    let result = job(control);
                    self.work.fetch_add(work::done() - before, Relaxed);
                    drop(sender.send(result));
                });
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
        IDLE.with_borrow_mut(|idle| idle.push(pool));
        finished.and_then(|()| py.check_signals())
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
