//! Everything that the agent exports. `next::Symbol` lists the functions that these stand in for.

/// Exports a hook that calls `$body` with the hook's own `$count` arguments and then the `Caller`.
/// Stacks thus begin at the program's frame, and the agent never unwinds itself.
macro_rules! hook_with_caller {
    ($name:ident, 1, $body:path) => {
        hook_with_caller!(@ $name, $body, "mov rsi, rsp; mov rdx, rbp; jmp {}");
    };
    ($name:ident, 2, $body:path) => {
        hook_with_caller!(@ $name, $body, "mov rdx, rsp; mov rcx, rbp; jmp {}");
    };
    ($name:ident, 3, $body:path) => {
        hook_with_caller!(@ $name, $body, "mov rcx, rsp; mov r8, rbp; jmp {}");
    };
    ($name:ident, 4, $body:path) => {
        hook_with_caller!(@ $name, $body, "mov r8, rsp; mov r9, rbp; jmp {}");
    };
    ($name:ident, 6, $body:path) => {
        hook_with_caller!(@ $name, $body,
            "mov rax, rsp; sub rsp, 24; .cfi_def_cfa_offset 32; mov [rsp], rax; mov [rsp + 8], rbp
             call {}; add rsp, 24; .cfi_def_cfa_offset 8; ret");
    };
    (@ $name:ident, $body:path, $code:literal) => {
        #[unsafe(naked)]
        #[cfg_attr(not(test), unsafe(no_mangle))]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", $code, ".cfi_endproc", sym $body)
        }
    };
}

mod control;
mod exec;
mod jemalloc;
mod libraries;
mod lifecycle;
mod malloc;
mod mmap;
mod operators;
mod own_allocators;
