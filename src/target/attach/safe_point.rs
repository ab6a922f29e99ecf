//! Finds a thread that holds neither malloc's lock nor the loader's, by unwinding it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use nix::errno::Errno;
use object::{Object, ObjectSection};

use super::libraries::{Libraries, Library, Role};
use crate::target::status;
use crate::target::trace::Held;

const PATIENCE: Duration = Duration::from_secs(10);
/// The results with which the kernel marks a call that it will restart.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

/// Calls in which libc waits without its malloc or its loader having asked it to.
const WAITS: [i64; 26] = {
    use libc::*;
    [
        SYS_read,
        SYS_readv,
        SYS_write,
        SYS_writev,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_pause,
        SYS_accept,
        SYS_accept4,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_wait4,
        SYS_waitid,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
        SYS_msgrcv,
        SYS_io_uring_enter,
        SYS_restart_syscall,
    ]
};

pub fn find(pid: u32, libraries: &Libraries, memory: &File) -> Result<Held> {
    let began = Instant::now();
    let callbacks: Vec<_> =
        ["dl_iterate_phdr", "fork", "exit"].iter().filter_map(|name| libraries.function(name)).collect();
    let must_wait = libraries.has_own_malloc();
    while began.elapsed() < PATIENCE {
        let threads = status::threads(pid);
        if threads.is_empty() {
            bail!("process {pid} has ended");
        }
        for tid in threads {
            match Held::seize(tid) {
                Ok(thread)
                    if (!must_wait || is_waiting(&thread))
                        && is_safe(&thread, libraries, &callbacks, memory) =>
                {
                    return Ok(thread);
                }
                Err(Errno::EPERM) => {
                    bail!("permission to trace process {pid} was refused; {}", super::PERMISSION)
                }
                _ => {}
            }
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    bail!(
        "no thread of process {pid} left malloc and the loader for ten seconds; try again, or \
         record it from its start"
    )
}

/// libc's own locks wait with a plain FUTEX_WAIT; conditions, semaphores and joins do not.
fn is_waiting(thread: &Held) -> bool {
    thread.system_call().is_some_and(|call| {
        let on_condition =
            call == libc::SYS_futex && thread.registers.rsi as i32 & 0x7f == libc::FUTEX_WAIT_BITSET;
        RESTARTS.contains(&(thread.registers.rax as i64)) && (WAITS.contains(&call) || on_condition)
    })
}

/// `callbacks` are the functions of libc that call the program with a lock held.
fn is_safe(thread: &Held, libraries: &Libraries, callbacks: &[u64], memory: &File) -> bool {
    let registers = &thread.registers;
    let mut frame = Frame { pc: registers.rip, sp: registers.rsp, bp: registers.rbp };
    for depth in 0..4096 {
        // The stack ends at generated code. The innermost frame may also be the vDSO's, under any caller.
        let Some(library) = libraries.at(frame.pc) else { return depth > 0 && thread.signal == 0 };
        let step = frame.step(library, memory);
        let is_raw_call = depth == 0
            && step.as_ref().is_some_and(|step| Some(step.function) == libraries.function("syscall"));
        if library.role == Role::Delicate
            || depth == 0 && library.role == Role::Libc && !is_waiting(thread) && !is_raw_call
        {
            return false;
        }
        match step {
            Some(step) if step.is_signal || callbacks.contains(&step.function) => return false,
            Some(Step { caller: Some(caller), .. }) => frame = caller,
            _ => break,
        }
    }
    thread.signal == 0
}

#[derive(Clone, Copy)]
struct Frame {
    /// Within the current instruction.
    pc: u64,
    sp: u64,
    bp: u64,
}

struct Step {
    function: u64,
    is_signal: bool,
    caller: Option<Frame>,
}

impl Frame {
    fn step(self, library: &Library, memory: &File) -> Option<Step> {
        let elf = library.elf()?;
        let (header, section) = (elf.section_by_name(".eh_frame_hdr")?, elf.section_by_name(".eh_frame")?);
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(header.address()).set_eh_frame(section.address());
        let (section, address) =
            (EhFrame::new(section.data().ok()?, LittleEndian), self.pc.wrapping_sub(library.bias));
        let header = EhFrameHdr::new(header.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
        let entry =
            header.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
        let caller = || {
            let mut context = UnwindContext::new();
            let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
            let sp = match *row.cfa() {
                CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                    self.sp.wrapping_add_signed(offset)
                }
                CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                    self.bp.wrapping_add_signed(offset)
                }
                _ => return None,
            };
            let saved = |register| {
                let (RegisterRule::Offset(offset), mut word) = (row.register(register)?, [0; 8]) else {
                    return None;
                };
                memory
                    .read_exact_at(&mut word, sp.wrapping_add_signed(offset))
                    .ok()
                    .map(|()| u64::from_le_bytes(word))
            };
            Some(Self {
                pc: saved(X86_64::RA)?.checked_sub(1)?,
                sp,
                bp: saved(X86_64::RBP).unwrap_or(self.bp),
            })
        };
        let function = entry.initial_address().wrapping_add(library.bias);
        Some(Step { function, is_signal: entry.is_signal_trampoline(), caller: caller() })
    }
}
