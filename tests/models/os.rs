//! Stands in for `src/agent/os`.

#![allow(unsafe_code)]

pub mod pages {
    use std::sync::OnceLock;

    use loom::sync::atomic::AtomicU32;

    /// # Safety
    /// The models ask nothing of an implementation, since their values start as the default and not as zeros.
    pub unsafe trait Zeroed: Default {}

    // SAFETY: the models' version of this trait has no requirements.
    unsafe impl Zeroed for AtomicU32 {}

    pub struct Stagger<const BYTES: usize>;

    impl<const BYTES: usize> Stagger<BYTES> {
        pub fn new() -> Self {
            Self
        }
    }

    const INDEX_BASE: usize = 1 << 10;

    /// Gives an index 4 slots at first, and a chunk 16 nodes. Loom does not see a `OnceLock`, so mapping the
    /// pages cannot order anything by accident.
    pub struct Pages<T, const BASE: usize>(Box<Mapping<T>>);

    /// This is boxed because a table has hundreds of them, and loom's threads have small stacks.
    #[derive(Default)]
    struct Mapping<T> {
        length: OnceLock<usize>,
        values: OnceLock<Vec<T>>,
    }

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
            self.0.values.get_or_init(|| (0..16).map(|_| T::default()).collect())
        }

        pub fn get(&self) -> Option<&[T]> {
            self.0.length.get().map(|&length| &self.values()[..length])
        }

        pub fn get_or_map(&self, scale: usize) -> Option<&[T]> {
            self.0.length.get_or_init(|| if BASE == INDEX_BASE { 4 << scale } else { 16 });
            self.get()
        }

        pub unsafe fn release(&self) {
            unreachable!("no model empties a table");
        }
    }
}

pub mod update {
    use loom::sync::atomic::AtomicU64;
    use loom::sync::atomic::Ordering::Relaxed;

    pub fn raise(word: &AtomicU64, value: u64) {
        word.fetch_max(value, Relaxed);
    }
}
