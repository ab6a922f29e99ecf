//! What it costs to look for an allocator that is linked in, and to call one that is patched.

use std::time::SystemTime;

use crate::lab::{Lab, cpu_seconds, median};

const JEMALLOC: &str = "-l:libjemalloc_pic.a -lm -pthread";

pub fn costs(lab: &Lab) {
    if lab.output("cc -print-file-name=libjemalloc_pic.a").starts_with('/') {
        start_delays(lab);
        unsampled_calls(lab);
    } else {
        println!("(libjemalloc-dev is not installed)");
    }
}

/// The time from starting the recorder to the program's `main`, less that for a small program.
fn start_delays(lab: &Lab) {
    lab.output(
        "seq 1000000 | sed 's/.*/symbol_&: nop/' | cc -c -x assembler -Wa,--noexecstack -o symbols.o -",
    );
    let millis_to_main = |flags: &str| {
        lab.output(&format!("cc -O2 $W/started.c -o started {flags}"));
        median((0..11).map(|_| {
            let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
            (lab.output("exec $M record -q -- ./started").parse::<u128>().unwrap() - began) as f64 / 1e6
        }))
    };
    let small = millis_to_main("");
    for (name, flags) in [
        ("a million symbols", "symbols.o"),
        ("the same, and an allocator's imports", "symbols.o -DLIKE_AN_ALLOCATOR"),
        ("jemalloc linked in", JEMALLOC),
    ] {
        println!("{name}: {:.0} ms later", millis_to_main(flags) - small);
    }
}

/// CPU time of churn over jemalloc when next to nothing is sampled, over that of the bare program.
fn unsampled_calls(lab: &Lab) {
    for (name, flags) in [("hooked", "-ljemalloc -pthread"), ("patched", JEMALLOC)] {
        lab.output(&format!("cc -O2 $W/churn.c -o {name} {flags}"));
        let round = |_| {
            let start = |prefix| lab.spawn(&format!("taskset -c 0 {prefix} ./{name} 1 120"));
            let [bare, recorded] = ["", "$M record -q --sample 1G --"].map(start).map(cpu_seconds);
            recorded / bare
        };
        println!("{name:8} {:.3}", median((0..3).map(round)));
    }
}
