//! What reports and scans cost.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::lab::{Lab, child_of, median, split_variables, status_mib, workloads};

pub fn report(lab: &Lab) {
    let seconds = |line| median((0..3).map(|_| lab.seconds(line)));
    for millions in [1, 10] {
        lab.output(&format!("$M record -q --sample exact -- ./churn 1 {millions}"));
        println!(
            "{millions:2} million allocations: {:.2} s, {:.1} MiB",
            seconds("$M report"),
            lab.peak_mib("$M report")
        );
    }
    if lab.has("heaptrack") {
        lab.output("heaptrack -o theirs ./churn 1 10");
        println!("heaptrack_print on 10 million: {:.2} s", seconds("heaptrack_print theirs.*"));
    }
}

/// 1 GiB in 5 million blocks that are linked in random order, beside 64 GiB that is never touched.
pub fn scan(lab: &Lab) {
    ["auto", "exact"].into_iter().for_each(|sampling| scan_under(lab, sampling));
}

fn scan_under(lab: &Lab, sampling: &str) {
    const BLOCKS: f64 = 5e6;
    let mut recorder = lab
        .shell(&format!("exec $M record -q --sample {sampling} -- ./heap wait {BLOCKS}"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = recorder.id();
    BufReader::new(recorder.stdout.take().unwrap()).lines().next();
    // Writing 5 there resets the high-water mark.
    lab.output(&format!("$M ctl ping -p {pid} && echo 5 > /proc/{pid}/clear_refs"));
    let file_before = lab.bytes("memrec.data");
    let (before, seconds) =
        (status_mib(pid, "VmRSS").unwrap(), lab.seconds(&format!("$M ctl scan -p {pid}")));
    let [held, added] =
        [before, status_mib(pid, "VmHWM").unwrap() - before].map(|mib| mib * f64::from(1 << 20) / BLOCKS);
    println!(
        "{sampling:5} {seconds:.2} s, {:.0} KB of file, and {added:.0} bytes a block on top of the {held:.0} that \
         recording it takes",
        (lab.bytes("memrec.data") - file_before) / 1e3
    );
    lab.output(&format!("kill {}", child_of(pid).unwrap()));
    recorder.wait().unwrap();
}

/// Wall time from the start to a list of leaks, over the bare program's.
pub fn leak_check(lab: &Lab) {
    const ROUNDS: usize = 9;
    let sanitizer = lab.output("cc -print-file-name=liblsan.so");
    for (name, _, command) in workloads(0.33).into_iter().take(3).filter(|(_, program, _)| lab.has(program)) {
        let (variables, command) = split_variables(&command);
        let seconds =
            |prefix: &str, then: &str| lab.seconds(&format!("{variables} {prefix} {command}{then}"));
        // The machine's speed drifts, so each run is compared with a bare one that has just ended.
        let ratio = |prefix: &str, then: &str, rounds| {
            median((0..rounds).map(|_| {
                let bare = seconds("", "");
                seconds(prefix, then) / bare
            }))
        };
        let ours = |flags| ratio(&format!("$M record -q {flags} --"), " && $M leaks", ROUNDS);
        print!("{name:8} no flags {:.2}  --leak-check {:.2}", ours(""), ours("--leak-check"));
        let preload = format!("LSAN_OPTIONS=exitcode=0 LD_PRELOAD={sanitizer}");
        if !sanitizer.starts_with('/') {
            print!("  (LeakSanitizer is not installed)");
        } else if lab.shell(&format!("{variables} {preload} {command}")).status().unwrap().success() {
            print!("  LeakSanitizer {:.2}", ratio(&preload, "", ROUNDS));
        } else {
            print!("  (it fails under LeakSanitizer)");
        }
        // One workload is enough, since it takes a minute.
        if name == "sqlite" && lab.has("valgrind") {
            print!("  memcheck {:.0}", ratio("valgrind --leak-check=full", "", 1));
        }
        println!();
    }
}

/// The first report on `$MEMREC_BENCH_COMMAND`, which should be a program with much debug info.
pub fn large_dwarf(lab: &Lab) {
    let command = std::env::var("MEMREC_BENCH_COMMAND").expect("set MEMREC_BENCH_COMMAND to a command line");
    lab.output(&format!("$M record -q -- {command}"));
    println!("{:.2} s, {:.0} MiB", lab.seconds("$M report"), lab.peak_mib("$M report"));
}
