//! `memrec holders` names the fields that keep memory alive. Some programs state their truth:
//!
//! ```text
//! // holds: STEP > STEP | BYTES | TYPE    the end of a path, what it retains at least, and a part of its type
//! ```

mod common;

use std::fs;

use common::puppet::{Puppet, read_some};
use common::{Done, Report, Sandbox, fixture, may_attach};
use serde_json::Value;

fn holders(sandbox: &Sandbox, options: &[&str]) -> Report {
    sandbox.json(&[&["holders"], options].concat())
}

fn path_of(row: &Value) -> String {
    Vec::from_iter(row["path"].as_array().unwrap().iter().map(|step| step.as_str().unwrap())).join(" > ")
}

/// The row retains the payload, and at most a quarter more for the containers around it.
#[track_caller]
fn assert_holds(report: &Report, path_end: &str, payload: f64, type_part: &str) {
    let fits = |row: &Value| {
        path_of(row).ends_with(path_end)
            && (payload..payload * 1.25).contains(&row["retained"]["bytes"].as_f64().unwrap())
            && row["type"].as_str().unwrap_or("").contains(type_part)
    };
    let describe = |row: &Value| format!("{} {} {}", path_of(row), row["retained"]["bytes"], row["type"]);
    let all = Vec::from_iter(report.rows().iter().map(describe)).join("\n");
    assert!(report.rows().iter().any(fits), "no {path_end} with {payload} {type_part} in:\n{all}");
}

#[track_caller]
fn assert_stated_truth(sandbox: &Sandbox, source: &str, program: &str) {
    let text = fs::read_to_string(fixture(source)).unwrap();
    let truths = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("// holds: ")));
    assert!(truths.len() > 10);
    // The second recording has next to no stacks, so its types come from the fields alone.
    for sample in ["exact", "1g"] {
        sandbox.memrec(&["record", "--leak-check", "--sample", sample, program]).ok();
        let report = holders(sandbox, &[]);
        for truth in &truths {
            let parts = Vec::from_iter(truth.split(" | "));
            assert_holds(&report, parts[0], parts[1].parse().unwrap(), parts.get(2).unwrap_or(&""));
        }
    }
}

#[test]
fn the_containers_of_cpp_fold_into_the_users_fields() {
    let (sandbox, source) = (Sandbox::new(), "programs/held_cpp.cpp");
    assert_stated_truth(&sandbox, source, &sandbox.compile(source, &["-std=c++17"]));
}

#[test]
fn the_containers_of_rust_fold_into_the_users_fields() {
    let (sandbox, source) = (Sandbox::new(), "programs/held_rust.rs");
    assert_stated_truth(&sandbox, source, &sandbox.compile(source, &[]));
}

#[test]
fn fields_give_types_to_blocks_and_name_a_lost_cycle() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/held_c.c", &[])]);
    assert_holds(&holders(&sandbox, &[]), "table.routes", 2_128_000.0, "route");
    let types = sandbox.memrec(&["report", "--by", "type"]).ok().stdout;
    assert!(types.contains("struct route"), "{types}");
    let leaks = sandbox.json(&["leaks"]);
    let cycles = Vec::from_iter(leaks.rows().iter().filter_map(|row| row["cycle"].as_array()));
    assert!(cycles.len() == 1 && cycles[0].contains(&"peer.link".into()), "{:#}", leaks.0);
    assert!(sandbox.memrec(&["flame", "--by", "holder", "--folded"]).ok().stdout.contains("routes"));
}

#[test]
fn without_debug_info_offsets_stand_for_fields_and_the_screen_says_what_would_help() {
    let sandbox = Sandbox::new();
    let summary = sandbox.record_exactly(&[&sandbox.compile("programs/held_c.c", &["-g0"])]).stderr;
    assert_holds(&holders(&sandbox, &[]), "g_table", 2_128_000.0, "");
    let screen = sandbox.memrec(&["holders"]).ok().stdout;
    assert!(screen.contains("+16") && screen.contains("-g"), "{summary}{screen}");
}

#[test]
fn forked_and_attached_processes_have_holders() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/held_c.c", &[]);
    sandbox.record_exactly(&[&program, "fork"]);
    let child =
        sandbox.json(&["report", "--by", "process"]).rows().iter().map(|row| row["pid"].as_u64()).max();
    let child = child.flatten().unwrap().to_string();
    assert_holds(&holders(&sandbox, &["--pid", &child]), "table.routes", 2_128_000.0, "route");
    if may_attach() {
        let mut service = Puppet::spawn(&sandbox, sandbox.command(program).arg("wait"));
        read_some(service.child.stdout.as_mut().unwrap());
        sandbox.memrec(&["record", "--leak-check", "--duration", "50ms", "-p", &service.pid()]).ok();
        assert_holds(&holders(&sandbox, &[]), "table.routes", 2_128_000.0, "route");
    }
}

/// The first screen is short, and the field that grows is on it without the cache.
#[track_caller]
fn assert_growth_is_in(sandbox: &Sandbox, field: &str) {
    let screen = sandbox.memrec(&["holders", "--metric", "growth"]).ok().stdout;
    let place = |name: &str| screen.find(name).unwrap_or(usize::MAX);
    assert!(screen.lines().count() <= 30 && place(field) < place("cache"), "{screen}");
}

#[test]
fn growth_points_at_the_listeners_of_a_threaded_service() {
    let sandbox = Sandbox::new();
    let header_folder = format!("-I{}", fixture("../src/client").display());
    let program = sandbox.compile("programs/chat_service.cpp", &[&header_folder]);
    sandbox.memrec(&["record", &program]).ok();
    assert_growth_is_in(&sandbox, "listeners");
}

#[test]
#[ignore = "it fetches and builds tokio, so only .ci/run does"]
fn growth_points_at_the_sessions_of_a_tokio_service() {
    let (sandbox, manifest) = (Sandbox::new(), fixture("programs/tokio_service/Cargo.toml"));
    let build = ["build", "--release", "--locked", "--target-dir", "built", "--manifest-path"];
    Done::of(sandbox.command("cargo").args(build).arg(manifest)).ok();
    sandbox.memrec(&["record", "--scan", "500ms", "built/release/tokio_service"]).ok();
    assert_growth_is_in(&sandbox, "sessions");
    assert_holds(&holders(&sandbox, &[]), "Job.input", 1_000_000.0, "");
}
