//! Stands in for `src/agent/os`.

#![allow(unsafe_code)]

pub mod pages {
    use std::sync::OnceLock;

    use loom::sync::atomic::AtomicU32;

    /// # Safety
    /// Nothing rests on it here, where values start as their default.
    pub unsafe trait Zeroed: Default {}

    // SAFETY: see the trait.
    unsafe impl Zeroed for AtomicU32 {}

    pub struct Stagger<const BYTES: usize>;

    impl<const BYTES: usize> Stagger<BYTES> {
        pub fn new() -> Self {
            Self
        }
    }

    const INDEX_BASE: usize = 1 << 10;

    /// Gives an index 4 slots at first, and a chunk 16 nodes. Loom does not see the mapping, which thus
    /// cannot order anything by accident.
    pub struct Pages<T, const BASE: usize>(Box<(OnceLock<usize>, OnceLock<Vec<T>>)>);

    impl<T: Zeroed, const BASE: usize> Pages<T, BASE> {
        pub fn new() -> Self {
            let pages = Self(Box::default());
            if BASE == INDEX_BASE {
                // Fresh pages are zero for every thread, whichever maps them.
                pages.values();
            }
            pages
        }

        fn values(&self) -> &[T] {
            self.0.1.get_or_init(|| (0..16).map(|_| T::default()).collect())
        }

        pub fn get(&self) -> Option<&[T]> {
            self.0.0.get().map(|&length| &self.values()[..length])
        }

        pub fn get_or_map(&self, scale: usize) -> Option<&[T]> {
            self.0.0.get_or_init(|| if BASE == INDEX_BASE { 4 << scale } else { 16 });
            self.get()
        }

        pub unsafe fn release(&self) {
            unreachable!("no model empties a table");
        }
    }
}
