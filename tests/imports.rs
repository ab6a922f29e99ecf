//! Imports flow one way, as the table in `docs/architecture.md` says. Test code is not held to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// For each part, the parts that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The files that are compiled only for tests, and the roots of the crates.
const LEFT_OUT: [&str; 7] = ["tests", "table_tests", "testing", "fuzzing", "fake", "main", "lib"];
/// `docs/architecture.md` says why.
const MAY_HAVE_CIRCLES: [&str; 1] = ["agent"];

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+").unwrap());
/// A path from the crate's root or from a parent, with the list in braces that it may end in.
static PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^;]*)\})?").unwrap());

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    all.filter(|path| !LEFT_OUT.contains(&stem(path).as_str())).collect()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into_owned()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.extension().is_some_and(|extension| extension == "rs") {
        return vec![path.to_owned()];
    }
    entries(path).iter().flat_map(|entry| rust_files(entry)).collect()
}

/// The names of the modules from the crate's root down to a file or folder.
fn module_of(path: &Path) -> Vec<String> {
    let relative = path.strip_prefix(project().join("src")).unwrap();
    relative.iter().map(|part| stem(part.as_ref())).filter(|name| name != "mod").collect()
}

/// The paths that a file names, each from the crate's root.
fn paths_in(file: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let mut paths = Vec::new();
    for found in PATH.captures_iter(&code) {
        let mut path = module_of(file);
        for step in found[1].split("::") {
            match step {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                name => path.push(name.into()),
            }
        }
        let listed =
            found.get(2).map_or("", |list| list.as_str()).split(',').filter_map(|item| WORD.find(item));
        paths.extend(listed.map(|name| [&path[..], &[name.as_str().into()]].concat()));
        paths.push(path);
    }
    paths
}

/// Which part of a folder each name comes from that its `mod.rs` passes on.
fn passed_on(folder: &Path) -> BTreeMap<String, String> {
    let files = [folder.join("mod.rs"), folder.with_extension("rs")];
    let text = String::from_iter(files.iter().filter_map(|file| fs::read_to_string(file).ok()));
    let uses = Regex::new(r"\buse (?:self::)?(\w+)::([^;]*);").unwrap();
    let mut parts = BTreeMap::new();
    for found in uses.captures_iter(&text) {
        parts.extend(WORD.find_iter(&found[2]).map(|name| (name.as_str().to_owned(), found[1].to_owned())));
    }
    parts
}

fn imports_within(folder: &Path) -> Imports {
    let own = module_of(folder);
    let passed_on = passed_on(folder);
    let parts = Vec::from_iter(entries(folder).into_iter().filter(|path| stem(path) != "mod"));
    let names = BTreeSet::from_iter(parts.iter().map(|path| stem(path)));
    let mut imports = Imports::new();
    for part in &parts {
        let imported = imports.entry(stem(part)).or_default();
        for path in rust_files(part).iter().flat_map(|file| paths_in(file)) {
            let Some([name, ..]) = path.strip_prefix(&own[..]) else { continue };
            let source = if names.contains(name) { Some(name) } else { passed_on.get(name) };
            imported.extend(source.filter(|&it| names.contains(it) && *it != stem(part)).cloned());
        }
    }
    imports
}

/// What is left once every part has been taken away that imports nothing, or that nothing imports.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        let is_imported = |part: &String| before.values().any(|imported| imported.contains(part));
        imports.values_mut().for_each(|imported| imported.retain(|part| before.contains_key(part)));
        imports.retain(|part, imported| !imported.is_empty() && is_imported(part));
        if imports == before {
            return imports;
        }
    }
}

fn folders(folder: &Path) -> Vec<PathBuf> {
    let inner = entries(folder).into_iter().filter(|path| path.is_dir()).flat_map(|path| folders(&path));
    inner.chain([folder.to_owned()]).collect()
}

#[test]
fn each_module_imports_just_what_the_table_says() {
    let manual = fs::read_to_string(project().join("docs/architecture.md")).unwrap();
    let rows = manual.lines().skip_while(|line| !line.starts_with("| In `src/` |")).skip(2);
    let mut imports = imports_within(&project().join("src"));
    for row in rows.take_while(|line| line.starts_with('|')) {
        let names =
            |cell: usize| WORD.find_iter(row.split('|').nth(cell).unwrap()).map(|it| it.as_str().to_owned());
        let imported = BTreeSet::from_iter(names(1).flat_map(|module| imports.remove(&module).expect(row)));
        assert_eq!(imported, BTreeSet::from_iter(names(3)), "{row}");
    }
    assert_eq!(imports, Imports::new(), "these have no row");
}

#[test]
fn no_parts_of_a_folder_import_each_other() {
    let source = project().join("src");
    let is_exempt =
        |folder: &PathBuf| MAY_HAVE_CIRCLES.iter().any(|name| folder.starts_with(source.join(name)));
    let checked = folders(&source).into_iter().filter(|folder| !is_exempt(folder));
    let mut found = BTreeMap::from_iter(checked.map(|it| (module_of(&it), circles(imports_within(&it)))));
    found.retain(|_, circles| !circles.is_empty());
    assert_eq!(found, BTreeMap::new());
}
