//! Another process: reading it through `/proc`, holding its threads, entering it and scanning it.

pub mod attach;
pub mod maps;
pub mod scan;
pub mod status;
pub mod trace;
