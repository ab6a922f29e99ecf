//! The recording on disk: one writer and one streaming reader. `docs/format.md` describes the bytes.

pub mod chunk;
mod decode;
mod encode;
mod model;
mod reader;
mod tag;
#[cfg(test)]
pub mod testing;

pub use encode::Encoder;
pub use model::*;
pub use reader::{Cursor, Ending, Reader};
