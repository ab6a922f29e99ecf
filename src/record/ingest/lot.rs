//! Random choices that come out the same whenever they are made about the same block.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A number from 0 to 1 that depends only on `key`, and is evenly spread over all keys.
#[inline]
pub fn lot(key: impl Hash) -> f64 {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
    hash as f64 / u64::MAX as f64
}
