//! Learns of a seccomp filter just before the program installs it. libseccomp and handwritten sandboxes alike
//! do that through libc's `prctl` or `syscall`.

#![allow(unsafe_code)]

use core::ptr;

use super::table::Symbol;
use super::{Arguments, Decision};
use crate::loader::next;
use crate::os::{filters, sys};

pub extern "C" fn before_prctl(&[option, second, third, ..]: &Arguments) -> Decision {
    note_prctl(option, second, third);
    Decision::jump(next::address(Symbol::Prctl))
}

pub extern "C" fn before_syscall(&[number, first, second, third, ..]: &Arguments) -> Decision {
    match (number as i64, first as u32) {
        (libc::SYS_prctl, _) => note_prctl(first, second, third),
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) => note_filter(third),
        // With flags this call fails, which is how libseccomp asks whether `seccomp` exists.
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if second as u32 == 0 => {
            filters::forbid_everything()
        }
        _ => {}
    }
    Decision::jump(next::address(Symbol::Syscall))
}

fn note_prctl(option: usize, second: usize, third: usize) {
    const PR_TSC_SIGSEGV: u32 = libc::PR_TSC_SIGSEGV as u32;
    match (option as i32, second as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => note_filter(third),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => filters::forbid_everything(),
        (libc::PR_SET_TSC, PR_TSC_SIGSEGV) => filters::forbid_counter(),
        _ => {}
    }
}

/// Notes the filter in the `sock_fprog` at `address`. The address may be a bad one, with which the program
/// probes the kernel.
fn note_filter(address: usize) {
    if sys::is_unreadable(address) {
        return;
    }
    // SAFETY: the kernel is about to read the same structure.
    let program = unsafe { ptr::with_exposed_provenance::<libc::sock_fprog>(address).read_unaligned() };
    let length = usize::from(program.len);
    if (1..=libc::BPF_MAXINSNS as usize).contains(&length) && !sys::is_unreadable(program.filter.addr()) {
        // SAFETY: the kernel is about to read as many instructions, of eight bytes each.
        filters::add((0..length).map(|at| unsafe { program.filter.add(at).cast::<u64>().read_unaligned() }));
    }
}
