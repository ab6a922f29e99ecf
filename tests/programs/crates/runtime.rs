// The least that an async runtime does. A test builds it inside a registry's folder, as `smol`.
use std::future::Future;
use std::task::{Context, Waker};

#[inline(never)]
pub fn block_on(future: impl Future<Output = ()>) {
    let polled = std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    assert!(std::hint::black_box(polled).is_ready());
}
