//! Turns the caller of a hook into the id of its stack.
//!
//! Stacks come from `.eh_frame`, with no frame pointers and no locks. Each return address is looked up
//! once, and becomes a [`Rule`](crate::arch::Rule) of four bytes.

pub mod capture;
pub mod cfi;
mod frame;
pub mod generations;
pub mod inspect;
pub mod reader;
mod recent;
mod rule_cache;
pub mod scratch;
mod shortcuts;
mod table;
#[cfg(test)]
mod table_tests;
mod trail;
