//! Enters a running process: borrows one thread at a safe moment, has it load the agent, and puts the
//! thread back as it was.

mod library;
mod recorded;
mod safe_point;
mod sandbox;

use std::ffi::CString;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use library::AgentLibrary;
use library::LoadingFunctions;
pub use recorded::activate_recorded;
use safe_point::{SafePoint, SafePointFinder};

use super::agent_thread::AgentThread;
use super::libraries::{Libraries, Library};
use super::memory::ProcessMemory;
use super::status::{self, Status};
use super::trace::{Borrowed, HeldThread, Tracer, is_asked_to_end};
use crate::module_kind::ModuleKind;
use crate::process::{Pid, agent_library};

/// How long memrec keeps looking for a safe moment.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often the recorder's socket is answered while the process is being entered.
const SERVING_PERIOD: Duration = Duration::from_micros(200);

/// The advice that follows an error about the permission to trace.
const PERMISSION: &str = "run memrec as root or with CAP_SYS_PTRACE, or as the process's owner with \
     /proc/sys/kernel/yama/ptrace_scope set to 0";

/// Fails, with the reason, unless memrec may read the process and hold its threads.
pub fn check_traceable(pid: Pid) -> Result<()> {
    let status = Status::of(pid);
    ensure!(status.field("Name").is_some(), "there is no process {pid}; check -p");
    ensure!(pid != Pid::this(), "process {pid} is memrec itself; check -p");
    if let Some(process) = status.process().filter(|&process| process != pid) {
        bail!("{pid} is a thread; give its process, -p {process}");
    }
    ensure!(
        status.is_alive(),
        "process {pid}, or its first thread, has ended; record it from its start instead"
    );
    ensure!(status.has_memory(), "process {pid} is part of the kernel, and has no heap; check -p");
    if let Some(tracer) = status.tracer() {
        bail!("process {pid} is already traced by process {tracer}; detach that first");
    }
    open_memory(pid).map(drop)
}

/// Refuses a process that cannot be entered, without touching it.
pub fn check(pid: Pid) -> Result<()> {
    let status = Status::of(pid);
    check_traceable(pid)?;
    ensure!(!status.is_stopped(), "process {pid} is stopped; continue it first, with kill -CONT");
    ensure!(
        status.seccomp_mode() != libc::SECCOMP_MODE_STRICT,
        "process {pid} is in strict seccomp mode, so loading a library would kill it"
    );
    ensure!(
        !status.has_shadow_stack(),
        "process {pid} has a shadow stack, so none of its threads can be borrowed; record it from its start"
    );
    LoadingFunctions::of(pid, &libraries_of(pid)?).map(drop)
}

fn open_memory(pid: Pid) -> Result<ProcessMemory> {
    ProcessMemory::open(pid)
        .ok()
        .with_context(|| format!("permission to trace process {pid} was refused; {PERMISSION}"))
}

fn libraries_of(pid: Pid) -> Result<Libraries> {
    Libraries::of(pid).with_context(|| format!("cannot read the mappings of process {pid}"))
}

/// The library that a process is to load, and what the agent is told when it starts.
pub struct AttachRequest<'a> {
    pub library: AgentLibrary<'a>,
    /// The name of the recorder's socket, at which the agent registers.
    pub socket: &'a str,
    /// The addresses of blocks from before the attach, whose frees the agent is to report.
    pub older_blocks: Vec<u64>,
    /// Whether to enter the process even if it has a seccomp filter that memrec cannot read.
    pub is_forced: bool,
}

/// Has the process load the agent and register at the recorder's socket. `serve` is called meanwhile, and
/// must answer that socket. `allocator_code` is the code of the allocators that are linked into the program,
/// in which a thread may hold an allocator's lock.
pub fn enter(
    pid: Pid,
    agent: &AttachRequest,
    allocator_code: &[Range<u64>],
    mut serve: impl FnMut(),
) -> Result<()> {
    let library = agent.library.as_seen_by(pid);
    sandbox::prepare(pid, library);
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        ensure!(Status::of(pid).is_alive(), "process {pid} has ended");
        ensure!(!is_asked_to_end(), "memrec was interrupted before it had entered process {pid}");
        if try_to_enter(pid, agent, library, allocator_code, &mut serve)? {
            return Ok(());
        }
        // Each attempt stops the process for a moment, so the attempts grow rarer as time passes.
        thread::sleep(began.elapsed() / 16);
    }
    bail!(
        "for ten seconds process {pid} had a thread in the loader or in a call that must not be \
         interrupted, or none outside malloc; try again, or record it from its start"
    )
}

/// Makes one attempt at [`enter`]. Returns `false` if the process was not at a safe moment.
fn try_to_enter(
    pid: Pid,
    agent: &AttachRequest,
    library: AgentLibrary,
    allocator_code: &[Range<u64>],
    serve: impl FnMut(),
) -> Result<bool> {
    // Each attempt looks at the process afresh, since it may have called exec since the last one.
    let memory = open_memory(pid)?;
    let libraries = libraries_of(pid)?;
    let is_other_agent =
        |module: &Library| module.kind() == ModuleKind::Agent && !agent_library::is_at(module.path());
    ensure!(
        !libraries.iter().any(is_other_agent),
        "process {pid} has another version of memrec in it; record it with that"
    );
    let functions = LoadingFunctions::of(pid, &libraries)?;
    let finder = SafePointFinder::new(&libraries, &memory, allocator_code);
    let attempt = |tracer: &Tracer| {
        let Some(SafePoint { mut thread, others }) = finder.hold(tracer)? else { return Ok(false) };
        // After an exec, the memory that was opened before it reads as empty.
        if memory.word(thread.registers().stack_pointer()).is_none() {
            return Ok(false);
        }
        sandbox::check(pid, &thread, &others, library, agent.is_forced)?;
        if let Some(loaded) = libraries.agent() {
            offer_earlier_sessions(pid, loaded, &finder, &thread, &others, &memory);
        }
        let mut thread = Borrowed::new(&mut thread, others, &memory)?;
        thread.prepare_calls(functions.errno_location)?;
        if libraries.agent().is_none() {
            functions.load(pid, &mut thread, &memory, library)?;
        }
        start_agent(pid, thread, agent)?;
        Ok(true)
    };
    Tracer::run_beside(pid, attempt, SERVING_PERIOD, serve)
        .map_err(|error| anyhow!("cannot enter process {pid}: {error:#}"))
}

/// Tells an agent that is left from earlier attaches that it may unmap the memory of their sessions. That is
/// safe only if every thread is held outside the agent.
fn offer_earlier_sessions(
    pid: Pid,
    agent: &Library,
    finder: &SafePointFinder,
    thread: &HeldThread,
    others: &[HeldThread],
    memory: &ProcessMemory,
) {
    let are_all_held = status::threads(pid).len() == 1 + others.len();
    if are_all_held
        && iter::once(thread).chain(others).all(|thread| finder.is_clear_of_agent(thread))
        && let Some(flag) = agent.function("memrec_earlier_sessions_are_unused")
    {
        memory.write(flag, &[1]).ok();
    }
}

/// Lets the other threads go, and has the borrowed one call the agent's entry point.
fn start_agent(pid: Pid, mut thread: Borrowed, agent: &AttachRequest) -> Result<()> {
    thread.release_others();
    let socket = thread.push(CString::new(agent.socket)?.as_bytes_with_nul())?;
    // A null address ends the list.
    let list: Vec<u8> =
        agent.older_blocks.iter().chain(&[0]).flat_map(|address| address.to_le_bytes()).collect();
    let older_blocks = thread.push(&list)?;
    let entry = agent_entry(pid).context("the library did not load")?;
    let result = thread.call(entry, [socket, older_blocks])?;
    ensure!(result as i32 == 0, "it could not reach the recorder; it may have no descriptor left");
    Ok(())
}

/// The modules are listed again, since the agent may have been loaded only just now.
fn agent_entry(pid: Pid) -> Option<u64> {
    let libraries = Libraries::of(pid).ok()?;
    libraries.agent()?.function("memrec_attach")
}

/// Makes every thread draw a new distance to its next sample, so that none goes on with a long one from an
/// earlier recording. `thread_state` is the offset of the agent's state from each thread's pointer.
pub fn restart_countdowns(pid: Pid, thread_state: i64) {
    let restart = |tracer: &Tracer| {
        let memory = ProcessMemory::open(pid)?;
        for thread in tracer.hold_all_that_stop(|_| Ok(()))? {
            if let Some(state) = AgentThread::at(&memory, thread.registers().thread_pointer(), thread_state) {
                state.restart_countdown();
            }
        }
        Ok(())
    };
    // A countdown runs out by itself in the end, so a thread that cannot be held is no loss.
    Tracer::run(pid, restart).ok();
}
