//! What compiled Rust expects to find, given that there is no `std`.

#![allow(unsafe_code)]

#[link(name = "c")]
unsafe extern "C" {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::arch::trap()
}
