//! Stacks from `.eh_frame`, with no frame pointers and no locks. Each return address is looked up
//! once, and becomes a [`rule::Rule`] of four bytes.

mod cache;
pub mod cfi;
mod memory;
mod rule;
mod trail;

pub use cache::{cached_rule, forget_rules};
pub use memory::{KnownStack, StackReader};
pub use rule::{Registers, Rule};
pub use trail::{Link, Source, Trail};
