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

mod client;

pub use client::{Recorded, Refused, discard, mark, pool_alloc, pool_free, scan, start, stop};
