//! Runs and measures commands in a scratch folder. A command is a line for `sh`, in which `$M` is
//! memrec and `$W` the folder of workloads.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub struct Lab(tempfile::TempDir);

/// Name, the program that it needs, and command; `scale` 1 runs each for a few seconds.
pub fn workloads(scale: f64) -> Vec<(&'static str, &'static str, String)> {
    let times = |count: f64| (count * scale).round().max(1.0) as usize;
    vec![
        (
            "python",
            "python3",
            format!("env PYTHONMALLOC=malloc PYTHONHASHSEED=0 ./python3 $W/objects.py {}", times(18.0)),
        ),
        (
            "sqlite",
            "sqlite3",
            format!("sqlite3 :memory:{}", " \".read $W/index.sql\" 'DROP TABLE item'".repeat(times(3.0))),
        ),
        ("lua", "lua5.4", format!("lua5.4 $W/trees.lua {}", times(120.0))),
        ("clang", "clang++", "clang++ -O1 -c $W/compile.cpp -o /dev/null".into()),
    ]
}

/// A workload's variables and its command without `env`, for tools that do not follow an exec.
pub fn split_variables(command: &str) -> (&str, &str) {
    let rest = command.strip_prefix("env ");
    rest.and_then(|rest| rest.find("./python3").map(|at| rest.split_at(at))).unwrap_or(("", command))
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A field of `/proc/PID/status`, in MiB.
pub fn status_mib(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

pub fn child_of(pid: u32) -> Option<u32> {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?.split(' ').next()?.parse().ok()
}

/// Waits for the child, and returns the CPU seconds of it and its descendants.
pub fn cpu_seconds(mut child: Child) -> f64 {
    let total = || {
        getrusage(UsageWho::RUSAGE_CHILDREN)
            .map(|it| (it.user_time() + it.system_time()).num_microseconds())
            .unwrap()
    };
    let before = total();
    assert!(child.wait().unwrap().success());
    (total() - before) as f64 / 1e6
}

impl Lab {
    pub fn new() -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        lab.output("for name in churn heap; do cc -O2 -g -pthread $W/$name.c -o $name; done");
        // `python3` may be a script that starts the interpreter, and heaptrack would record only that.
        lab.output("ln -s \"$(python3 -c 'import sys; print(sys.executable)')\" python3 || true");
        lab
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.0.path()).stdin(Stdio::null()).stdout(Stdio::null());
        command
            .env("M", std::env::var("MEMREC").unwrap_or(env!("CARGO_BIN_EXE_memrec").into()))
            .env("W", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads"));
        command
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.shell(&format!("exec {line}")).spawn().unwrap()
    }

    /// Its stdout; it has to succeed.
    pub fn output(&self, line: &str) -> String {
        let output = self.shell(line).stdout(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    pub fn has(&self, program: &str) -> bool {
        let found = !self.output(&format!("command -v {program} || true")).is_empty();
        if !found {
            println!("({program} is not installed)");
        }
        found
    }

    pub fn seconds(&self, line: &str) -> f64 {
        let began = Instant::now();
        self.output(line);
        began.elapsed().as_secs_f64()
    }

    /// The most memory that the command had resident, in MiB.
    pub fn peak_mib(&self, line: &str) -> f64 {
        self.output(&format!("/usr/bin/time -f %M -o peak {line} >/dev/null && cat peak"))
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }

    pub fn bytes(&self, files: &str) -> f64 {
        self.output(&format!("cat {files} | wc -c")).parse().unwrap()
    }
}
