//! Steer a [memrec](https://crates.io/crates/memrec) recording from inside the program.
