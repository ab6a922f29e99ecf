//! The small numbers that stand for types, kinds of block, fields and paths. Each indexes a list in `table`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(super) u32);

/// Blocks with the same name and layout have the same kind, whichever compilation unit describes their type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FieldId(pub(super) u32);

/// A chain of fields, each of which lies within the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(pub(super) u32);

impl PathId {
    pub const EMPTY: Self = Self(0);

    pub fn index(self) -> u32 {
        self.0
    }
}
