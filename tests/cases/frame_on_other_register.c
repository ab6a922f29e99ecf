// A function finds its frame by a callee-saved register other than the frame pointer, as the loader's do.
// exit: 0
// expect: outer allocs=3 bytes=120 live=0
#include <stdlib.h>

void odd_frame(void (*)(void));

#ifdef __x86_64__
__asm__(".text; odd_frame: .cfi_startproc\n"
        "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
        "mov %rsp, %rbx; .cfi_def_cfa_register rbx\n"
        "and $-64, %rsp; sub $128, %rsp; call *%rdi\n"
        "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa rsp, 8; ret; .cfi_endproc");
#else
__asm__(".text\n.balign 4\nodd_frame: .cfi_startproc\n"
        "stp x19, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x19, -16; .cfi_offset x30, -8\n"
        "mov x19, sp; .cfi_def_cfa_register x19\n"
        "sub sp, sp, 128; blr x0\n"
        "mov sp, x19; ldp x19, x30, [sp], 16; ret; .cfi_endproc");
#endif

static void *volatile sink;

static void inner(void) { free(sink = malloc(40)); }

static void middle(void) {
    inner();
    odd_frame(inner);
    inner();
}

__attribute__((noipa)) static int outer(void) {
    odd_frame(middle);
    return 0;
}

int main(void) { return outer(); }
