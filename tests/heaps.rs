//! Memory beyond malloc: mappings, pools, and allocators that are linked in.

mod common;

use std::fs;

use common::puppet::{Puppet, eventually};
use common::{MEMREC, Sandbox, fixture, installed, library_installed, may_attach};
use nix::sys::signal::Signal;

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

/// Builds this crate's client as `libmemrec.rlib`.
fn build_client(sandbox: &Sandbox) {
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
}

#[test]
fn a_rust_allocator_is_warned_of_until_it_is_wrapped_and_then_counts_once() {
    let sandbox = Sandbox::new();
    build_client(&sandbox);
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

#[test]
fn attaching_turns_a_wrapped_allocator_on() {
    let sandbox = Sandbox::new();
    if !may_attach() {
        return;
    }
    build_client(&sandbox);
    let flags = ["--extern", "memrec=libmemrec.rlib", "--cfg", "wrapped", "-Clto", "-Cstrip=debuginfo"];
    let program = sandbox.compile("programs/wrapped.rs", &flags);
    let mut program = Puppet::spawn(&sandbox, sandbox.command(program).arg("stepped"));
    program.step(".");
    for _ in 0..2 {
        let mut recorder = Puppet::attach(&sandbox, &program);
        program.step(".");
        recorder.signal(Signal::SIGINT);
        assert_eq!(recorder.wait(), 0);
        let report = sandbox.stacks(&[]);
        assert_eq!((report.complete(), report.allocated_and_live("work")), (true, (6100, 5000)));
    }
    assert_eq!(program.finish(), 0);
}

const STATIC_JEMALLOC: [&str; 3] = ["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm"];
const PLUGIN: [&str; 5] = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,--exclude-libs,ALL", "-olibplugin.so"];
const OWN: [&str; 2] = ["-DOWN", "-fno-builtin"];

/// Records `programs/linked_in.c`, which must have been compiled, through these steps.
#[track_caller]
fn record_steps(sandbox: &Sandbox, options: &[&str], steps: &str) -> String {
    let mut puppet = Puppet::record(sandbox, options, &["./linked_in"]);
    puppet.step(steps);
    assert_eq!(puppet.finish(), 0, "{}", puppet.stderr());
    puppet.stderr()
}

/// The recording is complete, and has exactly so many rounds of `work`.
#[track_caller]
fn assert_rounds(sandbox: &Sandbox, rounds: u64) {
    let report = sandbox.stacks(&[]);
    let seen = (report.under("work", "allocated", "blocks") as u64, report.allocated_and_live("work"));
    assert_eq!(
        (report.complete(), seen),
        (true, (40 * rounds, (12480 * rounds, 10240 * rounds))),
        "{:#}",
        report.0
    );
}

#[test]
fn an_allocator_in_the_executable_is_counted_exactly_and_has_verdicts() {
    let sandbox = Sandbox::new();
    let fixed = [&STATIC_JEMALLOC[..], &["-no-pie", "-fcf-protection"]].concat();
    let with_jemalloc =
        [&STATIC_JEMALLOC[..], &fixed].into_iter().filter(|_| library_installed("libjemalloc_pic.a"));
    for flags in with_jemalloc.chain([&OWN[..]]) {
        sandbox.compile("programs/linked_in.c", flags);
        record_steps(&sandbox, &["--leak-check"], "ww");
        assert_rounds(&sandbox, 2);
        // The allocator's own variables may point at a block or two.
        let lost = sandbox.json(&["leaks"]).0["states"]["lost"]["bytes"].as_f64().unwrap();
        assert!((18.0 * 1024.0..=20.0 * 1024.0).contains(&lost), "{flags:?}: {lost}");
        assert_eq!(sandbox.stacks(&["--heap", "mmap"]).total("allocated", "blocks"), 0.0);
        record_steps(&sandbox, &["--sample", "exact"], "f");
        assert_rounds(&sandbox, 1);
    }
}

#[test]
fn an_allocator_is_patched_in_each_plugin_before_it_runs() {
    let sandbox = Sandbox::new();
    if !library_installed("libjemalloc_pic.a") {
        return;
    }
    sandbox.compile("programs/linked_in.c", &[&PLUGIN[..], &STATIC_JEMALLOC].concat());
    sandbox.compile("programs/linked_in.c", &[]);
    // jemalloc's thread-local variables need more than the loader spares for plugins by default.
    let roomy = ["env", "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384", "./linked_in"];
    let mut puppet = Puppet::record(&sandbox, &["--sample", "exact"], &roomy);
    puppet.step("wp");
    assert_eq!(puppet.finish(), 0);
    assert_rounds(&sandbox, 2);

    sandbox.compile("programs/linked_in.c", &[&PLUGIN[..], &OWN].concat());
    record_steps(&sandbox, &["--sample", "exact"], "dcd");
    let report = sandbox.stacks(&[]);
    assert_eq!((report.complete(), report.allocated_and_live("work").0), (true, 2 * 12480));

    // Nothing in its dynamic symbols gives this one away.
    fs::write(sandbox.path("exports"), "{ global: work; local: *; };").unwrap();
    sandbox.compile("programs/linked_in.c", &[&PLUGIN[..], &OWN, &["-Wl,--version-script=exports"]].concat());
    record_steps(&sandbox, &["--sample", "exact"], "p");
    assert_rounds(&sandbox, 1);
}

#[test]
fn a_plugin_that_binds_deeply_is_seen_whichever_allocator_it_gets() {
    let sandbox = Sandbox::new();
    for library in
        ["libmimalloc.so.2", "libtcmalloc_minimal.so.4"].into_iter().filter(|it| library_installed(it))
    {
        let link = ["-Wl,--no-as-needed", &format!("-l:{library}")];
        for (plugin, program) in [(&link[..], &[][..]), (&[], &link)] {
            sandbox.compile("programs/linked_in.c", &[&PLUGIN[..], plugin].concat());
            sandbox.compile("programs/linked_in.c", program);
            record_steps(&sandbox, &["--sample", "exact"], "wd");
            assert_rounds(&sandbox, 2);
        }
    }
}

#[test]
fn sampling_counts_a_block_once_although_entries_call_each_other() {
    let sandbox = Sandbox::new();
    sandbox.compile("programs/linked_in.c", &[&OWN[..], &["-fno-optimize-sibling-calls"]].concat());
    record_steps(&sandbox, &["--sample", "4k", "--seed", "1"], &"w".repeat(500));
    let (seen, truth) = (sandbox.stacks(&[]).allocated_and_live("work").0 as f64, 500.0 * 12480.0);
    assert!((seen / truth - 1.0).abs() < 0.12, "{seen} against {truth}");
}

#[test]
fn a_replaced_operator_new_is_counted_once_and_can_throw() {
    let sandbox = Sandbox::new();
    for flags in [&[][..], &["-DWRAPPER"], &["-DWRAPPER", "-static-libstdc++"]] {
        sandbox.record_exactly(&[&sandbox.compile("programs/own_operators.cpp", flags)]);
        let report = sandbox.stacks(&[]);
        let seen = ["before", "after"].map(|function| report.allocated_and_live(function));
        assert_eq!((report.complete(), seen), (true, [(100_000, 0); 2]), "{flags:?}");
    }
}

#[test]
fn an_allocator_that_cannot_be_seen_is_named_with_the_reason() {
    let sandbox = Sandbox::new();
    let assert_unseen = |options: &[&str], reason: &str| {
        let screen = record_steps(&sandbox, options, "w").split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(screen.contains(reason), "{screen}");
        assert_eq!(sandbox.memrec(&["report", "--fail-on", "peak>1G"]).status, 2);
    };
    sandbox.compile("programs/linked_in.c", &OWN);
    assert_unseen(&["--no-patch"], "without --no-patch");
    sandbox.compile("programs/linked_in.c", &[&OWN[..], &["-DINLINED"]].concat());
    assert_unseen(&[], "inlined");
    if library_installed("libjemalloc_pic.a") {
        sandbox.compile("programs/linked_in.c", &STATIC_JEMALLOC);
        sandbox.run(&["objcopy", "--only-keep-debug", "linked_in", "elsewhere"]).ok();
        sandbox.run(&["cp", "elsewhere", "linked_in.debug"]).ok();
        sandbox.run(&["objcopy", "--strip-all", "--add-gnu-debuglink=linked_in.debug", "linked_in"]).ok();
        record_steps(&sandbox, &[], "w");
        assert_rounds(&sandbox, 1);
        fs::remove_file(sandbox.path("linked_in.debug")).unwrap();
        assert_unseen(&[], "/linked_in.debug");
    }
    if installed("valgrind") {
        let done = sandbox.memrec(&["record", "valgrind", "-q", "true"]).ok();
        assert!(done.stderr.contains("under Valgrind") && !sandbox.stacks(&[]).complete(), "{done:?}");
    }
}

#[test]
fn a_running_program_is_patched_while_its_threads_allocate_and_outlives_any_recorder() {
    let sandbox = Sandbox::new();
    if !may_attach() || !library_installed("libjemalloc_pic.a") {
        return;
    }
    sandbox.compile("programs/linked_in.c", &[&PLUGIN[..], &OWN].concat());
    sandbox.compile("programs/linked_in.c", &STATIC_JEMALLOC);
    let mut program = Puppet::spawn(&sandbox, &mut sandbox.command("./linked_in"));
    program.step("b");
    let pid = program.pid();
    let start = |sample| {
        Puppet::spawn(&sandbox, sandbox.command(MEMREC).args(["record", "--sample", sample, "-p", &pid]))
    };
    for turn in 0..8 {
        let mut recorder = start("1G");
        std::thread::sleep(std::time::Duration::from_millis(40 * turn));
        recorder.signal(Signal::SIGKILL);
        recorder.wait();
        program.step("w");
    }
    let mut recorder = start("1G");
    eventually("the attach", || recorder.ctl("ping").status == 0);
    program.step("w");
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
    assert!(sandbox.stacks(&[]).complete());

    let mut program = Puppet::spawn(&sandbox, &mut sandbox.command("./linked_in"));
    program.step("w");
    let mut recorder = Puppet::attach(&sandbox, &program);
    program.step("wd");
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
    assert_rounds(&sandbox, 2);
}

#[test]
fn a_program_with_jemalloc_inside_can_be_entered_although_it_never_waits() {
    let sandbox = Sandbox::new();
    if may_attach() && library_installed("libjemalloc_pic.a") {
        let program = sandbox.compile("programs/linked_in.c", &STATIC_JEMALLOC);
        let mut program = Puppet::spawn(&sandbox, &mut sandbox.command(program));
        program.step("s");
        let recorder = Puppet::attach(&sandbox, &program);
        eventually("a block", || sandbox.stacks(&[]).allocated_and_live("main").0 > 0);
        recorder.ctl("finish").ok();
        assert!(sandbox.stacks(&[]).complete() && program.child.try_wait().unwrap().is_none());
    }
}

#[test]
fn what_a_wrapped_allocator_maps_for_itself_hides_no_leak() {
    if !library_installed("libjemalloc_pic.a") {
        return;
    }
    let sandbox = Sandbox::new();
    build_client(&sandbox);
    let libraries = "-Clink-args=-l:libjemalloc_pic.a -lm -lc -lstdc++";
    let program =
        sandbox.compile("programs/wrapped_jemalloc.rs", &["--extern", "memrec=libmemrec.rlib", libraries]);
    sandbox.memrec(&["record", "--leak-check", "--no-patch", &program]).ok();
    let lost = sandbox.json(&["leaks"]).0["states"]["lost"]["blocks"].as_u64().unwrap();
    assert!((98..=100).contains(&lost), "{lost}");
}
