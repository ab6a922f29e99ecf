//! A site is the user's own code: dependencies, wrappers and async runtimes fold into it.

use std::fs;

use crate::common::{Done, Sandbox, fixture};

/// The rows of a report, each as its key without the place, and the bytes that it allocated.
fn rows(sandbox: &Sandbox, options: &[&str]) -> Vec<(String, u64)> {
    let report = sandbox.json(&[&["report", "--metric", "allocated", "--by", "function"], options].concat());
    let row = |row: &serde_json::Value| {
        (row["key"].as_str().unwrap().to_owned(), row["allocated"]["bytes"].as_u64().unwrap())
    };
    report.rows().iter().map(row).collect()
}

#[test]
fn a_wrapper_is_known_by_what_it_does() {
    for flags in [&["-O2"], &["-O0"], &["-g0"], &["-g1"]] {
        let sandbox = Sandbox::new();
        sandbox.record_exactly(&[&sandbox.compile("programs/wrappers.c", flags)]);
        let expected = [("load_rows", 9000), ("load_index", 5000), ("new_row", 3000), ("scratch_space", 700)];
        assert_eq!(rows(&sandbox, &[]), expected.map(|(name, bytes)| (name.to_owned(), bytes)), "{flags:?}");
        assert_eq!(rows(&sandbox, &["--unfold", "^obtain$"])[0], ("obtain".to_owned(), 14000));
    }
}

#[test]
fn an_unsure_wrapper_gets_the_fold_suggested() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/unsure_wrapper.c", &[])]);
    assert!(sandbox.memrec(&["report"]).ok().stdout.contains("--fold '^fetch$'"));
    assert!(!sandbox.memrec(&["report", "--fold", "^fetch$"]).ok().stdout.contains("--fold"));
}

/// Builds and records `shop`, whose own source is put in `home`.
fn record_shop(home: &str, debug_info: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let build = |source: &str, folder: &str, options: &[&str]| {
        let copy = sandbox.path(folder).join("src/lib.rs");
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(fixture("programs/crates").join(source), &copy).unwrap();
        Done::of(sandbox.command("rustc").args(["--edition=2021", "-O", debug_info]).args(options).arg(copy))
            .ok();
    };
    build("shelf.rs", "registry/src/index-0/shelf-1.2.3", &["--crate-type=lib", "--crate-name=shelf"]);
    build("runtime.rs", "registry/src/index-0/smol-2.0.0", &["--crate-type=lib", "--crate-name=smol"]);
    build("shop.rs", home, &["--crate-name=shop", "-L.", "--extern=shelf", "--extern=smol"]);
    sandbox.record_exactly(&["./shop"]);
    sandbox
}

#[test]
fn crates_and_async_runtimes_fold_into_the_users_frames() {
    for (home, debug_info) in
        [("home", "-g"), ("registry/src/index-0/shop-0.1.0", "-g"), ("home", "-Cdebuginfo=0")]
    {
        let sandbox = record_shop(home, debug_info);
        let whole = rows(&sandbox, &["--depth", "0"]);
        assert_eq!(whole[0], ("shop::handle ← shop::main".to_owned(), 70_000), "{home} {debug_info}");
        assert!(sandbox.memrec(&["report"]).ok().stdout.contains("via shelf"));
        assert_eq!(rows(&sandbox, &["--unfold", "^shelf::"])[0].0, "shelf::stock");
    }
}
