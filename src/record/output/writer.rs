//! Compresses and writes on a thread of its own, so that draining never waits for the disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::file::{Output, write_error};
use crate::format::chunk::{self, Chunk, Kind, Packer};
use crate::record::limits::start_thread;
use crate::units::format_bytes;

/// When this much is waiting for the disk, the recording is given up, so that it cannot fill the machine's memory.
const MAX_BACKLOG_BYTES: u64 = 512 << 20;
/// The errno that is stored when the backlog has grown too large.
const BACKLOG_TOO_LARGE: i32 = libc::ENOBUFS;

enum WriteJob {
    Begin(Output),
    /// Write a chunk. Each header chunk but the first rotates the file.
    Write(Chunk),
    Notify(Box<dyn FnOnce() + Send>),
}

/// What the writing thread and the recorder's loop both see.
#[derive(Default)]
struct WriteProgress {
    /// The bytes that have yet to be written, before compression.
    backlog: AtomicU64,
    /// How many calls of `restart_count` the thread has yet to reach. Until then, `file_bytes` is out of date.
    pending_restarts: AtomicU64,
    /// The length of the current file, without the live blocks that a rotated file begins with.
    file_bytes: AtomicU64,
    /// Why writing has failed, or 0.
    errno: AtomicI32,
    /// How much recent chunks have shrunk in compression, in thousandths of their length.
    saving: AtomicI32,
}

impl WriteProgress {
    /// Counts a chunk that has been written.
    fn count(&self, raw_bytes: usize, stored_bytes: u64) {
        /// In the moving average, a chunk of this size replaces all the earlier ones.
        const RECENT_BYTES: f64 = 16384.0;
        self.file_bytes.fetch_add(stored_bytes, Relaxed);
        let raw_bytes = raw_bytes.max(1) as f64;
        let saving = 1000.0 * (1.0 - stored_bytes as f64 / raw_bytes);
        let weight = (raw_bytes / RECENT_BYTES).min(1.0);
        let average = f64::from(self.saving.load(Relaxed));
        self.saving.store((average + (saving - average) * weight) as i32, Relaxed);
    }
}

/// The recorder's end of the writing thread. What it is given before [`Self::begin`] or after
/// [`Self::close`] is dropped.
pub struct Writer {
    path: Option<PathBuf>,
    progress: Arc<WriteProgress>,
    jobs: Option<Sender<WriteJob>>,
    /// The thread hands the output back when it has nothing left to do.
    closed: Receiver<Option<Output>>,
    output: Option<Output>,
}

impl Writer {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (done, closed) = mpsc::channel();
        let progress = Arc::new(WriteProgress::default());
        let shared = progress.clone();
        let packer = Packer::new()?;
        start_thread("writer", move || done.send(serve(packer, &queue, &shared)).ok())?;
        Ok(Self { path: None, progress, jobs: Some(jobs), closed, output: None })
    }

    pub fn begin(&mut self, output: Output) {
        self.path = output.path().map(Path::to_owned);
        self.send(WriteJob::Begin(output));
    }

    /// The file's path, or `None` for a device or a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn send(&self, job: WriteJob) {
        if let Some(jobs) = &self.jobs {
            jobs.send(job).ok();
        }
    }

    pub fn write(&self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            let backlog = self.progress.backlog.fetch_add(chunk.raw.len() as u64, Relaxed);
            if backlog > MAX_BACKLOG_BYTES {
                self.progress.errno.store(BACKLOG_TOO_LARGE, Relaxed);
            }
            self.send(WriteJob::Write(chunk));
        }
    }

    /// Calls `done` once everything so far has been written.
    pub fn then(&self, done: impl FnOnce() + Send + 'static) {
        self.send(WriteJob::Notify(Box::new(done)));
    }

    /// Counts the file's length from here, once everything so far has been written.
    pub fn restart_count(&self) {
        let progress = self.progress.clone();
        progress.pending_restarts.fetch_add(1, Relaxed);
        self.then(move || {
            progress.file_bytes.store(0, Relaxed);
            progress.pending_restarts.fetch_sub(1, Relaxed);
        });
    }

    pub fn file_bytes(&self) -> u64 {
        if self.progress.pending_restarts.load(Relaxed) == 0 {
            self.progress.file_bytes.load(Relaxed)
        } else {
            0
        }
    }

    /// The ratio of compressed to raw size in the recent chunks.
    pub fn compression(&self) -> f64 {
        1.0 - f64::from(self.progress.saving.load(Relaxed)) / 1000.0
    }

    /// How much has yet to be written, before compression.
    pub fn backlog_bytes(&self) -> u64 {
        self.progress.backlog.load(Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.progress.errno.load(Relaxed) != 0
    }

    /// Accepts no more chunks, and waits up to `patience` for the rest to be written. Returns whether it has been.
    pub fn close(&mut self, patience: Duration) -> bool {
        self.jobs = None;
        match self.closed.recv_timeout(patience) {
            Ok(output) => self.output = output,
            Err(RecvTimeoutError::Disconnected) => {}
            Err(RecvTimeoutError::Timeout) => return false,
        }
        true
    }

    /// The output, after [`Self::close`], or else why the recording at `name` is incomplete.
    pub fn take_output(&mut self, name: &Path) -> Result<Output> {
        let shown = name.display();
        let backlog = format_bytes(self.backlog_bytes() as f64);
        match (self.progress.errno.load(Relaxed), self.output.take()) {
            (0, Some(output)) => Ok(output),
            (0, None) => Err(anyhow!(
                "the recording {shown} is incomplete: its last {backlog} could not be written before the \
                 signal to end; keep its reader reading, or write to a file"
            )),
            (BACKLOG_TOO_LARGE, _) => Err(anyhow!(
                "the recording {shown} is incomplete: writing fell {} behind; write to a faster place, or \
                 sample less with --sample 512k",
                format_bytes(MAX_BACKLOG_BYTES as f64)
            )),
            (errno, _) => Err(write_error(name, &io::Error::from_raw_os_error(errno))),
        }
    }
}

/// Runs the writing thread until the queue is closed, and then returns the output.
fn serve(mut packer: Packer, queue: &Receiver<WriteJob>, progress: &WriteProgress) -> Option<Output> {
    let mut output = None;
    let mut has_header = false;
    for job in queue {
        match job {
            WriteJob::Begin(begun) => output = Some(begun),
            WriteJob::Notify(done) => done(),
            WriteJob::Write(chunk) => {
                if progress.errno.load(Relaxed) == 0
                    && let Some(output) = &mut output
                {
                    match write_chunk(&chunk, &mut packer, output, has_header) {
                        Ok(bytes) => progress.count(chunk.raw.len(), bytes),
                        Err(error) => {
                            progress.errno.store(error.raw_os_error().unwrap_or(libc::EIO), Relaxed)
                        }
                    }
                    has_header = true;
                }
                progress.backlog.fetch_sub(chunk.raw.len() as u64, Relaxed);
            }
        }
    }
    // A failure is noted in the file's preamble, which can be overwritten even when the disk is full.
    let errno = progress.errno.load(Relaxed);
    if errno > 0
        && let Some(output) = &output
    {
        output.file().write_all_at(&errno.to_le_bytes(), chunk::FAULT_OFFSET).ok();
    }
    output
}

/// Returns the bytes that the chunk takes in the file.
fn write_chunk(chunk: &Chunk, packer: &mut Packer, output: &mut Output, has_header: bool) -> io::Result<u64> {
    let stored = packer.pack(chunk)?;
    let start = |mut file: &File| file.write_all(&[chunk::preamble(), stored.clone()].concat());
    match chunk.kind {
        Kind::Header if has_header => output.rotate(start)?,
        Kind::Header => start(output.file())?,
        _ => output.file().write_all(&stored)?,
    }
    Ok(stored.len() as u64)
}
