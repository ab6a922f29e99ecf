//! Finds the definition of a class that one unit only declares.
//!
//! Compilers describe a C++ class once, beside its virtual table or its constructors. Units are
//! searched only until the class is found, and each is searched once.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::DebugInfo;
use super::entry::{Entry, MAX_LINKS};
use super::units::Units;
use crate::symbols::bytes::Bytes;

/// An index for each debug file that has been searched, by the address of the file's [`Units`].
#[derive(Default)]
pub struct Definitions(FxHashMap<*const Units, ClassIndex>);

#[derive(Default)]
struct ClassIndex {
    searched_units: usize,
    /// The unit and the offset of each class, by the class's key. A key is the hash of a qualified name.
    classes: FxHashMap<u64, (usize, UnitOffset)>,
    /// The keys of the classes, by their sizes.
    by_size: BTreeMap<u64, Vec<u64>>,
}

/// The key of the scope that encloses all others.
const GLOBAL_SCOPE: u64 = 0;

/// The key of a name within the scope that has the key `scope`.
fn nested_key(scope: u64, name: &[u8]) -> u64 {
    FxBuildHasher.hash_one((scope, name))
}

/// A class's namespaces and its name.
fn path_of(class: Entry) -> Option<Vec<String>> {
    let scopes = std::iter::successors(Some(class), |entry| entry.scope()).take(MAX_LINKS);
    let mut names: Vec<_> = scopes.map(Entry::name).collect::<Option<_>>()?;
    names.reverse();
    Some(names)
}

impl Definitions {
    /// Searches the file that the declaration is in.
    pub fn find<'a>(&mut self, declaration: Entry<'a>) -> Option<Entry<'a>> {
        self.named(declaration.unit().siblings(), &path_of(declaration)?)
    }

    /// Searches all the files of a module, which need not be the declaration's.
    pub fn find_in_module<'a>(&mut self, module: &'a DebugInfo, declaration: Entry) -> Option<Entry<'a>> {
        self.named_in_module(module, &path_of(declaration)?)
    }

    /// Finds a class by its namespaces and its name.
    pub fn named_in_module<'a>(
        &mut self,
        module: &'a DebugInfo,
        path: &[impl AsRef<str>],
    ) -> Option<Entry<'a>> {
        module.loaded_units().find_map(|units| self.named(units, path))
    }

    /// Indexes all of a module's units that have not been searched yet.
    pub fn search_all(&mut self, module: &DebugInfo) {
        for units in module.loaded_units() {
            self.0.entry(units).or_default().search_until(units, None);
        }
    }

    /// One definition of each class that has a name.
    pub fn all_in_module<'a>(&mut self, module: &'a DebugInfo) -> Vec<Entry<'a>> {
        self.search_all(module);
        let mut by_key = BTreeMap::new();
        for units in module.loaded_units() {
            for (&key, &(unit, offset)) in &self.0[&std::ptr::from_ref(units)].classes {
                if let Some(class) = units.unit(unit).and_then(|unit| Entry::at(unit, offset)) {
                    by_key.insert(key, class);
                }
            }
        }
        by_key.into_values().collect()
    }

    /// The classes whose sizes lie in a range. The result is empty if there are more than `most` of them.
    pub fn of_sizes<'a>(
        &mut self,
        module: &'a DebugInfo,
        sizes: &RangeInclusive<u64>,
        most: usize,
    ) -> Vec<Entry<'a>> {
        self.search_all(module);
        let mut by_key = BTreeMap::new();
        for units in module.loaded_units() {
            let index = &self.0[&std::ptr::from_ref(units)];
            for key in index.by_size.range(sizes.clone()).flat_map(|(_, keys)| keys) {
                by_key.insert(*key, (units, index.classes[key]));
                if by_key.len() > most {
                    return Vec::new();
                }
            }
        }
        by_key
            .into_values()
            .filter_map(|(units, (unit, offset))| Entry::at(units.unit(unit)?, offset))
            .collect()
    }

    fn named<'a>(&mut self, units: &'a Units, path: &[impl AsRef<str>]) -> Option<Entry<'a>> {
        let key = path.iter().fold(GLOBAL_SCOPE, |scope, name| nested_key(scope, name.as_ref().as_bytes()));
        let index = self.0.entry(units).or_default();
        index.search_until(units, Some(key));
        let &(unit, offset) = index.classes.get(&key)?;
        let found = Entry::at(units.unit(unit)?, offset)?;
        // Two names may have the same hash.
        if found.name()? == path.last()?.as_ref() { Some(found) } else { None }
    }
}

impl ClassIndex {
    /// Searches further units until the class with the key `wanted` is known. Without a key, it searches them
    /// all.
    fn search_until(&mut self, units: &Units, wanted: Option<u64>) {
        while self.searched_units < units.count()
            && !wanted.is_some_and(|key| self.classes.contains_key(&key))
        {
            units.read_once(self.searched_units, |unit| self.search(unit));
            self.searched_units += 1;
        }
    }

    /// Adds the classes that one unit defines. It gives up with `None` where the unit is damaged.
    fn search(&mut self, unit: UnitRef<Bytes>) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        // This has the key of each open scope, or `None` for a scope that other units cannot name.
        let mut scopes = Vec::new();
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                scopes.pop();
                continue;
            };
            let is_scope = matches!(
                abbreviation.tag(),
                dw::DW_TAG_namespace
                    | dw::DW_TAG_structure_type
                    | dw::DW_TAG_class_type
                    | dw::DW_TAG_union_type
            );
            let mut key = if scopes.is_empty() { Some(GLOBAL_SCOPE) } else { None };
            if is_scope && let Some(&Some(scope)) = scopes.last() {
                let mut size = None;
                for &specification in abbreviation.attributes() {
                    let attribute = entries.read_attribute(specification).ok()?;
                    if attribute.name() == dw::DW_AT_byte_size {
                        size = attribute.udata_value();
                    }
                    if attribute.name() == dw::DW_AT_name {
                        key = unit.attr_string(attribute.value()).ok().map(|name| nested_key(scope, &name));
                    }
                }
                if let Some((key, size)) = key.zip(size)
                    && !self.classes.contains_key(&key)
                {
                    self.classes.insert(key, (self.searched_units, offset));
                    self.by_size.entry(size).or_default().push(key);
                }
            } else if let Some(sibling) = skip_entry(&mut entries, abbreviation).ok()? {
                // Other units can name nothing within a function, and functions are the larger part of a unit.
                if key.is_none() && sibling > offset {
                    entries = unit.entries_raw(Some(sibling)).ok()?;
                    continue;
                }
            }
            if abbreviation.has_children() {
                scopes.push(key);
            }
        }
        Some(())
    }
}

/// Goes past an entry's attributes. Returns the offset of its next sibling, if it states one.
fn skip_entry(
    entries: &mut EntriesRaw<Bytes>,
    abbreviation: &Abbreviation,
) -> gimli::Result<Option<UnitOffset>> {
    // gcc, which states siblings, makes that the last attribute.
    let (last, others) = match abbreviation.attributes().split_last() {
        Some((last, others)) if last.name() == dw::DW_AT_sibling => (last, others),
        _ => return entries.skip_attributes(abbreviation.attributes()).map(|()| None),
    };
    entries.skip_attributes(others)?;
    match entries.read_attribute(*last)?.value() {
        AttributeValue::UnitRef(sibling) => Ok(Some(sibling)),
        _ => Ok(None),
    }
}
