//! The scan tells lost from reachable, and never calls a held block lost.

mod common;

use std::collections::BTreeMap;

use common::puppet::{Puppet, children, eventually};
use common::{Report, Sandbox, library_installed};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn leaks(sandbox: &Sandbox) -> Report {
    sandbox.json(&["leaks", "--all", "--depth", "0"])
}

/// Such as `indirect 256, lost 64`.
fn states(report: &Report, function: &str) -> String {
    let mut bytes = BTreeMap::new();
    for row in report.rows_under(function) {
        *bytes.entry(row["state"].as_str().unwrap()).or_insert(0.0) += row["bytes"].as_f64().unwrap();
    }
    bytes.iter().map(|(state, bytes)| format!("{state} {bytes}")).collect::<Vec<_>>().join(", ")
}

fn lost_rows(report: &Report) -> Vec<&serde_json::Value> {
    report.rows().iter().filter(|row| row["state"] == "lost" || row["state"] == "indirect").collect()
}

/// Something is called lost, and all of it was made under a function named `lose` or `lose_…`.
#[track_caller]
fn assert_no_false_leak(report: &Report) {
    let name = regex::Regex::new(r"(^|::)lose($|[_.(])").unwrap();
    let loses = |frame: &serde_json::Value| name.is_match(frame["function"].as_str().unwrap_or(""));
    assert!(!lost_rows(report).is_empty(), "{:#}", report.0);
    for row in lost_rows(report) {
        assert!(row["stack"].as_array().unwrap().iter().any(loses), "{row:#}");
    }
}

#[test]
fn verdicts_hold_over_every_allocator_and_in_a_descendant() {
    let sandbox = Sandbox::new();
    for library in ["libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        if !library_installed(library) {
            continue;
        }
        let program = sandbox.compile("programs/leaky.c", &["-Wl,--no-as-needed", &format!("-l:{library}")]);
        sandbox.memrec(&["record", "sh", "-c", &format!("{program}; true")]).ok();
        let report = leaks(&sandbox);
        for (function, truth) in [
            ("lose_plain", "lost 1000"),
            ("lose_list", "indirect 256, lost 64"),
            ("lose_cycle", "indirect 64, lost 64"),
            ("hold_in_global", "reachable 50000"),
            ("hold_by_interior", "reachable 300"),
            ("hold_in_tls", "reachable 400"),
            ("hold_in_mapping", "reachable 500"),
            ("hold_on_stack", "reachable 600"),
            ("free_in_destructor", ""),
        ] {
            assert_eq!(states(&report, function), truth, "{function} over {library}");
        }
        assert_no_false_leak(&report);
    }
}

#[test]
fn unusual_holders_count_and_stale_copies_do_not() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/holders.cpp", &[]);
    sandbox.record_exactly(&[&program]);
    let report = leaks(&sandbox);
    assert_no_false_leak(&report);
    for (function, truth) in [
        ("hold_by_end", "reachable 4000"),
        ("hold_read_only", "reachable 500"),
        ("hold_inaccessible", "reachable 550"),
        ("hold_in_slack", "reachable 577"),
        ("hold_in_vast_mapping", "reachable 600"),
        ("hold_in_coroutine", "reachable 700"),
        ("hold_in_other_tls", "reachable 800"),
        ("lose_ring", "indirect 32, lost 32"),
        ("lose_in_joined_thread", "lost 1100"),
        ("lose_just_before_exit", "lost 1208"),
    ] {
        assert_eq!(states(&report, function), truth, "{function}");
    }
    for seed in ["1", "2", "3"] {
        sandbox.memrec(&["record", "--leak-check", "--sample", "200", "--seed", seed, &program]).ok();
        let report = leaks(&sandbox);
        // A lost block that was not sampled has no stack, so the blocks are counted.
        let blocks: f64 = lost_rows(&report).iter().map(|row| row["blocks"].as_f64().unwrap()).sum();
        assert_eq!(blocks, 4.0, "{:#}", report.0);
        assert_eq!(states(&report, "hold_by_end"), "reachable 4000");
    }
}

#[test]
fn frames_below_a_coroutines_stack_are_live() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/exit_in_coroutine.c", &[])]);
    assert_eq!(states(&leaks(&sandbox), "hold_below"), "reachable 1000");
}

#[test]
fn a_program_that_was_not_entered_is_not_scanned_for_its_predecessors_blocks() {
    let sandbox = Sandbox::new();
    let script = format!("exec {}", sandbox.compile("programs/puppet.c", &["-static"]));
    let puppet = Puppet::record(&sandbox, &["--leak-check"], &["sh", "-c", &script]);
    puppet.ctl("scan").ok();
    assert!(lost_rows(&leaks(&sandbox)).is_empty());
}

#[test]
fn a_threaded_rust_program_loses_only_its_cycle() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/rc_cycle.rs", &[])]);
    let report = leaks(&sandbox);
    assert_eq!(states(&report, "lose_cycle"), "indirect 32, lost 32");
    assert_no_false_leak(&report);
}

#[test]
fn a_busy_service_is_scanned_from_outside_and_inside_and_runs_on() {
    let sandbox = Sandbox::new();
    let mut puppet =
        Puppet::record(&sandbox, &["--leak-check"], &[&sandbox.compile("programs/service.c", &[])]);
    puppet.step("hl");
    for _ in 0..5 {
        puppet.ctl("scan").ok();
    }
    let report = leaks(&sandbox);
    assert_eq!([states(&report, "lose"), states(&report, "hold")], ["lost 10000", "reachable 350"]);
    puppet.step("ls");
    puppet.ctl("ping").ok();
    assert_eq!(states(&leaks(&sandbox), "lose"), "lost 20000");
    puppet.step("l");
    puppet.signal(Signal::SIGTERM);
    assert_eq!(puppet.wait(), 143);
    let report = leaks(&sandbox);
    assert_eq!(states(&report, "lose"), "lost 30000");
    assert_no_false_leak(&report);
}

#[test]
fn without_a_scan_blocks_are_unfreed_and_the_report_says_why() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("aa");
    // The signal goes past the recorder, which would have scanned first.
    let child = children(&puppet.pid()).remove(0);
    kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGTERM).unwrap();
    puppet.wait();
    assert_eq!(states(&leaks(&sandbox), "phase_a"), "unfreed 20000");
    assert!(sandbox.memrec(&["leaks"]).ok().stdout.contains("ended by SIGTERM"));
}

#[test]
fn with_no_flags_a_small_process_is_scanned_before_sigterm_is_passed_on() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("aa");
    puppet.signal(Signal::SIGTERM);
    assert_eq!(puppet.wait(), 143);
    assert_eq!(states(&leaks(&sandbox), "phase_a"), "lost 10000, reachable 10000");
}

#[test]
fn leak_check_scans_a_program_that_outlives_its_recording() {
    let sandbox = Sandbox::new();
    let mut puppet =
        Puppet::record(&sandbox, &["--leak-check"], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("aa");
    puppet.ctl("finish").ok();
    assert_eq!(states(&leaks(&sandbox), "phase_a"), "lost 10000, reachable 10000");
    puppet.step("a");
}

#[test]
fn a_process_that_is_costly_to_scan_is_left_alone_and_the_summary_says_how_to_insist() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/long_list.c", &[]);
    let summary = sandbox.memrec(&["record", "--sample", "64k", &program, "5000000", "lose"]).ok().stderr;
    assert!(summary.contains("--leak-check"), "{summary}");
    assert_eq!(sandbox.memrec(&["leaks", "--fail-on", "lost>0"]).status, 2);
}

#[test]
fn every_scan_is_kept_and_can_be_chosen() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.ctl("mark early").ok();
    for mark in ["mark first", "mark second"] {
        puppet.step("aa");
        puppet.ctl("scan").ok();
        puppet.ctl(mark).ok();
    }
    puppet.step("aA");
    assert_eq!(puppet.finish(), 0);
    let at = |mark| states(&sandbox.json(&["leaks", "--all", "--at", mark]), "phase_a");
    assert_eq!([at("first"), at("second")], ["lost 10000, reachable 10000", "lost 30000, reachable 10000"]);
    assert_eq!(states(&leaks(&sandbox), "phase_a"), "lost 40000, reachable 5000");
    let too_early = sandbox.memrec(&["leaks", "--at", "early"]);
    assert!(too_early.status != 0 && too_early.stderr.contains("no scan was made by"), "{too_early:?}");
}

#[test]
fn scans_at_an_interval_follow_a_running_program() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    let mut puppet = Puppet::record(&sandbox, &["--scan", "100ms"], &[&program]);
    for truth in ["lost 10000, reachable 10000", "lost 30000, reachable 10000"] {
        puppet.step("aa");
        eventually(truth, || {
            puppet.ctl("ping").ok();
            states(&leaks(&sandbox), "phase_a") == truth
        });
    }
    assert_eq!(puppet.finish(), 0);
}

#[test]
fn where_ptrace_is_forbidden_only_a_threaded_program_goes_unscanned() {
    let sandbox = Sandbox::new();
    let forbid = sandbox.compile("programs/forbid_ptrace.c", &[]);
    for (source, function, truth) in
        [("mix.c", "retained", "lost 7998000, reachable 2000"), ("leaky.c", "lose_plain", "unfreed 1000")]
    {
        let program = sandbox.compile(&format!("programs/{source}"), &[]);
        sandbox.run(&[&forbid, common::MEMREC, "record", "--leak-check", &program]).ok();
        assert_eq!(states(&leaks(&sandbox), function), truth);
    }
    assert!(sandbox.memrec(&["leaks"]).ok().stdout.contains("SYS_PTRACE"));
}
