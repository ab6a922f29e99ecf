//! The command's side of AArch64.

pub mod decoder;
