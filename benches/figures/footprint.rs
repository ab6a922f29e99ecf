//! What recording costs in memory and disk.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::{Lab, child_of, status_mib, workloads};

/// The program's own peak of resident memory, recorded and not.
pub fn memory(lab: &Lab) {
    let heap = ("1 GiB", "./heap", "./heap hold 5000000".into());
    for (name, _, command) in
        workloads(0.33).into_iter().chain([heap]).filter(|(_, program, _)| lab.has(program))
    {
        let bare = lab.peak_mib(&command);
        let added = |options| {
            lab.output(&format!("$M record -q {options} -- /usr/bin/time -f %M -o peak {command}"));
            lab.output("cat peak").parse::<f64>().unwrap() / 1024.0 - bare
        };
        println!(
            "{name:8} {bare:.0} MiB bare; 512k adds {:.1} MiB, auto {:.1} MiB",
            added("--sample 512k"),
            added("")
        );
    }
}

/// The file's growth over a minute that begins two seconds in, when the burst has been spent.
pub fn file_rate(lab: &Lab) {
    let clang = "sh -c 'while clang++ -O1 -c $W/compile.cpp -o /dev/null; do :; done'";
    for (name, program, command) in [("churn", "./churn", "./churn 1 100000"), ("clang", "clang++", clang)] {
        if lab.has(program) {
            let mut recorder = lab.spawn(&format!("$M record -q -- {command}"));
            let [first, last] = [2, 60].map(|seconds| {
                sleep(Duration::from_secs(seconds));
                lab.bytes("memrec.data")
            });
            lab.output(&format!("kill {}", recorder.id()));
            recorder.wait().unwrap();
            println!("{name:8} {:.2} MiB a minute", (last - first) / f64::from(1 << 20));
        }
    }
}

/// Ten minutes of churn in two threads, rotated every ten seconds.
pub fn long_run(lab: &Lab) {
    let mut recorder =
        lab.spawn("$M record -q --sample 64k --switch-output 10s --switch-max-files 2 -- ./churn 2 1000000");
    for minute in 1..=10 {
        sleep(Duration::from_secs(60));
        let [ours, program] = [Some(recorder.id()), child_of(recorder.id())]
            .map(|pid| status_mib(pid.unwrap(), "VmRSS").unwrap());
        println!("minute {minute:2}: recorder {ours:.1} MiB, program {program:.1} MiB");
    }
    lab.output(&format!("kill {}", recorder.id()));
    recorder.wait().unwrap();
}
