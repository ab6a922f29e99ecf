//! One module's DWARF, with the dwz, `.dwo` and `.dwp` files that complete it.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result};
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use object::Object;
use rustc_hash::FxHashMap;

use super::cache;
use super::elf::Elf;
use super::entry::{Entry, Slice, Units};
use super::find::{Finder, path_of};
use crate::format::Module;

/// One function at an address, as DWARF tells it.
#[derive(Clone, Copy)]
pub struct Call {
    /// Mangled, where the compiler gave a linkage name.
    pub symbol: Option<&'static [u8]>,
    pub file: Option<&'static str>,
    pub line: Option<u32>,
    /// The function, or its inlined instance.
    pub entry: Option<Entry>,
}

pub struct DebugInfo {
    context: &'static Context<Slice>,
    module: Module,
    finder: Rc<Finder>,
    package: OnceCell<Option<DwarfPackage<Slice>>>,
    /// For the module's own DWARF and each split unit's, by the address of its sections.
    units: RefCell<FxHashMap<*const Dwarf<Slice>, &'static Units>>,
    /// The first split unit's file that could not be found.
    pub missing_split: OnceCell<PathBuf>,
}

fn sections(file: &Elf<'static>, split: bool) -> impl Fn(SectionId) -> Result<Slice> {
    move |id| {
        let unused = matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo | SectionId::DebugNames);
        let name = if split { id.dwo_name() } else { Some(id.name()) };
        let bytes = name.filter(|_| !unused).map(|name| file.section(name)).transpose()?;
        Ok(Slice::new(bytes.unwrap_or_default(), LittleEndian))
    }
}

/// A module's own sections. Inflating `.debug_info` takes as long as all the others together, so it
/// has a thread to itself.
fn own_sections(file: &Elf<'static>) -> Result<Dwarf<Slice>> {
    let load = sections(file, false);
    let others = |id| if id == SectionId::DebugInfo { Ok(Slice::new(&[], LittleEndian)) } else { load(id) };
    let (info, dwarf) = std::thread::scope(|scope| {
        let dwarf = std::thread::Builder::new().spawn_scoped(scope, || Dwarf::load(others));
        (load(SectionId::DebugInfo), dwarf.map(|thread| thread.join().expect("loading does not panic")))
    });
    Ok(Dwarf { debug_info: info?.into(), ..dwarf?? })
}

impl DebugInfo {
    pub fn load(file: &Elf<'static>, module: &Module, finder: &Rc<Finder>) -> Result<Self> {
        let mut dwarf = own_sections(file)?;
        if let Some((link, id)) = file.object.gnu_debugaltlink()? {
            let link = path_of(link);
            let shared = finder.shared_debug_file(module, link, id).file();
            let shared = shared.with_context(|| format!("it needs {}", link.display()))?;
            dwarf.load_sup(sections(&shared, false))?;
        }
        Ok(Self {
            context: Box::leak(Box::new(Context::from_dwarf(dwarf)?)),
            module: module.clone(),
            finder: finder.clone(),
            package: OnceCell::new(),
            units: RefCell::default(),
            missing_split: OnceCell::new(),
        })
    }

    /// The functions at an address, innermost first.
    pub fn calls(&self, address: u64) -> gimli::Result<Vec<Call>> {
        let mut frames = self.complete(self.context.find_frames(address))?;
        let unit = self.complete(self.context.find_dwarf_and_unit(address));
        let unit = unit.map(|unit| {
            let mut known = self.units.borrow_mut();
            known.entry(unit.dwarf).or_insert_with(|| Units::of(unit.dwarf)).adopt(unit)
        });
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let location = frame.location.as_ref();
            calls.push(Call {
                symbol: frame.function.map(|function| function.name.slice()),
                file: location.and_then(|location| location.file),
                line: location.and_then(|location| location.line),
                entry: unit.flatten().zip(frame.dw_die_offset).and_then(|(unit, offset)| unit.entry(offset)),
            });
        }
        Ok(calls)
    }

    /// Runs a lookup to its end, loading the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Slice>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        }
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Slice>) -> Option<Dwarf<Slice>> {
        let package = self.package.get_or_init(|| self.load_package(load));
        if let Some(Ok(Some(dwarf))) =
            package.as_ref().map(|package| package.find_cu(load.dwo_id, &load.parent))
        {
            return Some(dwarf);
        }
        let name = path_of(load.path?.slice());
        let built = path_of(load.comp_dir.map_or(&[], |folder| folder.slice())).join(name);
        let beside = self.module.path().with_file_name(name.file_name()?);
        let loaded = OnceCell::new();
        self.finder.elf(&format!("{:016x}.dwo", load.dwo_id.0), [built.clone(), beside], None, |file| {
            let Ok(mut dwarf) = Dwarf::load(sections(file, true)) else { return false };
            dwarf.make_dwo(&load.parent);
            let first = dwarf.units().next().ok().flatten().and_then(|header| dwarf.unit(header).ok());
            first.is_some_and(|unit| unit.dwo_id == Some(load.dwo_id)) && loaded.set(dwarf).is_ok()
        });
        if loaded.get().is_none() {
            self.missing_split.set(built).ok();
        }
        loaded.into_inner()
    }

    /// A package has no build id, so it is known by holding the unit that is asked for.
    fn load_package(&self, load: &SplitDwarfLoad<Slice>) -> Option<DwarfPackage<Slice>> {
        let name = format!("{}.dwp", cache::key(&self.module.identity)?);
        let loaded = OnceCell::new();
        self.finder.elf(&name, [self.module.path().with_added_extension("dwp")], None, |file| {
            DwarfPackage::load(sections(file, true), Slice::new(&[], LittleEndian)).is_ok_and(|package| {
                package.cu_index.find(load.dwo_id.0).is_some() && loaded.set(package).is_ok()
            })
        });
        loaded.into_inner()
    }
}
