//! Every function that the agent exports or looks up: its name, and the entry that leads to its body.

#![allow(unsafe_code)]

use core::ffi::CStr;

use super::{
    control, exec, jemalloc, libraries, lifecycle, malloc, mmap, operators, own_allocators, patched,
    sanitizer, seccomp,
};
use crate::arch::entries::{
    caller_entry, countdown_entry, deciding_entry, granule_test_entry, jump_entry, list_entry,
    registers_entry, resize_entry,
};
use crate::loader::LOADER_CODE;
use crate::loader::next::ADDRESSES;
use crate::per_process::PROCESS;

/// Functions that are treated alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// The C allocator.
    Malloc,
    /// jemalloc's additions to it.
    Jemalloc,
    /// C++'s `new` and `delete`.
    Operator,
    /// The other functions that change or copy the address space.
    Mapping,
    /// The functions that start or end a program.
    Program,
    /// The functions that are hooked only if the recorder has launched the program, and not after an attach.
    Launch,
    /// LeakSanitizer's annotations. The hooks work without that sanitizer, and go on to it if it is there.
    Annotation,
    /// The functions that the agent defines itself, whether or not another library has them.
    Offered,
    /// The functions that the agent only looks up, and does not stand in for.
    Called,
}

/// Defines [`Symbol`], and a hook for each line of the table. A line gives the variant, the exported name,
/// and the macro of `arch::entries` that makes the hook's assembly. The names in brackets get no hook.
macro_rules! table {
    (
        $($group:ident { $($symbol:ident $name:literal => $entry:ident!$arguments:tt;)* })*
        [$($called:ident $called_name:literal;)*]
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(usize)]
        pub enum Symbol {
            $($($symbol,)*)*
            $($called,)*
        }

        pub const SYMBOLS: &[Symbol] = &[$($(Symbol::$symbol,)*)* $(Symbol::$called,)*];
        const NAMES: &[&CStr] = &[$($(c_string(concat!($name, "\0")),)*)* $(c_string(concat!($called_name, "\0")),)*];

        impl Symbol {
            pub fn group(self) -> Group {
                match self {
                    $($(Self::$symbol)|* => Group::$group,)*
                    $(Self::$called)|* => Group::Called,
                }
            }

            /// The address of the agent's own function of this name.
            pub fn hook(self) -> Option<usize> {
                match self {
                    $($(Self::$symbol => {
                        #[unsafe(naked)]
                        #[cfg_attr(not(test), unsafe(export_name = $name))]
                        unsafe extern "C" fn hook() {
                            $entry!$arguments
                        }
                        Some(hook as *const () as usize)
                    })*)*
                    $(Self::$called)|* => None,
                }
            }
        }
    };
}

const fn c_string(terminated: &str) -> &CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(string) => string,
        Err(_) => panic!("a name holds a NUL"),
    }
}

impl Symbol {
    pub fn name(self) -> &'static CStr {
        NAMES[self as usize]
    }
}

macro_rules! operator_entry {
    ($body:ident, $symbol:ident) => {
        deciding_entry!(operators::$body, Symbol::$symbol as usize, operators::TARGETS)
    };
}

table! {
    Malloc {
        Malloc "malloc" =>
            countdown_entry!(ADDRESSES, Symbol::Malloc as usize, malloc::malloc_overrun, loader: LOADER_CODE);
        Free "free" => granule_test_entry!(
            PROCESS, malloc::NEXT_FREE, malloc::free_near_sample,
            loader: LOADER_CODE, libraries::free_in_loader
        );
        FreeSized "free_sized" => deciding_entry!(malloc::free_sized, Symbol::FreeSized as usize);
        FreeAlignedSized "free_aligned_sized" =>
            deciding_entry!(malloc::free_sized, Symbol::FreeAlignedSized as usize);
        Calloc "calloc" => caller_entry!(2, malloc::calloc);
        Realloc "realloc" =>
            resize_entry!(PROCESS, ADDRESSES, Symbol::Realloc as usize, malloc::realloc, loader: LOADER_CODE);
        ReallocArray "reallocarray" => caller_entry!(3, malloc::reallocarray);
        PosixMemalign "posix_memalign" => caller_entry!(3, malloc::posix_memalign);
        AlignedAlloc "aligned_alloc" => caller_entry!(2, malloc::aligned_alloc);
        Memalign "memalign" => caller_entry!(2, malloc::memalign);
        Valloc "valloc" => caller_entry!(1, malloc::valloc);
        Pvalloc "pvalloc" => caller_entry!(1, malloc::pvalloc);
    }
    Jemalloc {
        Mallocx "mallocx" => caller_entry!(2, jemalloc::mallocx);
        Rallocx "rallocx" => caller_entry!(3, jemalloc::rallocx);
        Xallocx "xallocx" => caller_entry!(4, jemalloc::xallocx);
        Dallocx "dallocx" => jump_entry!(jemalloc::dallocx);
        Sdallocx "sdallocx" => jump_entry!(jemalloc::sdallocx);
    }
    Operator {
        New "_Znwm" => operator_entry!(new, New);
        NewArray "_Znam" => operator_entry!(new, NewArray);
        NewNothrow "_ZnwmRKSt9nothrow_t" => operator_entry!(new, NewNothrow);
        NewArrayNothrow "_ZnamRKSt9nothrow_t" => operator_entry!(new, NewArrayNothrow);
        NewAligned "_ZnwmSt11align_val_t" => operator_entry!(new, NewAligned);
        NewArrayAligned "_ZnamSt11align_val_t" => operator_entry!(new, NewArrayAligned);
        NewAlignedNothrow "_ZnwmSt11align_val_tRKSt9nothrow_t" => operator_entry!(new, NewAlignedNothrow);
        NewArrayAlignedNothrow "_ZnamSt11align_val_tRKSt9nothrow_t" =>
            operator_entry!(new, NewArrayAlignedNothrow);
        Delete "_ZdlPv" => operator_entry!(delete, Delete);
        DeleteArray "_ZdaPv" => operator_entry!(delete, DeleteArray);
        DeleteSized "_ZdlPvm" => operator_entry!(delete, DeleteSized);
        DeleteArraySized "_ZdaPvm" => operator_entry!(delete, DeleteArraySized);
        DeleteNothrow "_ZdlPvRKSt9nothrow_t" => operator_entry!(delete, DeleteNothrow);
        DeleteArrayNothrow "_ZdaPvRKSt9nothrow_t" => operator_entry!(delete, DeleteArrayNothrow);
        DeleteAligned "_ZdlPvSt11align_val_t" => operator_entry!(delete, DeleteAligned);
        DeleteArrayAligned "_ZdaPvSt11align_val_t" => operator_entry!(delete, DeleteArrayAligned);
        DeleteSizedAligned "_ZdlPvmSt11align_val_t" => operator_entry!(delete, DeleteSizedAligned);
        DeleteArraySizedAligned "_ZdaPvmSt11align_val_t" => operator_entry!(delete, DeleteArraySizedAligned);
        DeleteAlignedNothrow "_ZdlPvSt11align_val_tRKSt9nothrow_t" =>
            operator_entry!(delete, DeleteAlignedNothrow);
        DeleteArrayAlignedNothrow "_ZdaPvSt11align_val_tRKSt9nothrow_t" =>
            operator_entry!(delete, DeleteArrayAlignedNothrow);
    }
    Mapping {
        Mmap "mmap" => caller_entry!(6, mmap::mmap);
        Mmap64 "mmap64" => caller_entry!(6, mmap::mmap);
        Munmap "munmap" => jump_entry!(mmap::munmap);
        Mremap "mremap" => caller_entry!(6, mmap::mremap);
        Dlclose "dlclose" => jump_entry!(libraries::dlclose);
        ForkAtOnce "_Fork" => caller_entry!(1, lifecycle::fork_at_once);
    }
    Program {
        // libc's own calls of `abort` pass no hook, and most of them are for assertions.
        Abort "abort" => deciding_entry!(lifecycle::before_abort, Symbol::Abort as usize);
        AssertFail "__assert_fail" => deciding_entry!(lifecycle::before_abort, Symbol::AssertFail as usize);
        Execve "execve" => jump_entry!(exec::execve);
        Execvpe "execvpe" => jump_entry!(exec::execvpe);
        Fexecve "fexecve" => jump_entry!(exec::fexecve);
        Execveat "execveat" => jump_entry!(exec::execveat);
        Execv "execv" => jump_entry!(exec::execv);
        Execvp "execvp" => jump_entry!(exec::execvp);
        Execl "execl" => list_entry!(exec::execv);
        Execlp "execlp" => list_entry!(exec::execvp);
        Execle "execle" => list_entry!(exec::execv_then_environment);
        PosixSpawn "posix_spawn" => jump_entry!(exec::posix_spawn);
        PosixSpawnp "posix_spawnp" => jump_entry!(exec::posix_spawnp);
        PidfdSpawn "pidfd_spawn" => jump_entry!(exec::pidfd_spawn);
        PidfdSpawnp "pidfd_spawnp" => jump_entry!(exec::pidfd_spawnp);
        System "system" => deciding_entry!(exec::before_shell, Symbol::System as usize);
        Popen "popen" => deciding_entry!(exec::before_shell, Symbol::Popen as usize);
        ExitAtOnce "_exit" => jump_entry!(lifecycle::exit_at_once);
        ExitAtOnceInC "_Exit" => jump_entry!(lifecycle::exit_at_once);
    }
    Launch {
        Dlopen "dlopen" => deciding_entry!(libraries::before_dlopen, 0);
        Prctl "prctl" => deciding_entry!(seccomp::before_prctl, 0);
        Syscall "syscall" => deciding_entry!(seccomp::before_syscall, 0);
        Sbrk "sbrk" => caller_entry!(1, mmap::sbrk);
        Brk "brk" => caller_entry!(1, mmap::brk);
    }
    Annotation {
        IgnoreObject "__lsan_ignore_object" => deciding_entry!(sanitizer::ignore, Symbol::IgnoreObject as usize);
        Disable "__lsan_disable" => deciding_entry!(sanitizer::disable, Symbol::Disable as usize);
        Enable "__lsan_enable" => deciding_entry!(sanitizer::enable, Symbol::Enable as usize);
        AddRoots "__lsan_register_root_region" => deciding_entry!(sanitizer::leave_alone, Symbol::AddRoots as usize);
        RemoveRoots "__lsan_unregister_root_region" =>
            deciding_entry!(sanitizer::leave_alone, Symbol::RemoveRoots as usize);
        Check "__lsan_do_leak_check" => registers_entry!(sanitizer::check_for_the_last_time);
        CheckAndGoOn "__lsan_do_recoverable_leak_check" => registers_entry!(sanitizer::check);
    }
    Offered {
        Start "memrec_start" => jump_entry!(control::start);
        Stop "memrec_stop" => jump_entry!(control::stop);
        Discard "memrec_discard" => jump_entry!(control::discard);
        Mark "memrec_mark" => jump_entry!(control::mark);
        Scan "memrec_scan" => registers_entry!(control::scan);
        Attach "memrec_attach" => jump_entry!(control::attach);
        PoolAlloc "memrec_alloc" => caller_entry!(3, own_allocators::pool_alloc);
        PoolFree "memrec_free" => jump_entry!(own_allocators::pool_free);
        WrapBegin "memrec_wrap_begin" => jump_entry!(own_allocators::wrap_begin);
        WrapAlloc "memrec_wrap_alloc" => caller_entry!(4, own_allocators::wrap_alloc);
        WrapFree "memrec_wrap_free" => jump_entry!(own_allocators::wrap_free);
        BeforeConstructors "__gmon_start__" => caller_entry!(1, patched::before_constructors);
        AsanOptions "__asan_default_options" => jump_entry!(sanitizer::asan_options);
    }
    [
        Exit "exit";
        QuickExit "quick_exit";
        AsanInit "__asan_init";
        UsableSize "malloc_usable_size";
        FindObject "_dl_find_object";
    ]
}
