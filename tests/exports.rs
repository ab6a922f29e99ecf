//! Comparing, merging and exporting real recordings.

mod common;

use common::{Sandbox, installed};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn diff_survives_a_rebuild_that_moves_lines() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/phases.c", &[])]);
    sandbox.record_exactly(&[&sandbox.compile("programs/phases.c", &["-DLATER"])]);
    let diff = sandbox.json(&words("diff --metric live"));
    let changed: Vec<_> = diff.rows().iter().filter(|row| row["change"]["value"] != 0).collect();
    assert_eq!(changed.len(), 1, "{diff:#?}");
    assert_eq!(
        (&changed[0]["key"], &changed[0]["change"]["value"]),
        (&"checked phases.c".into(), &30_000.into())
    );

    let gate = |line: &str| sandbox.memrec(&words(line)).status;
    assert_eq!(gate("diff --fail-on live>+20%"), 1);
    assert_eq!(gate("diff --fail-on live>+30% --fail-on allocated>+50000"), 0);
    assert_eq!(gate("diff memrec.data memrec.data.old --fail-on live>+0%"), 0);
    let folded = sandbox.memrec(&words("flame --diff --folded --metric live")).ok().stdout;
    assert!(folded.contains("main;serve;append_entry;checked 90000 120000\n"), "{folded}");
}

#[test]
fn a_change_within_the_sampling_error_is_called_that() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/mix.c", &[]);
    for seed in ["1", "2"] {
        sandbox.memrec(&["record", "--sample", "64k", "--seed", seed, "--", &program]).ok();
    }
    let done = sandbox.memrec(&words("diff --fail-on allocated>+1%")).ok();
    assert!(
        done.stdout.contains("within the sampling error") && done.stdout.contains("within error"),
        "{done:#?}"
    );
    assert_eq!(
        sandbox.memrec(&words("diff --fail-on allocated>+1k")).status,
        2,
        "1k is below the detection limit"
    );
}

#[test]
fn recordings_add_up_and_copies_count_once() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/phases.c", &[]);
    for name in ["a.data", "b.data"] {
        sandbox.memrec(&["record", "--sample", "exact", "-o", name, "--", &program]).ok();
    }
    std::fs::copy(sandbox.path("a.data"), sandbox.path("copy.data")).unwrap();
    let merged = sandbox.stacks(&words("-i a.data b.data copy.data"));
    assert_eq!(merged.allocated_and_live("fill_cache"), (160_000, 40_000));
    assert_eq!(merged.rows_under("spike").len(), 1, "equal stacks are one row");
    assert_eq!(merged.under("spike", "peak", "bytes"), f64::from(8 << 20));
    assert!(merged.0["notes"][0].as_str().unwrap().contains("sum of their own peaks"));
    assert_eq!(sandbox.json(&words("report -i a.data -i b.data --by process")).rows().len(), 2);
}

#[test]
fn types_show_in_a_narrow_report_and_as_leaves_of_the_flame_graph() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/typed_cpp.cpp", &[])]);
    let report =
        common::Done::of(sandbox.command(common::MEMREC).env("COLUMNS", "80").arg("report")).ok().stdout;
    assert!(report.contains("typed_cpp.cpp:18") && report.contains("vector<Event>"), "{report}");
    let folded = sandbox.memrec(&words("flame --by type --folded")).ok().stdout;
    assert!(folded.contains("main;place_order;Order 288000\n"), "{folded}");
}

#[test]
fn pprof_reads_the_export() {
    if !installed("go") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/typed_cpp.cpp", &[])]);
    sandbox.memrec(&words("export --format pprof --raw -o heap.pb.gz")).ok();
    let pprof = |options: &str| {
        let text = sandbox.run(&words(&format!("go tool pprof {options} heap.pb.gz"))).ok().stdout;
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let raw = pprof("-raw");
    assert!(raw.contains("PeriodType: space bytes") && raw.contains("bytes:[96]"), "{raw}");
    assert!(
        raw.contains("alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes"),
        "{raw}"
    );
    assert!(!raw.contains("Duration"), "a store would add up what is only in use: {raw}");
    let top = pprof("-top -lines -unit=B");
    let line = regex::Regex::new(r" 288000B \S+ place_order \S*typed_cpp.cpp:22").unwrap();
    assert!(line.is_match(&top) && top.starts_with("File: typed_cpp "), "{top}");
    let inlined = regex::Regex::new(r"push_back\S* \(inline\)").unwrap();
    assert!(inlined.is_match(&pprof("-top -sample_index=alloc_space")));
    assert!(pprof("-top -sample_index=alloc_objects").contains(" 3000 "));

    sandbox.memrec(&words("export --values alloc -o heap.pb.gz")).ok();
    let raw = pprof("-raw");
    assert!(raw.contains("Duration") && raw.contains("alloc_space") && !raw.contains("inuse_"), "{raw}");
}

/// What the page shows is tested in a browser, from `web/tests`.
#[test]
fn html_writes_one_file_and_never_over_a_recording() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/gateway.cpp", &[]);
    for _ in 0..2 {
        sandbox.record_exactly(&[&program]);
    }
    let said = sandbox.memrec(&["html"]).ok().stderr;
    assert!(said.contains("wrote memrec.html") && said.contains("--no-source"), "{said}");
    let page = std::fs::read_to_string(sandbox.path("memrec.html")).unwrap();
    assert!(page.starts_with("<!doctype html>") && page.len() < 500_000 && !page.contains("\nimport "));
    let bare = sandbox.memrec(&words("html --no-source -o -")).ok();
    assert!(bare.stdout.len() < page.len() && !bare.stderr.contains("source"), "{}", bare.stderr);

    for line in ["html -o memrec.data", "html --diff -o ./memrec.data.old"] {
        let refused = sandbox.memrec(&words(line));
        assert!(refused.status == 2 && refused.stderr.contains("is the recording"), "{refused:?}");
    }
    sandbox.memrec(&["diff"]).ok();
}
