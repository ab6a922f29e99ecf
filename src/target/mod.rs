//! Another process: reading it through `/proc`, holding its threads, entering it and scanning it.

pub mod attach;
pub mod libraries;
pub mod maps;
pub mod memory;
pub mod patch;
pub mod scan;
pub mod smaps;
pub mod status;
pub mod trace;
pub mod unwind;
