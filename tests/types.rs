//! Blocks get the types that their programs gave them, and no others.

mod common;

use common::{Done, Sandbox, fixture, installed, library_installed};
use regex::Regex;

/// Each type's row, as `name | size | pointer bytes | bytes allocated`.
fn types(compiler: &str, source: &str, flags: &[&str]) -> Vec<String> {
    let sandbox = Sandbox::new();
    Done::of(sandbox.command(compiler).arg(fixture(source)).args(["-o", "app"]).args(flags)).ok();
    sandbox.record_exactly(&["./app"]);
    let report = sandbox.json(&["report", "--by", "type", "--metric", "allocated"]);
    let describe = |row: &serde_json::Value| {
        let (name, bytes) = (row["key"].as_str().unwrap(), row["allocated"]["bytes"].as_f64().unwrap());
        format!("{name} | {} | {} | {bytes}", row["type_size"], row["pointer_bytes"])
    };
    report.rows().iter().map(describe).collect()
}

/// Holds each build of a program to the `type:` and `never:` comments in its source.
fn hold(compiler: &str, source: &str, builds: &[&[&str]]) {
    let text = std::fs::read_to_string(fixture(source)).unwrap();
    let comments = |start| text.lines().filter_map(move |line| line.strip_prefix(start));
    assert!(comments("// type: ").count() > 5);
    for flags in builds {
        let rows = types(compiler, source, flags);
        for expected in comments("// type: ") {
            let pattern =
                Regex::new(&format!("^{}$", regex::escape(expected).replace(r"\| \*", r"\| \w+"))).unwrap();
            assert!(rows.iter().any(|row| pattern.is_match(row)), "{flags:?}: no {expected} in {rows:#?}");
        }
        for wrong in comments("// never: ") {
            assert!(!rows.iter().any(|row| row.contains(wrong)), "{flags:?}: {wrong} in {rows:#?}");
        }
    }
}

const BUILDS: [&[&str]; 4] =
    [&["-O0", "-gdwarf-4"], &["-O0", "-gdwarf-5"], &["-O2", "-gdwarf-4"], &["-O2", "-gdwarf-5"]];

#[test]
fn c_from_gcc() {
    hold("gcc", "programs/kinds_c.c", &BUILDS);
}

#[test]
fn c_from_clang() {
    if installed("clang") {
        hold("clang", "programs/kinds_c.c", &BUILDS);
    }
}

#[test]
fn cpp_from_gcc() {
    hold(
        "g++",
        "programs/kinds_cpp.cpp",
        &[BUILDS[0], BUILDS[3], &["-O2", "-gdwarf-4", "-fdebug-types-section"]],
    );
}

#[test]
fn cpp_from_clang() {
    if installed("clang++") {
        hold("clang++", "programs/kinds_cpp.cpp", &[BUILDS[1], BUILDS[2]]);
    }
}

#[test]
fn cpp_with_llvms_library() {
    if installed("clang++") && library_installed("libc++.so") {
        hold("clang++", "programs/kinds_cpp.cpp", &[&["-O2", "-g", "-stdlib=libc++"]]);
    }
}

#[test]
fn cpp_whose_allocators_were_merged() {
    let rows = types("g++", "programs/twins.cpp", &["-O2", "-g", "-flto"]);
    for expected in ["vector<Apple> | 24 | 0 | 72", "vector<Pear> | 24 | 0 | 120"] {
        assert!(rows.iter().any(|row| row == expected), "no {expected} in {rows:#?}");
    }
}

#[test]
fn rust() {
    let optimized = ["--edition=2021", "-g", "-O", "-Cdwarf-version=5", "-Csymbol-mangling-version=v0"];
    hold("rustc", "programs/kinds_rust.rs", &[&["--edition=2021", "-g"], &optimized]);
}

#[test]
fn rust_line_tables_give_names_without_sizes() {
    let rows =
        types("rustc", "programs/kinds_rust.rs", &["--edition=2021", "-O", "-Cdebuginfo=line-tables-only"]);
    for expected in ["Vec<kinds_rust::Pear> | null | null | 480", "kinds_rust::Tree | null | null | 24"] {
        assert!(rows.iter().any(|row| row == expected), "no {expected} in {rows:#?}");
    }
}

#[test]
fn a_class_is_sized_from_the_unit_that_defines_it() {
    let other = fixture("programs/two_units.cpp");
    let sandbox = Sandbox::new();
    sandbox.run(&["g++", "-g", "-O2", "-DDEFINING", "-c", other.to_str().unwrap(), "-o", "defining.o"]).ok();
    let rows =
        types("g++", "programs/two_units.cpp", &["-g", "-O2", sandbox.path("defining.o").to_str().unwrap()]);
    assert!(rows.iter().any(|row| row == "ui::Widget | 64 | 16 | 64"), "{rows:#?}");
}
