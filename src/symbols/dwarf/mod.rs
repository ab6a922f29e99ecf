//! One module's DWARF, with the dwz, `.dwo` and `.dwp` files that complete it.

mod definitions;
mod entry;
pub mod evaluation;
pub mod location;
mod sections;
mod split;
mod statics;
mod units;

use std::cell::{Cell, OnceCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result};
use gimli::{Dwarf, DwarfFileType, UnitOffset, UnitRef};

pub use self::definitions::Definitions;
pub use self::entry::{Entry, EntryId, Language, MAX_LINKS};
use self::split::SplitUnits;
use self::statics::Statics;
pub use self::statics::Storage;
use self::units::{Unit, Units};
use super::bytes::Bytes;
use super::elf::{Elf, path_of};
use super::locate::Locator;
use crate::format::Module;

/// What DWARF says about one of the functions at an address. There are several where calls were inlined.
#[derive(Clone, Default)]
pub struct FunctionAtAddress<'a> {
    /// The function's name, which is mangled where the compiler gave a linkage name.
    pub symbol: Option<Bytes>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    /// The function, or its inlined instance.
    pub entry: Option<Entry<'a>>,
}

pub struct DebugInfo {
    dwarf: Arc<Dwarf<Bytes>>,
    context: Context<Bytes>,
    units: Units,
    split_units: SplitUnits,
    has_all_split_units: Cell<bool>,
    statics: OnceCell<Statics>,
    describes_types: OnceCell<bool>,
}

impl DebugInfo {
    pub fn load(file: &Elf, module: &Module, locator: &Rc<Locator>) -> Result<Self> {
        let left = locator.memory_left.get().checked_sub(file.memory_for_dwarf()?);
        locator.memory_left.set(left.context("there is too little memory for it")?);
        let mut dwarf = sections::load(file)?;
        if let Some(link) = file.shared_link()? {
            let shared = locator.shared_debug_file(module, &link).file();
            let shared = shared.with_context(|| format!("it needs {}", link.path.display()))?;
            dwarf.load_sup(sections::plain(&shared))?;
        }
        let dwarf = Arc::new(dwarf);
        let units = Units::of(&dwarf);
        let split_units = SplitUnits::new(module, locator, units.count());
        let context = Context::from_arc_dwarf(dwarf.clone())?;
        Ok(Self {
            dwarf,
            context,
            units,
            split_units,
            has_all_split_units: Cell::new(false),
            statics: OnceCell::new(),
            describes_types: OnceCell::new(),
        })
    }

    /// The file of the first split unit that was needed and could not be found.
    pub fn missing_split_unit(&self) -> Option<&Path> {
        self.split_units.first_missing()
    }

    /// The functions at an address, innermost first.
    pub fn calls(&self, address: u64) -> gimli::Result<Vec<FunctionAtAddress<'_>>> {
        let mut frames = self.complete(self.context.find_frames(address))?;
        let unit =
            self.complete(self.context.find_dwarf_and_unit(address)).and_then(|unit| self.own_copy(unit));
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let location = frame.location.as_ref();
            calls.push(FunctionAtAddress {
                symbol: frame.function.map(|function| function.name),
                file: location.and_then(|location| location.file),
                line: location.and_then(|location| location.line),
                entry: unit.zip(frame.dw_die_offset).and_then(|(unit, offset)| Entry::at(unit, offset)),
            });
        }
        Ok(calls)
    }

    /// The entry with this id, if it belongs to this module.
    pub fn entry(&self, id: EntryId) -> Option<Entry<'_>> {
        self.loaded_units().find_map(|units| id.find_in(units))
    }

    /// The last global or thread-local that begins at or before an address, and where it begins.
    pub fn static_variable(&self, storage: Storage, address: u64) -> Option<(u64, Entry<'_>)> {
        let statics = self.statics.get_or_init(|| {
            self.load_all_split_units();
            Statics::of(self.loaded_units())
        });
        let (start, id) = statics.before(storage, address)?;
        Some((start, self.entry(id)?))
    }

    /// Whether any unit describes types. A build with only line tables or with `-g1` has none.
    pub fn describes_types(&self) -> bool {
        *self.describes_types.get_or_init(|| {
            self.load_all_split_units();
            let has_types = |units: &Units, index| units.read_once(index, find_pointer_type).is_some();
            self.loaded_units().any(|units| (0..units.count()).any(|index| has_types(units, index)))
        })
    }

    /// Calls `visit` with each folder that has source files of this module's.
    pub fn visit_source_folders(&self, mut visit: impl FnMut(&str)) {
        for index in 0..self.units.count() {
            self.units.read_once(index, |unit| {
                let listed = unit.line_program.iter().flat_map(|lines| lines.header().include_directories());
                let listed = listed.filter_map(|folder| unit.attr_string(folder.clone()).ok());
                for folder in listed.chain(unit.comp_dir.clone()) {
                    visit(&path_of(&folder).to_string_lossy());
                }
                Some(())
            });
        }
    }

    /// Whether the name of any function, inlined or not, or the path of any source file passes a test.
    pub fn has_name_that(&self, passes: &dyn Fn(&str) -> bool) -> bool {
        self.has_source_file_that(passes) || self.has_function_that(passes)
    }

    fn has_source_file_that(&self, passes: &dyn Fn(&str) -> bool) -> bool {
        // Most lines are in the same file as the line before, which need not be tested again.
        let mut previous_file = None;
        for (_, _, location) in self.context.find_location_range(0, u64::MAX).into_iter().flatten() {
            if location.file != previous_file && location.file.is_some_and(passes) {
                return true;
            }
            previous_file = location.file;
        }
        false
    }

    fn has_function_that(&self, passes: &dyn Fn(&str) -> bool) -> bool {
        self.load_all_split_units();
        let units =
            self.loaded_units().flat_map(|units| (0..units.count()).filter_map(|index| units.unit(index)));
        let mut functions = units.flat_map(|unit| Entry::all_tagged(unit, gimli::DW_TAG_subprogram));
        functions.any(|function| {
            let names = [function.linkage_name(), function.qualified_name()];
            names.iter().flatten().any(|name| passes(name))
        })
    }

    /// The units of the main debug file, and those of each split file that has been loaded so far.
    fn loaded_units(&self) -> impl Iterator<Item = &Units> {
        std::iter::once(&self.units).chain(self.split_units.all_loaded().map(|split| &split.units))
    }

    pub fn load_all_split_units(&self) {
        if self.has_all_split_units.replace(true) {
            return;
        }
        for index in 0..self.units.count() {
            self.units.read_once(index, |skeleton| {
                let split = self.split_units.load(&SplitDwarfLoad {
                    dwo_id: skeleton.dwo_id?,
                    comp_dir: skeleton.comp_dir.clone(),
                    path: skeleton.dwo_name().ok()?.and_then(|name| skeleton.attr_string(name).ok()),
                    parent: self.dwarf.clone(),
                })?;
                split.units.split_from(skeleton.unit);
                Some(())
            });
        }
    }

    /// Our own copy of a unit that addr2line has found. Only our copies can follow references to other units.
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
                    let split = self.split_units.load(&load);
                    lookup = continuation.resume(split.map(|split| split.dwarf.clone()));
                }
            }
        }
    }
}

/// The offset of the first pointer type that a unit describes.
fn find_pointer_type(unit: UnitRef<Bytes>) -> Option<UnitOffset> {
    let mut entries = unit.entries_raw(None).ok()?;
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        if abbreviation.tag() == gimli::DW_TAG_pointer_type {
            return Some(offset);
        }
        entries.skip_attributes(abbreviation.attributes()).ok()?;
    }
    None
}
