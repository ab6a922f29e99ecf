//! A thread on which large files are read and copied, so that draining does not wait for that.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs one after another.
#[derive(Default)]
pub struct Worker(Option<(Sender<Job>, JoinHandle<()>)>);

impl Worker {
    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) {
        let (jobs, _) = self.0.get_or_insert_with(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            (jobs, thread::spawn(move || queue.into_iter().for_each(|job| job())))
        });
        jobs.send(Box::new(job)).ok();
    }

    /// Waits for every job so far.
    pub fn finish(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            thread.join().ok();
        }
    }
}
