//! Tells from a source file's path whether the file belongs to a dependency, and to which.

use std::sync::LazyLock;

use regex::Regex;

/// Matches up to the end of a crate's folder, and captures the folder's name without its version.
static CRATE_FOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let from_registry = r"/(?:registry/src/[^/]+|share/cargo/registry)/([^/]+?)-[0-9]+\.[0-9][^/]*";
    let from_git = r"/git/checkouts/([^/]+)-[0-9a-f]{16}/[0-9a-f]+";
    Regex::new(&format!("^.*(?:{from_registry}|{from_git})/")).expect("the pattern is constant")
});

/// Matches the crates that `cargo vendor` copies into a project. It matches only Rust files, because projects
/// in other languages may keep their own code in a folder named `vendor`.
static VENDORED_CRATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(.*/vendor/([^/]+?)(?:-[0-9]+\.[0-9][^/]*)?/)src/.*\.rs$").expect("the pattern is constant")
});

const SYSTEM_HEADERS: [&str; 3] = ["/usr/include/", "/usr/local/include/", "/usr/lib/"];

/// Code that a build took from elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Package<'a> {
    pub name: &'a str,
    /// The prefix that the paths of all the package's files share.
    pub folder: &'a str,
}

/// The crate or the library of headers that a source file belongs to, unless it is the project's own.
pub fn of(path: &str) -> Option<Package<'_>> {
    if let Some(found) = CRATE_FOLDER.captures(path) {
        let name = found.get(1).or(found.get(2))?.as_str();
        return Some(Package { name, folder: found.get(0)?.as_str() });
    }
    if let Some(found) = VENDORED_CRATE.captures(path) {
        return Some(Package { name: found.get(2)?.as_str(), folder: found.get(1)?.as_str() });
    }
    let rest = SYSTEM_HEADERS.iter().find_map(|folder| path.strip_prefix(folder))?;
    // The library is either a folder such as `boost`, or a single header such as `uthash.h`.
    let library = rest.split('/').next()?;
    let folder_length = path.len() - rest.len() + library.len();
    Some(Package { name: library.split('.').next()?, folder: &path[..folder_length] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_is_known_by_where_its_sources_are() {
        for (path, name) in [
            ("/home/a/.cargo/registry/src/index-6f17d22bba15001f/serde_json-1.0.3/src/de.rs", "serde_json"),
            ("/cargo/registry/src/index-0/md-5-0.10.6+extra/src/lib.rs", "md-5"),
            ("/home/a/.cargo/git/checkouts/tokio-util-377c595163f99a10/9f1b2c3/src/codec.rs", "tokio-util"),
            ("/src/app/vendor/bytes/src/bytes.rs", "bytes"),
            ("/usr/include/boost/asio/io_context.hpp", "boost"),
            ("/usr/local/include/uthash.h", "uthash"),
        ] {
            assert_eq!(of(path).map(|package| package.name), Some(name), "{path}");
        }
        for path in ["/src/app/src/main.rs", "/src/app/registry/src/main.rs", "/src/vendor/acme/src/io.c"] {
            assert_eq!(of(path), None, "{path}");
        }
    }
}
