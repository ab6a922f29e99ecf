//! Memory beyond malloc: mappings, pools, and allocators that are linked in.

mod common;

use std::fs;

use common::{Sandbox, fixture, library_installed};

const PAGE: u64 = 4096;

#[test]
fn mappings_and_pools_are_followed_and_kept_apart_from_malloc() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("memrec.h"), sandbox.memrec(&["header"]).ok().stdout).unwrap();
    for library in ["libc.so.6", "libjemalloc.so.2"].into_iter().filter(|library| library_installed(library))
    {
        sandbox
            .record_exactly(&[&sandbox.compile("programs/mappings.c", &["-I.", &format!("-l:{library}")])]);
        let mapped = sandbox.stacks(&["--heap", "mmap"]);
        let pages = ["holed", "replaced", "replacing", "before_move", "after_move"]
            .map(|it| mapped.allocated_and_live(it));
        assert_eq!(
            pages.map(|(all, live)| (all / PAGE, live / PAGE)),
            [(10, 7), (10, 7), (3, 3), (2, 0), (500, 500)]
        );
        assert_eq!(mapped.total("allocated", "blocks"), 5.0, "{library}");
        assert_eq!(sandbox.stacks(&["--heap", "file"]).allocated_and_live("of_file"), (1000, 1000));
        assert_eq!(sandbox.stacks(&[]).allocated_and_live("large_malloc"), (8 << 20, 8 << 20));
        assert_eq!(sandbox.stacks(&["--heap", "pool"]).allocated_and_live("packed"), (300, 210));
        let types = sandbox.json(&["report", "--heap", "pool", "--by", "type"]);
        assert!(
            types.rows().iter().any(|row| row["key"] == "Odd" && row["peak"]["bytes"] == 150),
            "{types:#?}"
        );
    }
}

#[test]
fn a_rust_allocator_is_warned_of_until_it_is_wrapped_and_then_counts_once() {
    let sandbox = Sandbox::new();
    let library = fixture("../src/lib.rs");
    sandbox
        .run(&[
            "rustc",
            "--edition=2024",
            "-O",
            "--crate-type=lib",
            "--crate-name=memrec",
            library.to_str().unwrap(),
        ])
        .ok();
    for build in ["hidden", "wrapped", "system"] {
        let program =
            sandbox.compile("programs/wrapped.rs", &["--extern", "memrec=libmemrec.rlib", "--cfg", build]);
        assert_eq!(sandbox.run(&[&program]).ok().stdout, "false 7\n");
        let (recorded, report) = (sandbox.record_exactly(&[&program]), sandbox.stacks(&[]));
        assert_eq!(recorded.stdout, "true 7\n");
        let truth = if build == "hidden" { (false, true, (0, 0)) } else { (true, false, (6100, 5000)) };
        assert_eq!(
            (
                report.complete(),
                recorded.stderr.contains("memrec::Recorded"),
                report.allocated_and_live("work")
            ),
            truth,
            "{build}"
        );
    }
}
