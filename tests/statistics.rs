//! Estimates are unbiased, and their error bars cover the truth.

mod common;

use common::{Report, Sandbox};

const SEEDS: u32 = 20;

fn over_seeds(shape: &str) -> Vec<Report> {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/sampled.c", &[]);
    let record = |seed: u32| {
        sandbox
            .memrec(&["record", "--quiet", "--sample", "8k", "--seed", &seed.to_string(), &program, shape])
            .ok();
        sandbox.json(&["report", "--by", "process"])
    };
    (1..=SEEDS).map(record).collect()
}

#[track_caller]
fn assert_unbiased(reports: &[Report], field: &str, truth: f64) {
    let estimates: Vec<_> = reports.iter().map(|report| report.total("allocated", field)).collect();
    let mean = estimates.iter().sum::<f64>() / f64::from(SEEDS);
    let variance =
        estimates.iter().map(|estimate| (estimate - mean).powi(2)).sum::<f64>() / f64::from(SEEDS - 1);
    assert!(
        variance > 0.0 && (mean - truth).abs() < 4.5 * (variance / f64::from(SEEDS)).sqrt(),
        "{estimates:?} against {truth}"
    );
}

/// Error bars that cover the truth 95 times in 100 pass 2,000 times for each failure. At 90 in 100 they
/// mostly fail.
#[track_caller]
fn assert_covered(shape: &str, metric: &str, truth: f64) {
    const COPIES: usize = 400;
    const LEAST_COVERED: usize = 365;
    let sandbox = Sandbox::new();
    let (program, copies) = (sandbox.compile("programs/sampled.c", &[]), COPIES.to_string());
    sandbox.memrec(&["record", "--quiet", "--sample", "32k", "--seed", "1", &program, shape, &copies]).ok();
    let report = sandbox.json(&["report", "--by", "process"]);
    let figures =
        report.rows().iter().map(|row| ["bytes", "error"].map(|field| row[metric][field].as_f64().unwrap()));
    let figures: Vec<_> = figures.filter(|&[bytes, _]| bytes > 0.0).collect();
    let covered = figures.iter().filter(|[bytes, error]| (bytes - truth).abs() <= *error).count();
    assert!(figures.len() == COPIES && covered >= LEAST_COVERED, "{shape}: {covered} of {}", figures.len());
    let mean_error = figures.iter().map(|[_, error]| error).sum::<f64>() / COPIES as f64;
    assert!(mean_error < truth * 0.75, "{shape}: the bars are {mean_error} wide");
}

#[test]
fn threads_and_growing_blocks() {
    for (shape, truth) in [("threads", 10_000_000.0), ("growing", 10_100_000.0)] {
        assert_unbiased(&over_seeds(shape), "bytes", truth);
        assert_covered(shape, "allocated", truth);
    }
}

#[test]
fn forked_siblings_sample_independently() {
    let reports = over_seeds("siblings");
    assert_unbiased(&reports, "bytes", 10_000_000.0);
    assert!(reports.iter().all(|report| {
        report.rows()[..4].iter().any(|row| row["allocated"] != report.rows()[0]["allocated"])
    }));
}

#[test]
fn blocks_of_no_size_are_counted() {
    assert_unbiased(&over_seeds("empty"), "blocks", 400_000.0);
}

#[test]
fn the_peak_is_covered_on_a_flat_heap_and_on_a_spike() {
    for shape in ["flat", "spike"] {
        assert_covered(shape, "peak", 2_000_000.0);
    }
}

#[test]
fn a_seed_repeats_a_recording() {
    // The last digits of a sum depend on how the samples fell into batches, and so on timing.
    let rounded = |report: &Report| {
        ["samples", "bytes", "blocks"].map(|field| report.total("allocated", field).round())
    };
    let totals = || Vec::from_iter(over_seeds("growing").iter().map(rounded));
    assert_eq!(totals(), totals());
}

#[test]
fn auto_is_exact_at_first_and_stays_true_once_it_samples() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/sampled.c", &[]);
    sandbox.memrec(&["record", &program, "flat"]).ok();
    assert_eq!(sandbox.stacks(&[]).0["exact"], true);
    sandbox.memrec(&["record", "--seed", "1", &program, "long"]).ok();
    let report = sandbox.stacks(&[]);
    assert_eq!(report.0["exact"], false);
    assert!((250_000.0..1_000_000.0).contains(&report.total("allocated", "samples")));
    // When it changes over depends on timing, so this allows for twice the error bar.
    assert!((report.total("allocated", "bytes") - 3e8).abs() < 2.0 * report.total("allocated", "error"));
}

/// When the controller acts depends on timing, so these tests allow for twice the error bar.
#[track_caller]
fn assert_near(report: &Report, metric: &str, truth: f64, widest: f64) {
    let [bytes, error] = ["bytes", "error"].map(|field| report.total(metric, field));
    assert!(
        (bytes - truth).abs() <= 2.0 * error && error <= widest * truth,
        "{bytes} ±{error} against {truth}"
    );
}

#[test]
fn auto_is_sharp_again_after_a_burst_of_large_blocks() {
    let sandbox = Sandbox::new();
    sandbox.memrec(&["record", &sandbox.compile("programs/paced.c", &[]), "burst"]).ok();
    assert_near(&sandbox.json(&["report", "--focus", "^kept$"]), "live", 3e7, 0.25);
}

#[test]
fn auto_thins_short_lived_samples_without_bias_and_keeps_the_others() {
    let sandbox = Sandbox::new();
    let printed = sandbox.memrec(&["record", &sandbox.compile("programs/paced.c", &[]), "churn"]).ok().stdout;
    let [passing, kept] = ["^passing$", "^kept$"].map(|site| sandbox.json(&["report", "--focus", site]));
    assert_near(&passing, "allocated", printed.trim().parse().unwrap(), 0.1);
    assert_near(&kept, "live", 3e7, 1.0);
    assert_eq!(passing.total("live", "samples"), 0.0);
    // The two differ only in the bytes that could have gone unseen.
    assert!(kept.total("live", "error") < kept.total("allocated", "error"), "nothing was thinned");
}

#[test]
fn auto_finds_a_site_that_dies_young_for_a_long_time_and_then_leaks() {
    let sandbox = Sandbox::new();
    sandbox.memrec(&["record", &sandbox.compile("programs/paced.c", &[]), "turncoat"]).ok();
    assert_near(&sandbox.json(&["report", "--focus", "^turncoat$"]), "live", 3e7, 0.5);
}

#[test]
fn a_thread_that_skips_the_clock_keeps_its_place_among_the_events_of_others() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/relay.c", &[])]);
    let report = sandbox.stacks(&[]);
    assert_eq!(report.under("large", "peak", "bytes"), 100_000.0);
    assert_eq!(report.under("small", "peak", "bytes"), 10_000.0);
}

#[test]
fn every_mapping_is_recorded_at_any_interval() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("memrec.h"), sandbox.memrec(&["header"]).ok().stdout).unwrap();
    let program = sandbox.compile("programs/mappings.c", &["-I."]);
    let [exact, sampled] = ["exact", "1G"].map(|sample| {
        sandbox.memrec(&["record", "--sample", sample, &program]).ok();
        sandbox.json(&["report", "--heap", "mmap"])
    });
    assert!(exact.total("allocated", "bytes") > 0.0 && sampled.0["exact"] == true);
    for metric in ["allocated", "live", "peak"] {
        assert_eq!(sampled.0["totals"][metric], exact.0["totals"][metric]);
    }
}
