//! What the dynamic loader has mapped, read from its own tables.

mod module;
pub mod next;
mod redirect;
mod symbols;

pub use module::{LOADER_CODE, Module, avoid_the_lock, find_loader, use_lock_free_lookup};
pub use redirect::{Redirection, bind_to_itself, rebind_weak, redefine, redirect};
pub use symbols::LinkedModule;
