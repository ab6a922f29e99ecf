//! Finds the definition of a class that one unit only declares.
//!
//! Compilers describe a C++ class once, beside its virtual table or its constructors. Units are
//! searched only until the class is found, and each is searched once.

use std::hash::BuildHasher;

use gimli::{UnitOffset, UnitRef, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::entry::{Entry, MAX_LINKS};
use super::units::Units;
use crate::symbols::bytes::Bytes;

/// An index for each file that has been searched.
#[derive(Default)]
pub struct Definitions(FxHashMap<*const Units, Index>);

#[derive(Default)]
struct Index {
    searched_units: usize,
    /// By the hash of the qualified name.
    classes: FxHashMap<u64, (usize, UnitOffset)>,
}

/// The hash of a name within the scope that has a hash.
fn nested(scope: u64, name: &[u8]) -> u64 {
    FxBuildHasher.hash_one((scope, name))
}

impl Definitions {
    pub fn find<'a>(&mut self, declaration: Entry<'a>) -> Option<Entry<'a>> {
        let path: Vec<_> =
            std::iter::successors(Some(declaration), |entry| entry.scope()).take(MAX_LINKS).collect();
        let names: Vec<_> = path.iter().rev().map(|entry| entry.name()).collect::<Option<_>>()?;
        self.find_named(declaration, &names.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Finds a class by its namespaces and its name, in the file that `neighbour` is in.
    pub fn find_named<'a>(&mut self, neighbour: Entry<'a>, path: &[&str]) -> Option<Entry<'a>> {
        let key = path.iter().fold(0, |scope, name| nested(scope, name.as_bytes()));
        let units = neighbour.unit().siblings();
        let found = self.0.entry(units).or_default().find(units, key);
        found.filter(|found| found.name().as_deref() == path.last().copied())
    }
}

impl Index {
    fn find<'a>(&mut self, units: &'a Units, key: u64) -> Option<Entry<'a>> {
        while !self.classes.contains_key(&key) && self.searched_units < units.count() {
            units.read_once(self.searched_units, |unit| self.search(unit));
            self.searched_units += 1;
        }
        let &(unit, offset) = self.classes.get(&key)?;
        Entry::at(units.unit(unit)?, offset)
    }

    fn search(&mut self, unit: UnitRef<Bytes>) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        // The hash of each open scope, or `None` inside one that other units cannot name.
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
            let mut key = scopes.is_empty().then_some(0);
            if let Some(&Some(scope)) = scopes.last().filter(|_| is_scope) {
                let mut sized = false;
                for &specification in abbreviation.attributes() {
                    let attribute = entries.read_attribute(specification).ok()?;
                    sized |= attribute.name() == dw::DW_AT_byte_size;
                    if attribute.name() == dw::DW_AT_name {
                        key = unit.attr_string(attribute.value()).ok().map(|name| nested(scope, &name));
                    }
                }
                if let Some(key) = key.filter(|_| sized) {
                    self.classes.entry(key).or_insert((self.searched_units, offset));
                }
            } else {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
            }
            if abbreviation.has_children() {
                scopes.push(key);
            }
        }
        Some(())
    }
}
