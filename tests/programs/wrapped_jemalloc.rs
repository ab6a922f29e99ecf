// Forgets 100 blocks of 1 MiB, which come from a jemalloc that is linked in and wrapped.
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

extern "C" {
    fn mallocx(size: usize, flags: i32) -> *mut u8;
    fn sdallocx(block: *mut u8, size: usize, flags: i32);
}

struct Jemalloc;

unsafe impl GlobalAlloc for Jemalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        mallocx(layout.size(), 0)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        sdallocx(block, layout.size(), 0)
    }
}

#[global_allocator]
static ALLOCATOR: memrec::Recorded<Jemalloc> = memrec::Recorded(Jemalloc);

fn main() {
    (0..100).for_each(|_| std::mem::forget(black_box(vec![1u8; 1 << 20])));
}
