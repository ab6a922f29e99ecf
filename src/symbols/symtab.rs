//! Names from ELF symbol tables and from the maps that JIT compilers write for perf.

use std::borrow::Cow;
use std::cmp::Reverse;

use object::{Object, ObjectSymbol, SymbolKind};

use super::bytes::{self, Bytes};
use super::elf::Elf;

pub struct Symbol {
    pub start: u64,
    size: u64,
    name: Bytes,
}

impl Symbol {
    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    /// Of several names for one thing, the public one has the fewest underscores in front.
    fn obscurity(&self) -> (usize, usize, &[u8]) {
        (self.name.iter().take_while(|&&byte| byte == b'_').count(), self.name.len(), &self.name)
    }

    fn covers(&self, address: u64) -> bool {
        address.checked_sub(self.start).is_some_and(|offset| offset < self.size)
    }
}

/// Sorted by address.
#[derive(Default)]
pub struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    pub fn of<'a>(files: impl Iterator<Item = &'a Elf>, kind: SymbolKind) -> Self {
        let mut symbols = Vec::new();
        for file in files {
            let Ok(object) = file.object() else { continue };
            let all = object.symbols().chain(object.dynamic_symbols());
            let wanted =
                all.filter(|symbol| symbol.kind() == kind && symbol.size() > 0 && !symbol.is_undefined());
            symbols.extend(wanted.filter_map(|symbol| {
                let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
                Some(Symbol {
                    start: symbol.address(),
                    size: symbol.size(),
                    name: bytes::share(file.bytes(), name),
                })
            }));
        }
        let order = |symbol: &Symbol| (symbol.start, Reverse(symbol.size));
        symbols
            .sort_unstable_by(|a, b| order(a).cmp(&order(b)).then_with(|| a.obscurity().cmp(&b.obscurity())));
        symbols.dedup_by_key(|symbol| symbol.start);
        Self(symbols)
    }

    /// Reads lines of `START SIZE NAME`, in hexadecimal.
    pub fn of_perf_map(text: Bytes) -> Self {
        let number =
            |field: &[u8]| u64::from_str_radix(str::from_utf8(field).ok()?.trim_start_matches("0x"), 16).ok();
        // Code is replaced as it is optimized, so the last line about an address wins.
        let lines = text.rsplit(|&byte| byte == b'\n');
        let mut symbols: Vec<_> = lines
            .filter_map(|line| {
                let mut fields = line.splitn(3, |&byte| byte == b' ');
                let (start, size) = (number(fields.next()?)?, number(fields.next()?)?);
                Some(Symbol { start, size, name: bytes::share(&text, fields.next()?.trim_ascii()) })
            })
            .collect();
        symbols.sort_by_key(|symbol| symbol.start);
        symbols.dedup_by_key(|symbol| symbol.start);
        Self(symbols)
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        self.0.iter().find(|symbol| *symbol.name == *name.as_bytes())
    }

    /// The symbol whose extent covers an address; never a mere neighbour.
    pub fn covering(&self, address: u64) -> Option<&Symbol> {
        let after = self.0.partition_point(|symbol| symbol.start <= address);
        self.0[..after].last().filter(|symbol| symbol.covers(address))
    }
}
