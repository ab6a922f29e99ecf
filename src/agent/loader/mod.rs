//! What the dynamic loader has mapped, read from its own tables.

mod module;
pub mod next;
mod redirect;
mod symbols;

pub use module::{Module, avoid_the_lock, use_lock_free_lookup};
pub use redirect::{Redirection, redefine, redirect};
pub use symbols::LinkedModule;
