//! The figures of `docs/performance.md`. `cargo bench` measures all but the slow ones, and
//! `cargo bench -- NAME…` only those named. `MEMREC` names another binary to measure. Run it on an
//! idle machine.

mod costs;
mod footprint;
mod lab;
mod large_heaps;
mod linked_in;
mod reading;

use lab::Lab;

/// The name, whether it runs by default, and the benchmark.
type Benchmark = (&'static str, bool, fn(&Lab));

const ALL: [Benchmark; 16] = [
    ("steady", true, costs::steady),
    ("sampled", true, costs::sampled),
    ("exact", true, costs::exact),
    ("threads", true, costs::threads),
    ("start-up", true, costs::start_up),
    ("attach", true, costs::attach),
    ("linked-in", true, linked_in::costs),
    ("memory", true, footprint::memory),
    ("file-rate", true, footprint::file_rate),
    ("report", true, reading::report),
    ("scan", true, reading::scan),
    ("large-heaps", true, large_heaps::usual),
    ("leak-check", true, reading::leak_check),
    ("large-dwarf", false, reading::large_dwarf),
    ("ten-gigabytes", false, large_heaps::tenfold),
    ("long-run", false, footprint::long_run),
];

fn main() {
    let names: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = names.iter().find(|&name| ALL.iter().all(|(known, ..)| known != name)) {
        eprintln!("there is no benchmark {unknown}; pick from {:?}", ALL.map(|(name, ..)| name));
        std::process::exit(2);
    }
    for (name, by_default, benchmark) in ALL {
        if names.iter().any(|wanted| wanted == name) || names.is_empty() && by_default {
            println!("== {name}");
            benchmark(&Lab::new());
        }
    }
}
