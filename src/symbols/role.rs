//! Tells the user's own frames from those of allocators, standard libraries and start-up code.

use std::sync::LazyLock;

use regex::Regex;

use super::names;
use crate::module_kind::ModuleKind;

/// Whose code a frame is, which decides whether views show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    User,
    /// A crate from a registry, or a library of headers. At the inner end of a stack it is folded into the
    /// user's frame.
    Dependency,
    /// An allocator, a thin wrapper or the standard library. It is left out at the inner end of a stack.
    Library,
    /// The code that starts a process or a thread. It is left out at the outer end of a stack.
    Root,
}

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?-u){}", alternatives.join("|"))).expect("the patterns are constant")
}

static ROOTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^(_start|__libc_start_\w+|start_thread|_*clone3?|execute_native_thread_routine|_dl_start_user)$",
        r"^std::(rt::lang_start|thread::_State_impl<|__thread_proxy<)",
        r"^std::[\w:]+::(__rust_begin_short_backtrace|thread_start$)",
    ])
});

static ALLOCATORS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^operator new",
        r"^(__rustc::)?__(rust|rdl|rg)_(alloc|realloc)",
        r"^(je|_rjem|tc|mi)_\w*(alloc|new|memalign|strn?dup)\w*$",
        // This matches the malloc family and wrappers that are named after it, but not a name like
        // `test_malloc`.
        r"^(_*|(__libc|_int|av|checked|g|g_try|ruby|safe|sqlite3|[A-Z]+)_)[a-z]{0,4}(malloc|calloc|realloc|memalign)(0|64|x|f|z|array|0?_n|_usable|_internal)?$",
        r"^(aligned_alloc|posix_memalign|p?valloc|memrec_alloc)$|^memrec::(client::calls::)?pool_alloc|^<?memrec::(client::allocator::|Recorded)",
        r"^(sqlite3\w*(Malloc|Realloc|StrN?Dup)\w*|dbMallocRawFinish|dbReallocFinish)$",
        r"^(_?PyMem_\w+|_?PyObject_(M|C|Re)alloc|CRYPTO_\w*(alloc|dup)|x?(strn?dup|memdup)|[gz]_?strn?dup|g_memdup2?|g_slice_alloc0?)$",
    ])
});

static LIBRARY_SOURCES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"/include/(\w+-linux-gnu/)?(c\+\+|bits)/",
        r"/libstdc\+\+-v3/",
        r"^/rustc/|^/rust/deps/|/rustlib/src/rust/library/|^/usr/src/rustc-",
        r"/(hashbrown|allocator-api2)-[0-9]",
    ])
});

const LIBRARY_MODULES: [&str; 5] = ["libgcc_s", "libstd-", "libjemalloc", "libtcmalloc", "libmimalloc"];

/// Whether all of a module is an allocator or a language's runtime.
pub fn is_runtime(module: &str) -> bool {
    ModuleKind::of(module) != ModuleKind::Other
        || LIBRARY_MODULES.iter().any(|start| module.starts_with(start))
}

/// Whether a function is known to do nothing but allocate.
pub fn is_allocator(function: &str) -> bool {
    ALLOCATORS.is_match(function)
}

pub fn of(function: Option<&str>, file: Option<&str>, module: &str) -> Role {
    let name = function.unwrap_or_default();
    if ROOTS.is_match(name) {
        return Role::Root;
    }
    // A derived `clone` has the line of the struct, which says less than its caller's line.
    let is_clone = name.ends_with(" as core::clone::Clone>::clone");
    // A Rust file outside the library is the user's, even where it implements a trait for `Vec`.
    let is_in_rust_file = file.is_some_and(|file| file.ends_with(".rs"));
    let is_library = is_runtime(module)
        || file.is_some_and(|file| LIBRARY_SOURCES.is_match(file))
        || is_allocator(name)
        || is_clone
        || (!is_in_rust_file && is_standard(name));
    if is_library { Role::Library } else { Role::User }
}

fn is_standard(function: &str) -> bool {
    const NAMESPACES: [&str; 7] = ["std", "__gnu_cxx", "__cxxabiv1", "alloc", "core", "hashbrown", "__rustc"];
    names::outermost_namespace(function).is_some_and(|first| NAMESPACES.contains(&first))
}

/// Whether a crate's job is to run other people's futures.
pub fn is_async_runtime(package: &str) -> bool {
    const FAMILIES: [&str; 7] = ["tokio", "futures", "async", "smol", "glommio", "monoio", "compio"];
    package.split(['-', '_']).next().is_some_and(|family| FAMILIES.contains(&family))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_alone_decide_where_there_are_no_files() {
        let role = |name| of(Some(name), None, "app");
        for name in [
            "xmalloc",
            "ztrycalloc_usable",
            "__libc_calloc",
            "g_malloc0",
            "sqlite3DbMallocRaw",
            "sqlite3_realloc64",
            "CRYPTO_zalloc",
            "PyMem_RawMalloc",
            "operator new[]",
            "__rustc::__rust_alloc",
            "__rdl_realloc",
            "std::vector<Row>::reserve",
            "<alloc::vec::Vec<T> as app::Fill>::fill",
            "<T as alloc::string::ToString>::to_string",
        ] {
            assert_eq!(role(name), Role::Library, "{name}");
        }
        for name in [
            "main",
            "test_malloc",
            "mi_open",
            "Table<std::string>::add",
            "<app::Id as core::fmt::Debug>::fmt",
        ] {
            assert_eq!(role(name), Role::User, "{name}");
        }
        for name in ["_start", "__clone3", "std::rt::lang_start_internal"] {
            assert_eq!(role(name), Role::Root, "{name}");
        }
    }
}
