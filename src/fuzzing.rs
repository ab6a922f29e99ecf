//! Runs a fuzzing target, which must neither panic nor hang, whatever its input.
//!
//! The build that `.ci/fuzz` makes runs the target under libFuzzer. An ordinary test build runs it on its seeds
//! and on a few mutations of them, so that a broken target is noticed.

#![allow(unsafe_code)]

/// Runs the target on the seeds, and on copies of them in which a few bytes are changed.
#[cfg(not(fuzzing))]
pub fn run(seeds: &[Vec<u8>], target: impl Fn(&[u8])) {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    for seed in seeds {
        target(seed);
    }
    let config =
        Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let inputs = (select(seeds.to_vec()), prop::collection::vec(any::<(Index, u8)>(), 1..8));
    let test = |(mut input, changes): (Vec<u8>, Vec<(Index, u8)>)| {
        for (place, byte) in changes {
            *place.get_mut(&mut input) = byte;
        }
        target(&input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, test).unwrap();
}

/// Runs the target under libFuzzer, with the flags in `FUZZER_ARGUMENTS`. The corpus and any failing input
/// are written to the working directory.
#[cfg(fuzzing)]
pub fn run(seeds: &[Vec<u8>], target: impl Fn(&[u8]) + 'static) {
    use std::cell::OnceCell;
    use std::ffi::{CString, c_char, c_int};

    type Callback = extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, words: *mut *mut *mut c_char, callback: Callback) -> c_int;
    }
    thread_local!(static TARGET: OnceCell<Box<dyn Fn(&[u8])>> = OnceCell::new());
    extern "C" fn callback(input: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes a pointer to `length` bytes, which stay valid until this function returns.
        let input = unsafe { std::slice::from_raw_parts(input, length) };
        TARGET.with(|target| target.get().unwrap()(input));
        0
    }

    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{index}"), seed).unwrap();
    }
    TARGET.with(|place| place.set(Box::new(target)).ok());
    let line = format!("fuzzer {}", std::env::var("FUZZER_ARGUMENTS").unwrap());
    let mut words = Vec::from_iter(line.split(' ').map(|word| CString::new(word).unwrap().into_raw()));
    let mut count = words.len() as c_int;
    // SAFETY: `words` holds `count` terminated strings, which are never freed, and it outlives the call.
    unsafe { LLVMFuzzerRunDriver(&mut count, &mut words.as_mut_ptr(), callback) };
}
