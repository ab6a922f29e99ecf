//! Split DWARF: the `.dwo` and `.dwp` files in which a build left most of each unit.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, DwoId, Section};
use rustc_hash::FxHashMap;

use super::sections;
use super::units::Units;
use crate::format::Module;
use crate::symbols::bytes::{self, Bytes};
use crate::symbols::elf::path_of;
use crate::symbols::locate::{self, Locator};

/// One module's split units, each loaded when it is first needed.
pub struct SplitUnits {
    module: Module,
    locator: Rc<Locator>,
    package: OnceCell<Option<DwarfPackage<Bytes>>>,
    /// Has a slot for each of the module's units. The slots are filled in the order in which units are asked
    /// for, and a slot holds `None` if its unit was not found.
    loaded: Vec<OnceCell<Option<Box<SplitUnit>>>>,
    /// The index in `loaded` of each unit that has been asked for.
    slots_by_id: RefCell<FxHashMap<DwoId, usize>>,
    first_missing: OnceCell<PathBuf>,
}

pub struct SplitUnit {
    pub dwarf: Arc<Dwarf<Bytes>>,
    pub units: Units,
}

impl SplitUnits {
    pub fn new(module: &Module, locator: &Rc<Locator>, unit_count: usize) -> Self {
        Self {
            module: module.clone(),
            locator: locator.clone(),
            package: OnceCell::new(),
            loaded: std::iter::repeat_with(OnceCell::new).take(unit_count).collect(),
            slots_by_id: RefCell::default(),
            first_missing: OnceCell::new(),
        }
    }

    /// The first unit's file that could not be found.
    pub fn first_missing(&self) -> Option<&Path> {
        self.first_missing.get().map(PathBuf::as_path)
    }

    /// A unit that has been loaded before.
    pub fn get(&self, id: DwoId) -> Option<&SplitUnit> {
        let slot = *self.slots_by_id.borrow().get(&id)?;
        self.loaded.get(slot)?.get()?.as_deref()
    }

    /// Every unit that has been loaded.
    pub fn all_loaded(&self) -> impl Iterator<Item = &SplitUnit> {
        self.loaded.iter().map_while(OnceCell::get).filter_map(Option::as_deref)
    }

    pub fn load(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<&SplitUnit> {
        let mut slots_by_id = self.slots_by_id.borrow_mut();
        let next_slot = slots_by_id.len();
        let slot = *slots_by_id.entry(wanted.dwo_id).or_insert(next_slot);
        let loaded = self.loaded.get(slot)?.get_or_init(|| {
            let dwarf = Arc::new(self.find_in_package(wanted).or_else(|| self.find_file(wanted))?);
            Some(Box::new(SplitUnit { units: Units::of(&dwarf), dwarf }))
        });
        loaded.as_deref()
    }

    fn find_in_package(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let package = self.package.get_or_init(|| self.find_package(wanted.dwo_id)).as_ref()?;
        package.find_cu(wanted.dwo_id, &wanted.parent).ok()?
    }

    /// Finds the `.dwp` file. It has no build id, so a file is accepted if it holds the unit that is asked
    /// for.
    fn find_package(&self, id: DwoId) -> Option<DwarfPackage<Bytes>> {
        let name = format!("{}.dwp", locate::stored_name(&self.module.identity)?);
        let found = OnceCell::new();
        self.locator.elf(&name, [self.module.path().with_added_extension("dwp")], None, |file| {
            let Ok(package) = DwarfPackage::load(sections::split(file), bytes::empty()) else { return false };
            package.cu_index.find(id.0).is_some() && found.set(package).is_ok()
        });
        found.into_inner()
    }

    fn find_file(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let name = path_of(wanted.path.as_ref()?);
        let where_built = path_of(wanted.comp_dir.as_deref().unwrap_or_default()).join(name);
        let beside_binary = self.module.path().with_file_name(name.file_name()?);
        let stored_name = format!("{:016x}.dwo", wanted.dwo_id.0);
        let found = OnceCell::new();
        self.locator.elf(&stored_name, [where_built.clone(), beside_binary], None, |file| {
            let Ok(mut dwarf) = Dwarf::load(sections::split(file)) else { return false };
            dwarf.make_dwo(&wanted.parent);
            with_unit_first(dwarf, wanted.dwo_id).is_some_and(|dwarf| found.set(dwarf).is_ok())
        });
        if found.get().is_none() {
            self.first_missing.set(where_built).ok();
        }
        found.into_inner()
    }
}

/// Moves the unit with this id to the front of a split file. addr2line always takes the first unit, but with
/// `-fdebug-types-section` the units of types come first. Moving is safe because no unit refers to another by
/// offset.
fn with_unit_first(dwarf: Dwarf<Bytes>, id: DwoId) -> Option<Dwarf<Bytes>> {
    let mut units = dwarf.units().map_while(Result::ok).filter_map(|header| dwarf.unit(header).ok());
    let start = units.find(|unit| unit.dwo_id == Some(id))?.header.offset().0;
    if start == 0 {
        return Some(dwarf);
    }
    let mut info = dwarf.debug_info.reader().to_vec();
    info.rotate_left(start);
    Some(Dwarf { debug_info: bytes::owned(info).into(), ..dwarf })
}
