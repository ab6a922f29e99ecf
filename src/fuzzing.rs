//! Runs a fuzzing target: under libFuzzer in the build that `.ci/fuzz` makes, and otherwise on a few seeded
//! changes to its seeds, which keeps the target working.

#![allow(unsafe_code)]

/// A target must neither panic nor hang, whatever its input.
#[cfg(not(fuzzing))]
pub fn run(seeds: &[Vec<u8>], target: impl Fn(&[u8])) {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    seeds.iter().for_each(|seed| target(seed));
    let config =
        Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let inputs = (select(seeds.to_vec()), prop::collection::vec(any::<(Index, u8)>(), 1..8));
    let test = |(mut input, changes): (Vec<u8>, Vec<(Index, u8)>)| {
        changes.iter().for_each(|(place, byte)| *place.get_mut(&mut input) = *byte);
        target(&input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, test).unwrap();
}

/// The working directory takes the corpus and any failing input. `FUZZER_ARGUMENTS` has libFuzzer's flags.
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
        // SAFETY: libFuzzer passes that many bytes.
        TARGET.with(|target| target.get().unwrap()(unsafe { std::slice::from_raw_parts(input, length) }));
        0
    }

    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{index}"), seed).unwrap();
    }
    TARGET.with(|place| place.set(Box::new(target)).ok());
    let line = format!("fuzzer {}", std::env::var("FUZZER_ARGUMENTS").unwrap());
    let mut words = Vec::from_iter(line.split(' ').map(|word| CString::new(word).unwrap().into_raw()));
    // SAFETY: there are that many strings, and they outlive the call.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut words.as_mut_ptr(), callback) };
}
