//! The memory functions to which the compiler emits calls of its own accord. The agent has private ones,
//! because sanitizers intercept libc's and cannot take a call before they have started.

core::arch::global_asm!(
    ".globl memcpy, memset, memcmp, bcmp, strlen",
    ".hidden memcpy, memset, memcmp, bcmp, strlen",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp:",
    "bcmp: xor eax, eax; xor ecx, ecx",
    "2: cmp rcx, rdx; je 3f",
    "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]; inc rcx; sub eax, r8d; jz 2b",
    "3: ret",
    "strlen: mov rax, -1",
    "4: inc rax; cmp byte ptr [rdi + rax], 0; jne 4b; ret",
);
