//! What the dynamic loader writes into a binary's tables when it loads it.

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::elf::Elf;

/// The key of both maps is the address of the word that the loader writes.
#[derive(Default)]
pub struct Relocations {
    /// The symbols that the loader looks up.
    symbols: FxHashMap<u64, String>,
    /// The addresses that the loader writes, where they lie within this same binary.
    addresses: FxHashMap<u64, u64>,
}

impl Relocations {
    pub fn of(file: &Elf) -> Option<Self> {
        let object = file.object().ok()?;
        let mut all = Self::default();
        let symbols = object.dynamic_symbol_table()?;
        for (word, relocation) in object.dynamic_relocations()? {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                all.addresses.insert(word, relocation.addend().cast_unsigned());
                continue;
            };
            let Ok(symbol) = symbols.symbol_by_index(index) else { continue };
            if let Ok(name) = symbol.name() {
                all.symbols.insert(word, name.to_owned());
            }
            if !symbol.is_undefined() {
                all.addresses.insert(word, symbol.address().wrapping_add_signed(relocation.addend()));
            }
        }
        Some(all)
    }

    pub fn symbol(&self, word: u64) -> Option<&str> {
        self.symbols.get(&word).map(String::as_str)
    }

    pub fn address(&self, word: u64) -> Option<u64> {
        self.addresses.get(&word).copied()
    }
}
