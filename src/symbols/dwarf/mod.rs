//! One module's DWARF, with the dwz, `.dwo` and `.dwp` files that complete it.

mod definitions;
mod entry;
pub mod location;
mod sections;
mod split;
mod units;

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use anyhow::{Context as _, Result};
use gimli::{DwarfFileType, UnitRef};

pub use self::definitions::Definitions;
pub use self::entry::{Entry, EntryId, Language, MAX_LINKS};
use self::split::SplitUnits;
use self::units::{Unit, Units};
use super::bytes::Bytes;
use super::elf::Elf;
use super::locate::Locator;
use crate::format::Module;

/// One function at an address, as DWARF tells it.
#[derive(Clone, Default)]
pub struct Call<'a> {
    /// The function's name, which is mangled where the compiler gave a linkage name.
    pub symbol: Option<Bytes>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    /// The function, or its inlined instance.
    pub entry: Option<Entry<'a>>,
}

pub struct DebugInfo {
    context: Context<Bytes>,
    units: Units,
    split_units: SplitUnits,
}

impl DebugInfo {
    pub fn load(file: &Elf, module: &Module, locator: &Rc<Locator>) -> Result<Self> {
        let mut dwarf = sections::load(file)?;
        if let Some(link) = file.shared_link()? {
            let shared = locator.shared_debug_file(module, &link).file();
            let shared = shared.with_context(|| format!("it needs {}", link.path.display()))?;
            dwarf.load_sup(sections::plain(&shared))?;
        }
        let dwarf = Arc::new(dwarf);
        let units = Units::of(&dwarf);
        let split_units = SplitUnits::new(module, locator, units.count());
        Ok(Self { context: Context::from_arc_dwarf(dwarf)?, units, split_units })
    }

    /// The file of the first split unit that was needed and could not be found.
    pub fn missing_split_unit(&self) -> Option<&Path> {
        self.split_units.first_missing()
    }

    /// The functions at an address, innermost first.
    pub fn calls(&self, address: u64) -> gimli::Result<Vec<Call<'_>>> {
        let mut frames = self.complete(self.context.find_frames(address))?;
        let unit =
            self.complete(self.context.find_dwarf_and_unit(address)).and_then(|unit| self.own_copy(unit));
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let location = frame.location.as_ref();
            calls.push(Call {
                symbol: frame.function.map(|function| function.name),
                file: location.and_then(|location| location.file),
                line: location.and_then(|location| location.line),
                entry: unit.zip(frame.dw_die_offset).and_then(|(unit, offset)| Entry::at(unit, offset)),
            });
        }
        Ok(calls)
    }

    /// Our own copy of a unit that addr2line found, in which references can be followed.
    fn own_copy(&self, found: UnitRef<Bytes>) -> Option<Unit<'_>> {
        let units = match found.dwarf.file_type {
            DwarfFileType::Main => &self.units,
            DwarfFileType::Dwo => &self.split_units.get(found.dwo_id?)?.units,
        };
        units.same_as(found.unit)
    }

    /// Runs a lookup to its end, loading the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Bytes>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup =
                        continuation.resume(self.split_units.load(&load).map(|split| split.dwarf.clone()));
                }
            }
        }
    }
}
