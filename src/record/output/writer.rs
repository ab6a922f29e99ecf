//! Compresses and writes on a thread of its own, so that draining never waits for the disk.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::file::Output;
use crate::format::chunk::{self, Chunk, Kind, Packer};

/// With this much waiting for the disk, the recording is given up rather than the machine's memory.
const MAX_BACKLOG_BYTES: u64 = 512 << 20;

enum Job {
    /// A header begins a new file.
    Write(Chunk),
    Notify(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
struct Progress {
    backlog: AtomicU64,
    /// Until these have been served, the count below is that of an earlier file.
    restarts: AtomicU64,
    /// Not counting the live blocks that a rotated file begins with.
    file_bytes: AtomicU64,
    errno: AtomicI32,
}

/// The recorder's end of the writing thread.
#[derive(Default)]
pub struct Writer {
    path: Option<PathBuf>,
    progress: Arc<Progress>,
    /// Between `start` and `finish`; at other times nothing is written.
    thread: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(&mut self, output: Output) {
        let ((jobs, queue), progress) = (mpsc::channel(), self.progress.clone());
        self.path = output.path().map(Path::to_owned);
        self.thread = Some((jobs, thread::spawn(move || serve(output, &queue, &progress))));
    }

    /// The file's path, or `None` for a device or a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn send(&self, job: Job) {
        self.thread.as_ref().map(|(jobs, _)| jobs.send(job));
    }

    pub fn write(&self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            if self.progress.backlog.fetch_add(chunk.raw.len() as u64, Relaxed) > MAX_BACKLOG_BYTES {
                self.progress.errno.store(libc::ENOBUFS, Relaxed);
            }
            self.send(Job::Write(chunk));
        }
    }

    /// Calls `done` once everything so far has been written.
    pub fn then(&self, done: impl FnOnce() + Send + 'static) {
        self.send(Job::Notify(Box::new(done)));
    }

    /// Counts the file's length from here, once everything so far has been written.
    pub fn restart_count(&self) {
        let progress = self.progress.clone();
        progress.restarts.fetch_add(1, Relaxed);
        self.then(move || {
            progress.file_bytes.store(0, Relaxed);
            progress.restarts.fetch_sub(1, Relaxed);
        });
    }

    pub fn file_bytes(&self) -> u64 {
        if self.progress.restarts.load(Relaxed) == 0 { self.progress.file_bytes.load(Relaxed) } else { 0 }
    }

    pub fn has_failed(&self) -> bool {
        self.progress.errno.load(Relaxed) != 0
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            thread.join().map_err(|_| io::Error::other("the writer failed"))?;
        }
        match self.progress.errno.load(Relaxed) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn serve(mut output: Output, queue: &mpsc::Receiver<Job>, progress: &Progress) {
    let (mut packer, mut begun) = (Packer::new(), false);
    for job in queue {
        let chunk = match job {
            Job::Notify(done) => {
                done();
                continue;
            }
            Job::Write(chunk) => chunk,
        };
        let mut write = || {
            let stored = packer.as_mut().map_err(|error| error.kind())?.pack(&chunk)?;
            progress.file_bytes.fetch_add(stored.len() as u64, Relaxed);
            let start =
                |mut file: &std::fs::File| file.write_all(&[chunk::preamble(), stored.clone()].concat());
            match chunk.kind {
                Kind::Header if std::mem::replace(&mut begun, true) => output.rotate(start),
                Kind::Header => start(output.file()),
                _ => output.file().write_all(&stored),
            }
        };
        if progress.errno.load(Relaxed) == 0
            && let Err(error) = write()
        {
            progress.errno.store(error.raw_os_error().unwrap_or(libc::EIO), Relaxed);
        }
        progress.backlog.fetch_sub(chunk.raw.len() as u64, Relaxed);
    }
    if let errno @ 1.. = progress.errno.load(Relaxed) {
        output.file().write_all_at(&errno.to_le_bytes(), chunk::FAULT_OFFSET).ok();
    }
}
