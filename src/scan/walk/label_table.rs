//! Gives each distinct label a number. Every pointer of a heap is looked up here.

use rustc_hash::FxHashMap;

use super::labels::{PointerLabel, Way};

/// A label's fields in a form that is quick to hash and to compare. No two labels have the same key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LabelKey(u64, u64, u64);

impl LabelKey {
    #[inline]
    fn of(label: &PointerLabel) -> Self {
        let PointerLabel { way, strength, view, is_guess, is_on_stack, leads_to_like, depth } = *label;
        let (sort, place, holder) = match way {
            Way::Fields(path) => (0, path.index(), 0),
            Way::Offset { offset, holder } => (1, offset, holder),
            Way::Element(array) => (2, array, 0),
        };
        let flags = u8::from(is_guess) | u8::from(is_on_stack) << 1 | u8::from(leads_to_like) << 2;
        let small_fields = u32::from_le_bytes([sort, flags, strength.number(), 0]);
        Self(pair(place, view.0), pair(depth, small_fields), holder)
    }
}

#[inline]
fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[derive(Default)]
pub struct LabelTable {
    labels: Vec<PointerLabel>,
    ids: FxHashMap<LabelKey, u32>,
}

impl LabelTable {
    /// Returns a label's number, and adds the label if it is new.
    #[inline]
    pub fn id(&mut self, label: PointerLabel) -> u32 {
        let key = LabelKey::of(&label);
        self.ids.get(&key).copied().unwrap_or_else(|| self.add(key, label))
    }

    #[cold]
    fn add(&mut self, key: LabelKey, label: PointerLabel) -> u32 {
        let id = self.labels.len() as u32;
        self.labels.push(label);
        self.ids.insert(key, id);
        id
    }

    #[inline]
    pub fn get(&self, id: u32) -> &PointerLabel {
        &self.labels[id as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &PointerLabel> {
        self.labels.iter()
    }
}
