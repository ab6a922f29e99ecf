//! Names from ELF symbol tables and from the maps that JIT compilers write for perf.

use std::borrow::Cow;
use std::cmp::Reverse;

use object::{Object, ObjectSymbol, SymbolKind};
use rangemap::RangeMap;

use super::bytes::{self, Bytes};
use super::elf::Elf;

pub struct Symbol {
    pub start: u64,
    pub size: u64,
    name: Bytes,
}

impl Symbol {
    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    /// Ranks several names for one address. The public name usually has the fewest underscores in front, and
    /// is the shortest.
    fn obscurity(&self) -> (usize, usize, &[u8]) {
        (self.name.iter().take_while(|&&byte| byte == b'_').count(), self.name.len(), &self.name)
    }

    fn covers(&self, address: u64) -> bool {
        address.checked_sub(self.start).is_some_and(|offset| offset < self.size)
    }
}

/// Symbols in order of address, with one name for each address.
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
        // Of the symbols at one address, keep the largest, and of those the least obscure.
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
        let entries = text.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
            let start = number(fields.next()?)?;
            let size = number(fields.next()?)?;
            Some((start..start.checked_add(size)?, fields.next()?.trim_ascii()))
        });
        // Code is replaced as it is optimized or collected, so the last line about an address wins.
        let latest: RangeMap<_, _> = entries.filter(|(range, _)| !range.is_empty()).collect();
        let symbols = latest.into_iter().map(|(range, name)| Symbol {
            start: range.start,
            size: range.end - range.start,
            name: bytes::share(&text, name),
        });
        Self(symbols.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        self.0.iter().find(|symbol| *symbol.name == *name.as_bytes())
    }

    /// The symbol that covers an address. An address in a gap between two symbols has none.
    pub fn covering(&self, address: u64) -> Option<&Symbol> {
        let after = self.0.partition_point(|symbol| symbol.start <= address);
        self.0[..after].last().filter(|symbol| symbol.covers(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_line_of_a_perf_map_wins_wherever_it_starts() {
        let text = "1040 20 old\r\n1000 100 new\n\n1080 10 newest\n1000 0 empty\nnonsense\n";
        let table = SymbolTable::of_perf_map(bytes::owned(text.into()));
        let name = |address| table.covering(address).map(|symbol| symbol.name().into_owned());
        assert_eq!([0x1048, 0x1088, 0x10f0].map(|address| name(address).unwrap()), ["new", "newest", "new"]);
        assert_eq!(name(0x1100), None);
    }
}
