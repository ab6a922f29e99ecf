//! What recording costs in time.

use std::process::Stdio;

use crate::lab::{Lab, cpu_seconds, median, split_variables, workloads};

const ROUNDS: usize = 3;

/// The median over rounds of one variant's time over another's.
fn ratio(rounds: &[Vec<f64>], top: usize, bottom: usize) -> f64 {
    median(rounds.iter().map(|times| times[top] / times[bottom]))
}

/// Each round's CPU time of the whole tree, for each prefix. The variants run at once on one core, so that they
/// meet the same noise.
fn race(lab: &Lab, prefixes: &[&str], command: &str) -> Vec<Vec<f64>> {
    let round = |_| {
        let start = |prefix| lab.spawn(&format!("taskset -c 0 {prefix} {command}"));
        let children: Vec<_> = prefixes.iter().map(start).collect();
        children.into_iter().map(cpu_seconds).collect()
    };
    (0..ROUNDS).map(round).collect()
}

/// No flags, on runs so long that what is paid once counts little. clang is run six times.
pub fn steady(lab: &Lab) {
    for (name, program, mut command) in workloads(6.0) {
        if name == "clang" {
            command = format!("sh -c 'for _ in 1 2 3 4 5 6; do \"$@\"; done' - {command}");
        }
        if lab.has(program) {
            let rounds = race(lab, &["", "$M record -q --"], &command);
            println!("{name:8} auto {:.3}", ratio(&rounds, 1, 0));
        }
    }
}

/// Short runs, at a fixed interval and with no flags.
pub fn sampled(lab: &Lab) {
    let has_jemalloc = lab.output("cc -print-file-name=libjemalloc.so.2").starts_with('/');
    for (name, program, command) in
        workloads(1.0).into_iter().chain([("churn", "./churn", "./churn 1 120".into())])
    {
        if lab.has(program) {
            let ours = race(
                lab,
                &["", "$M record -q --sample 512k -o fixed --", "$M record -q -o auto --"],
                &command,
            );
            print!("{name:8} 512k {:.3}  auto {:.3}", ratio(&ours, 1, 0), ratio(&ours, 2, 0));
            if has_jemalloc {
                let jemalloc = "env LD_PRELOAD=libjemalloc.so.2";
                let theirs = race(
                    lab,
                    &[jemalloc, &format!("{jemalloc} MALLOC_CONF=prof:true,prof_final:true")],
                    &command,
                );
                print!("  jemalloc's profiler {:.3}", ratio(&theirs, 1, 0));
            }
            println!();
        }
    }
}

/// Wall time, the variants in turn.
pub fn exact(lab: &Lab) {
    let prefixes = ["", "$M record -q --sample exact --", "heaptrack -o theirs"];
    let prefixes = &prefixes[..if lab.has("heaptrack") { 3 } else { 2 }];
    let churns = [("churn", "./churn", "./churn 1 10".into()), ("churn-2", "./churn", "./churn 2 5".into())];
    for (name, _, command) in
        workloads(0.33).into_iter().chain(churns).filter(|(_, program, _)| lab.has(program))
    {
        let (variables, command) = split_variables(&command);
        let round = |_| {
            prefixes.iter().map(|prefix| lab.seconds(&format!("{variables} {prefix} {command}"))).collect()
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        print!("{name:8} memrec {:.2} ({:.1} MB)", ratio(&rounds, 1, 0), lab.bytes("memrec.data") / 1e6);
        if prefixes.len() == 3 {
            print!("  heaptrack {:.2} ({:.1} MB)", ratio(&rounds, 2, 0), lab.bytes("theirs.*") / 1e6);
        }
        println!();
    }
}

/// Wall time of an exact recording of the same work in more threads, over that in one.
pub fn threads(lab: &Lab) {
    let seconds = |threads: f64| {
        lab.seconds(&format!("$M record -q --sample exact -- ./churn {threads} {}", 10.0 / threads))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [1.0, 2.0, 250.0].map(seconds).to_vec()).collect();
    println!("2 threads {:.2}  250 threads {:.2}", ratio(&rounds, 1, 0), ratio(&rounds, 2, 0));
}

pub fn start_up(lab: &Lab) {
    let added = |command: &str, rounds| {
        median((0..rounds).map(|_| {
            lab.seconds(&format!("exec $M record -- {command}")) - lab.seconds(&format!("exec {command}"))
        })) * 1e3
    };
    let first = added("/bin/true", 31);
    println!("record -- true adds {first:.1} ms");
    let each = (added("sh -c 'for i in $(seq 500); do /bin/true; done'", 5) - first) / 500.0;
    println!("each further fork and exec adds {each:.2} ms");

    const PROCESSES: u32 = 3000;
    let many = format!("sh -c 'for i in $(seq {PROCESSES}); do /bin/true; done'");
    let added_cpu =
        cpu_seconds(lab.spawn(&format!("$M record -q -- {many}"))) - cpu_seconds(lab.spawn(&many));
    println!("and {:.2} ms of CPU time", added_cpu * 1e3 / f64::from(PROCESSES));
}

/// The longest that a process which watches the clock is kept from it, over 100 attaches.
pub fn attach(lab: &Lab) {
    let program = lab.shell("exec ./heap watch").stdout(Stdio::piped()).spawn().unwrap();
    let pid = program.id();
    lab.output(&format!(
        "sleep 0.1; for i in $(seq 100); do $M record -q --duration 10ms -p {pid} || exit; done; kill {pid}"
    ));
    println!(
        "longest pause: {} ms",
        String::from_utf8_lossy(&program.wait_with_output().unwrap().stdout).trim()
    );
}
