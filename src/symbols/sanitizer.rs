//! What a program has prepared for LeakSanitizer, and the names that LeakSanitizer's patterns match.
//!
//! The program's functions are never run. Their code is read, which is enough when they return a constant.

use std::ffi::CStr;

use super::binary::Binary;
use super::names;
use crate::arch::instruction::{Flow, Target};

pub const DEFAULT_SUPPRESSIONS: &str = "__lsan_default_suppressions";
pub const IS_TURNED_OFF: &str = "__lsan_is_turned_off";

/// What a program's own functions would tell LeakSanitizer.
#[derive(Default)]
pub struct SanitizerSetup {
    pub suppressions: String,
    pub is_turned_off: bool,
    /// The functions whose results are not constant, and so cannot be read from their code.
    pub unreadable: Vec<&'static str>,
}

pub fn setup_of(binary: &Binary) -> SanitizerSetup {
    let mut unreadable = Vec::new();
    let mut result_of = |name| {
        let start = binary.function_named(name)?;
        let instruction_set = binary.instruction_set()?;
        let result =
            instruction_set.constant_result(binary.code(start), start, &|address| binary.word(address));
        if result.is_none() {
            unreadable.push(name);
        }
        result.filter(|&result| result != 0)
    };
    let text =
        result_of(DEFAULT_SUPPRESSIONS).and_then(|at| CStr::from_bytes_until_nul(binary.code(at)).ok());
    let is_turned_off = result_of(IS_TURNED_OFF).is_some();
    SanitizerSetup {
        suppressions: text.unwrap_or_default().to_string_lossy().into(),
        is_turned_off,
        unreadable,
    }
}

/// The C++ functions at a return address with their parameters, as in `Cache::fill(int)`.
pub fn full_names(binary: &Binary, return_address: u64) -> Vec<String> {
    let address = return_address.saturating_sub(1);
    let mut full_names = Vec::new();
    for symbol in binary.calls(address).into_iter().filter_map(|call| call.symbol) {
        full_names.extend(names::with_parameters(&String::from_utf8_lossy(&symbol)));
    }
    if let Some(symbol) = binary.functions().covering(address) {
        full_names.extend(names::with_parameters(&symbol.name()));
    }
    full_names
}

/// The function that the call before a return address leads to, as in `calloc` or `operator new(unsigned long)`.
pub fn callee(binary: &Binary, return_address: u64) -> Option<String> {
    let symbol = binary.symbol_called(call_target(binary, return_address)?)?;
    Some(names::with_parameters(&symbol).unwrap_or(symbol))
}

/// The target of the call before a return address.
fn call_target(binary: &Binary, return_address: u64) -> Option<Target> {
    /// The length of `call *slot(%rip)`, which is what `-fno-plt` gives.
    const INDIRECT_CALL_BYTES: u64 = 6;
    let instruction_set = binary.instruction_set()?;
    if let Some(target) = instruction_set.call_before(&|address| binary.code(address), return_address) {
        return Some(Target::Direct(target));
    }
    let start = return_address.checked_sub(INDIRECT_CALL_BYTES)?;
    let instruction = instruction_set.decode(binary.code(start), start)?;
    match instruction.flow {
        Flow::Call(target) if instruction.end == return_address => Some(target),
        _ => None,
    }
}
