//! A thread on which large files are read and copied, so that draining never waits for them.

use std::sync::mpsc::{self, Sender};

use anyhow::Result;

use crate::record::limits::start_thread;

type KeepJob = Box<dyn FnOnce() + Send>;

/// Runs jobs one after another.
pub struct Worker(Sender<KeepJob>);

impl Worker {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<KeepJob>();
        start_thread("modules", move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self(jobs))
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).ok();
    }

    /// Waits for every job so far.
    pub fn catch_up(&self) {
        // `recv` returns when the sender is dropped, which happens after all the earlier jobs.
        let (done, reached) = mpsc::channel::<()>();
        self.run(move || drop(done));
        reached.recv().ok();
    }
}
