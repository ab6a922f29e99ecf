//! What the tests share: a scratch folder in which to compile, record and read real programs.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod puppet;
pub mod terminal;
pub mod verdict;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

/// The binary that Cargo has built, unless the tests were compiled for another, such as a package's.
pub const MEMREC: &str = match option_env!("MEMREC_UNDER_TEST") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_memrec"),
};

/// A file under `tests/`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

/// Whether a program is on `PATH`. A test that needs an absent one passes and says so, except under
/// `CI`, where everything has been installed.
pub fn installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    available(program, std::env::split_paths(&path).any(|folder| folder.join(program).exists()))
}

/// The same for a shared library that the C compiler can find.
pub fn library_installed(library: &str) -> bool {
    let found = Command::new("gcc").arg(format!("-print-file-name={library}")).output().unwrap();
    available(library, found.stdout.starts_with(b"/"))
}

/// The same for being root.
pub fn is_root() -> bool {
    skip_unless(nix::unistd::geteuid().is_root(), "it needs root")
}

/// The same for tracing a process that is no descendant, which Yama may allow only to root.
pub fn may_attach() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let allowed = ["", "0"].contains(&scope.trim()) || nix::unistd::geteuid().is_root();
    skip_unless(allowed, "ptrace_scope forbids attaching")
}

fn available(name: &str, found: bool) -> bool {
    skip_unless(found, &format!("{name} is not installed"))
}

/// Returns `possible`. If it is not, that is said, and under `CI` the test fails.
pub fn skip_unless(possible: bool, why_not: &str) -> bool {
    assert!(possible || std::env::var_os("CI").is_none(), "{why_not}");
    if !possible {
        // The harness would hide what `eprintln` prints in a test that passes.
        let test = std::thread::current();
        let name = test.name().unwrap_or("a test");
        writeln!(std::io::stderr(), "skipped all or part of {name}: {why_not}").ok();
    }
    possible
}

/// A command that has ended.
#[derive(Debug)]
pub struct Done {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }
}

/// A scratch folder, which is the working directory and holds memrec's cache.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", self.path("cache")).env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn run(&self, words: &[&str]) -> Done {
        Done::of(self.command(words[0]).args(&words[1..]))
    }

    pub fn memrec(&self, arguments: &[&str]) -> Done {
        Done::of(self.command(MEMREC).args(arguments))
    }

    /// Builds a C, C++ or Rust file under `tests/`, optimized and with debug info, as `./STEM`.
    #[track_caller]
    pub fn compile(&self, source: &str, flags: &[&str]) -> String {
        let source = fixture(source);
        let program = format!("./{}", source.file_stem().unwrap().display());
        let (compiler, defaults, libraries): (_, &[&str], &[&str]) =
            match source.extension().unwrap().to_str() {
                Some("rs") => ("rustc", &["--edition", "2021", "-O", "-g"], &[]),
                Some("cpp") => ("g++", &["-O2", "-g", "-pthread"], &["-ldl"]),
                _ => ("gcc", &["-O2", "-g", "-pthread"], &["-ldl"]),
            };
        let mut command = self.command(compiler);
        Done::of(command.args(defaults).arg(&source).args(["-o", &program]).args(flags).args(libraries)).ok();
        program
    }

    /// Records every allocation of a command that has to succeed.
    #[track_caller]
    pub fn record_exactly(&self, command: &[&str]) -> Done {
        self.memrec(&[&["record", "--sample", "exact", "--"], command].concat()).ok()
    }

    /// The JSON form of a view.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Report {
        Report(serde_json::from_str(&self.memrec(&[arguments, &["--json"]].concat()).ok().stdout).unwrap())
    }

    /// Every whole stack that allocated, unfolded.
    #[track_caller]
    pub fn stacks(&self, arguments: &[&str]) -> Report {
        let whole = ["report", "--metric", "allocated", "--by", "stack", "--depth", "0", "--raw"];
        self.json(&[&whole, arguments].concat())
    }
}

#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    pub fn rows(&self) -> &[Value] {
        self.0["rows"].as_array().unwrap()
    }

    /// The rows whose stack has the function.
    pub fn rows_under(&self, function: &str) -> Vec<&Value> {
        let name = regex::Regex::new(&format!(r"(^|::){}($|[.( ])", regex::escape(function))).unwrap();
        let matches = |frame: &Value| name.is_match(frame["function"].as_str().unwrap_or(""));
        self.rows().iter().filter(|row| row["stack"].as_array().unwrap().iter().any(matches)).collect()
    }

    /// Sums one figure over the rows under a function.
    pub fn under(&self, function: &str, metric: &str, field: &str) -> f64 {
        self.rows_under(function).iter().map(|row| row[metric][field].as_f64().unwrap()).sum()
    }

    /// Allocated bytes and live bytes under a function.
    pub fn allocated_and_live(&self, function: &str) -> (u64, u64) {
        (self.under(function, "allocated", "bytes") as u64, self.under(function, "live", "bytes") as u64)
    }

    pub fn total(&self, metric: &str, field: &str) -> f64 {
        self.0["totals"][metric][field].as_f64().unwrap()
    }

    pub fn complete(&self) -> bool {
        self.0["complete"].as_bool().unwrap()
    }
}
