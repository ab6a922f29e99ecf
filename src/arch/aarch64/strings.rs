//! The memory functions to which the compiler emits calls of its own accord. The agent has private ones,
//! because sanitizers intercept libc's and cannot take a call before they have started.

core::arch::global_asm!(
    ".globl memcpy, memset, memcmp, bcmp, strlen",
    ".hidden memcpy, memset, memcmp, bcmp, strlen",
    ".balign 4",
    "memcpy: mov x3, x0",
    "2: cmp x2, 16; b.lo 3f; ldp x4, x5, [x1], 16; stp x4, x5, [x3], 16; sub x2, x2, 16; b 2b",
    "3: cbz x2, 9f; ldrb w4, [x1], 1; strb w4, [x3], 1; sub x2, x2, 1; b 3b",
    "memset: cbz x2, 9f; sub x2, x2, 1; strb w1, [x0, x2]; b memset",
    "memcmp:",
    "bcmp: mov x3, x0; mov w0, 0",
    "4: cbz x2, 9f; ldrb w0, [x3], 1; ldrb w4, [x1], 1; sub x2, x2, 1; subs w0, w0, w4; b.eq 4b; ret",
    "strlen: mov x1, x0; mov x0, -1",
    "5: add x0, x0, 1; ldrb w2, [x1, x0]; cbnz w2, 5b",
    "9: ret",
);
