//! Has a global allocator of its own, or with `--cfg system` the system's, inside `memrec::Recorded`.
//! With an argument, it works once for each byte of its input, and echoes that.
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Bump(AtomicUsize);

static mut ARENA: [u128; 1 << 16] = [0; 1 << 16];

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        (&raw mut ARENA).cast::<u8>().add(self.0.fetch_add(layout.size().next_multiple_of(16), Ordering::Relaxed))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// What gives a linked-in mimalloc away.
#[no_mangle]
#[inline(never)]
pub extern "C" fn mi_malloc() -> usize {
    black_box(7)
}

#[cfg(system)]
#[global_allocator]
static ALLOCATOR: memrec::Recorded<System> = memrec::Recorded(System);
#[cfg(wrapped)]
#[global_allocator]
static ALLOCATOR: memrec::Recorded<Bump> = memrec::Recorded(Bump(AtomicUsize::new(0)));
#[cfg(hidden)]
#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));

#[inline(never)]
fn work() {
    drop(black_box(vec![0u8; 1000]));
    let mut grown = black_box(Vec::<u8>::with_capacity(100));
    grown.reserve_exact(5000);
    black_box(grown.leak());
}

fn main() {
    if std::env::args().len() > 1 {
        for letter in std::io::stdin().bytes() {
            work();
            std::io::stdout().write_all(&[letter.unwrap()]).and(std::io::stdout().flush()).unwrap();
        }
        return;
    }
    work();
    let steered = memrec::mark(c"worked").and(memrec::stop());
    work();
    println!("{} {}", steered.is_ok(), mi_malloc());
}
