//! Steer a recording of the memrec heap profiler from inside the program, and show it the memory
//! that a preloaded library cannot see.
//!
//! Depend on this crate with `default-features = false`: it then has no dependencies and needs no
//! `std`. When the program is not being recorded, its calls do nothing.
//!
//! ```
//! // Under `memrec record --delay -1`, only the middle is profiled.
//! memrec::start().ok();
//! let rows = vec![0u64; 1000];
//! memrec::mark(c"loaded").ok();
//! memrec::stop().ok();
//! # assert_eq!(rows.len(), 1000);
//! ```

#![cfg_attr(not(test), no_std)]

// `build.rs` builds this file a second time, with `memrec_agent` set, as the injected library.
#[cfg(any(memrec_agent, all(test, feature = "tool")))]
#[cfg_attr(test, allow(dead_code, reason = "tests export no hooks"))]
mod agent;
#[cfg(not(memrec_agent))]
mod client;
#[cfg(any(memrec_agent, all(test, feature = "tool")))]
#[allow(dead_code, reason = "the recorder uses the other half")]
mod wire;

#[cfg(not(memrec_agent))]
pub use client::{Recorded, Refused, discard, mark, pool_alloc, pool_free, scan, start, stop};
