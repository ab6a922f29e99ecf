//! The small numbers that stand for types, kinds of block, fields and paths. Each indexes a list in `table`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(super) u32);

/// Equal for blocks of the same name and layout, whichever unit describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FieldId(pub(super) u32);

/// Some fields, each within the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(pub(super) u32);

impl PathId {
    pub const EMPTY: Self = Self(0);
}
