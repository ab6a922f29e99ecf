//! The image of a running process. The process is held while it is read, unless a forked copy can be read instead.

mod copied;
mod epoll;
mod hold;
mod pages;
mod set_aside;
mod shared;
mod source;

use std::io;
use std::time::{Duration, Instant};

use self::copied::{Copied, Survey};
use self::hold::Stopped;
use self::pages::Pages;
use self::source::{LiveMemory, region_of};
use super::{Image, Modules};
use crate::address::Address;
use crate::arch::native::PROCESSOR;
use crate::format::ScanFailure;
use crate::process::Pid;
use crate::process::maps;
use crate::process::smaps::{self, MeasuredMapping};
use crate::process::status::{self, page_bytes};
use crate::process::trace::Tracer;
use crate::wire::mailbox::CallerState;

/// A process to be read.
#[derive(Clone, Copy)]
pub struct LiveProcess {
    pub pid: Pid,
    /// The offset of the agent's state from each thread pointer. It is `None` if no agent is loaded.
    pub thread_state: Option<i64>,
    /// The address of `malloc`. Threads that are running near it are given time to leave.
    pub avoid_malloc: Option<Address>,
    /// The thread that asked for the scan and is waiting for it.
    pub caller: Option<CallerState>,
}

/// What came of one attempt to read a process.
pub struct Inspected<T> {
    /// What the reading returned, and the image, whose memory can no longer be read.
    pub result: Result<(T, Image), ScanFailure>,
    /// For how long the process stood still.
    pub pause: Duration,
}

/// Takes an image of a process, and calls `read` with it.
///
/// `while_held` runs first, at the instant of the image, and its result is passed to `read`. Its argument says
/// whether another attempt could find the process in another state. Both closures run a second time if a forked
/// copy fails.
pub fn inspect<Known, T: Send>(
    target: &LiveProcess,
    mut while_held: impl FnMut(bool) -> Result<Known, ScanFailure> + Send,
    mut read: impl FnMut(&Image, Known) -> T + Send,
) -> Inspected<T> {
    let mut pause = Duration::ZERO;
    let mut survey = if gains_by_fork(target) { Survey::for_fork(target.pid) } else { None };
    loop {
        let timed_attempt = |tracer: &Tracer| {
            let began = Instant::now();
            let mut released_at = None;
            // Only the first attempt has the survey, so a second attempt holds the process and is the last.
            let result = attempt(tracer, target, survey.take(), &mut released_at, &mut while_held, &mut read);
            // A thread that has asked for the scan stands still from the start.
            let held_since = if target.caller.is_some() { Some(began) } else { tracer.held_since() };
            if let Some(held_since) = held_since {
                pause += released_at.unwrap_or_else(Instant::now) - held_since;
            }
            Ok(result)
        };
        let result = Tracer::run(target.pid, timed_attempt).unwrap_or(Err(ScanFailure::NoThread));
        if let Some(result) = result.transpose() {
            return Inspected { result, pause };
        }
    }
}

/// Whether any thread could run on while a copy is read. The thread that waits for the scan cannot, and if it is
/// ending the process, the other threads must not.
fn gains_by_fork(target: &LiveProcess) -> bool {
    target.caller.is_none_or(|caller| !caller.is_ending && status::tasks(target.pid).len() > 1)
}

/// Holds the process and reads it. With a `survey`, it tries to read a forked copy instead, and sets `released_at`
/// when it lets the process go. Returns `None` if the copy has failed after the process has moved on.
fn attempt<Known, T>(
    tracer: &Tracer,
    target: &LiveProcess,
    survey: Option<Survey>,
    released_at: &mut Option<Instant>,
    while_held: impl FnOnce(bool) -> Result<Known, ScanFailure>,
    read: impl FnOnce(&Image, Known) -> T,
) -> Result<Option<(T, Image)>, ScanFailure> {
    let mut stopped = Stopped::new(tracer, target)?;
    let known = while_held(stopped.may_change())?;
    let read_and_close = |mut image: Image| {
        let value = read(&image, known);
        image.close_memory();
        (value, image)
    };
    if let Some(survey) = &survey {
        let copied = Copied::take(&mut stopped, survey);
        if !stopped.stands_still() {
            return Ok(None);
        }
        if let Some(copied) = copied {
            drop(stopped);
            tracer.end_turn();
            *released_at = Some(Instant::now());
            let Some((image, copy)) = copied.into_image(survey) else { return Ok(None) };
            let outcome = read_and_close(image);
            return Ok(copy.is_intact().then_some(outcome));
        }
    }
    let image = image_of(&stopped)?;
    Ok(Some(read_and_close(image)))
}

/// Finds the modules of a process without holding it.
pub fn modules_of(pid: Pid) -> io::Result<Modules> {
    let mappings = maps::read(pid)?;
    let regions =
        Vec::from_iter(mappings.iter().map(|mapping| region_of(&MeasuredMapping::new(mapping.clone()))));
    let memory = LiveMemory::open(pid.into(), mappings.into())?;
    Ok(memory.modules(&regions))
}

fn image_of(stopped: &Stopped) -> Result<Image, ScanFailure> {
    let tid = stopped.tid();
    let measured = smaps::read(tid)?;
    let regions = Vec::from_iter(measured.iter().map(region_of));
    let pages = Pages::read(tid, measured.iter().zip(&regions))?;
    let memory = LiveMemory::of_measured(tid, measured)?;
    Ok(Image {
        processor: &PROCESSOR,
        page_bytes: page_bytes(),
        modules: memory.modules(&regions),
        memory: Box::new(memory),
        regions,
        written: pages.written,
        resident: pages.resident,
        threads: stopped.threads(),
        kept_by_kernel: epoll::event_data(tid),
        doubts: Vec::new(),
    })
}
