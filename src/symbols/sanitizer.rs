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
    /// The functions that decide as they run.
    pub unreadable: Vec<&'static str>,
}

pub fn setup_of(binary: &Binary) -> SanitizerSetup {
    let mut unreadable = Vec::new();
    let mut result_of = |name| {
        let (start, set) = (binary.function_named(name)?, binary.instruction_set()?);
        let result = set.constant_result(binary.code(start), start, &|address| binary.word(address));
        unreadable.extend(result.is_none().then_some(name));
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
    let call = return_address.saturating_sub(1);
    let inlined = binary
        .calls(call)
        .into_iter()
        .filter_map(|call| Some(String::from_utf8_lossy(&call.symbol?).into_owned()));
    let symbols = inlined.chain(binary.functions().covering(call).map(|symbol| symbol.name().into_owned()));
    symbols.filter_map(|symbol| names::with_parameters(&symbol)).collect()
}

/// The function that the call before a return address leads to, as in `calloc` or `operator new(unsigned long)`.
pub fn callee(binary: &Binary, return_address: u64) -> Option<String> {
    /// The length of `call *slot(%rip)`, which is what `-fno-plt` gives.
    const INDIRECT_CALL_BYTES: u64 = 6;
    let set = binary.instruction_set()?;
    let target = set
        .call_before(&|address| binary.code(address), return_address)
        .map(Target::Direct)
        .or_else(|| {
            let start = return_address.checked_sub(INDIRECT_CALL_BYTES)?;
            match set.decode(binary.code(start), start).filter(|call| call.end == return_address)?.flow {
                Flow::Call(target) => Some(target),
                _ => None,
            }
        })?;
    let symbol = binary.symbol_called(target)?;
    Some(names::with_parameters(&symbol).unwrap_or(symbol))
}
