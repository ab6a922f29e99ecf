//! Makes a system call that a stop has ended go on as if there had been no stop.
//!
//! The kernel does that for most calls. The others are repaired as soon as the thread has stopped, so that it
//! does not matter if memrec dies while it holds the thread.

use super::calling_thread::CallingThread;
use super::rest::{self, RestOfCall};
use super::traced::TracedProcess;
use super::tracee::Tracee;
use super::{detours, postponed};
use crate::arch::native::detour::{self, Detours, REST_RETURNS_BY_SIGNAL_FRAME};
use crate::arch::native::tracee::{RED_ZONE, Registers};
use crate::arch::system_call::SystemCall;
use crate::process::seccomp::ThreadFilters;
use crate::process::status::Status;
use crate::seccomp::Call;

const RESTART_CALL: Call = Call::new("restart_syscall", libc::SYS_restart_syscall, &[]);

/// Sets a thread that has just stopped to go on with the call that the stop has ended, if there is one. In
/// that case it returns the registers with which the call ended.
pub fn repair_call(thread: &mut Tracee, process: &TracedProcess) -> nix::Result<Option<Registers>> {
    let caller = &process.caller(thread.tid());
    // A thread that is about to take a signal was stopped by that signal, which would have ended its call
    // anyway.
    let is_stopped_by_memrec = !thread.is_taking_signal();
    if is_stopped_by_memrec && let Some(original) = call_behind_detour(thread, caller) {
        thread.set_registers(original)?;
    }
    let ended = *thread.registers();
    let Some(call) = ended.system_call() else { return Ok(None) };
    if call.was_interrupted() && postponed::expires_now(&call, caller) {
        thread.set_registers(ended.with_result(0))?;
        return Ok(None);
    }
    let is_on_detour = is_stopped_by_memrec && send_on_rest_of_call(thread, process, &call).is_some();
    if !is_on_detour {
        if !must_start_again(thread, process, &call) {
            return Ok(None);
        }
        thread.set_registers(ended.restarting_call())?;
    }
    postponed::note_restart(caller.tid, &call);
    Ok(Some(ended))
}

/// Must be called just before a thread whose call was repaired runs on. A signal that has come meanwhile
/// would have ended that call, so the thread then gets back the registers with which the call `ended`.
pub fn before_release(thread: &mut Tracee, ended: Registers) -> nix::Result<()> {
    let status = Status::of(thread.tid());
    postponed::note_release(thread.tid(), &status);
    if status.has_signal_to_handle() && !thread.registers().leaves_restart_to_kernel() {
        thread.set_registers(ended)?;
    }
    Ok(())
}

/// Whether memrec has to make the thread run its call again from the start.
fn must_start_again(thread: &Tracee, process: &TracedProcess, call: &SystemCall) -> bool {
    if call.result == SystemCall::RESUME_TIMED_WAIT {
        // The kernel would go on with the wait through `restart_syscall`, which a sandbox may not expect.
        return process.has_filter && forbids_restart_call(thread);
    }
    // A few calls, such as `epoll_wait`, fail on any stop. `close` must never run twice.
    call.was_interrupted() && call.number != libc::SYS_close
}

/// Only filters that can be read are asked.
fn forbids_restart_call(thread: &Tracee) -> bool {
    let filters = ThreadFilters::of(thread.tid());
    matches!(filters, ThreadFilters::Known(_)) && filters.forbid(&[RESTART_CALL])
}

/// If an earlier stop has sent the thread to make the rest of a call, returns the registers with which the
/// program's own call would end now.
fn call_behind_detour(thread: &Tracee, caller: &CallingThread) -> Option<Registers> {
    let registers = thread.registers();
    let code = Detours::if_in_rest_of_call(registers.pc())?;
    if !detours::ends_at_page_end(code) {
        return None;
    }
    let memory = caller.memory()?;
    if !detours::is_installed(code, &memory) {
        return None;
    }
    code.original_call(registers, &memory.words(registers.stack_pointer())?)
}

/// Sends the thread on a detour that makes the rest of its call. Returns `None` if the call has no rest, or
/// the detour is impossible.
fn send_on_rest_of_call(thread: &mut Tracee, process: &TracedProcess, call: &SystemCall) -> Option<()> {
    let caller = &process.caller(thread.tid());
    let ended = *thread.registers();
    let below_red_zone = ended.stack_pointer().checked_sub(RED_ZONE)?;
    let free_below = below_red_zone - below_red_zone % 8;
    let RestOfCall { progress, arguments, data } = rest::rest_of(call, caller, free_below)?;
    if REST_RETURNS_BY_SIGNAL_FRAME
        && (thread.has_shadow_stack() || ThreadFilters::of(thread.tid()).forbid(detour::CALLS))
    {
        return None;
    }
    let memory = caller.memory()?;
    let data_address = rest::address_of_data(&data, free_below);
    let (detours, _) = process.install_detours(&memory).ok()?;
    let departure = detours.rest_of_call(ended, progress, arguments, data_address);
    memory.write_unforced(data_address, &data).ok()?;
    thread.depart(&departure, &memory).ok()
}
