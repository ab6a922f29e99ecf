//! Decides which blocks are recorded, and remembers their addresses until they are freed.

pub mod bitmap;
mod exponential;
pub mod observe;
pub mod sampler;
