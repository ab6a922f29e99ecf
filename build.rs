//! Builds the injected library, so that the one binary can carry it.
//!
//! `cargo install` installs no cdylib, and `cargo package` omits a folder with a manifest of its
//! own. So the library is built from `src/agent/lib.rs` under a manifest made here.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The versions are those of `Cargo.toml`, so Cargo has fetched them and the build can be offline.
const MANIFEST: &str = r#"
[package]
name = "memrec-agent"
edition = "2024"

[workspace]

[lib]
crate-type = ["cdylib"]
path = LIB_RS

[dependencies]
gimli = { version = "0.34.1", default-features = false, features = ["read-core"] }
libc = { version = "0.2.192", default-features = false }

[profile.release]
lto = true
codegen-units = 1
panic = "abort"
strip = "debuginfo"
"#;

fn main() {
    for input in [
        "build.rs",
        "Cargo.lock",
        "src/agent",
        "src/allocators",
        "src/arch",
        "src/cfi.rs",
        "src/seccomp.rs",
        "src/wire",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    // `wire` and `allocators` have parts that only the recorder uses, and parts that only the agent does.
    println!("cargo::rustc-cfg=recorder");
    if env::var_os("CARGO_FEATURE_TOOL").is_none() {
        return;
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let target = variable("TARGET");
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&&*target) {
        println!("cargo::error=memrec runs only on x86-64 and aarch64 Linux with glibc, not on {target}");
        return;
    }
    let folder = PathBuf::from(variable("OUT_DIR")).join("agent");
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let root = package.join("src/agent/lib.rs");
    let manifest = folder.join("Cargo.toml");
    fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    fs::write(&manifest, MANIFEST.replace("LIB_RS", &format!("{root:?}"))).expect("OUT_DIR is writable");
    // Cargo keeps the versions that this file gives, and drops the packages that the library does not use.
    // A vendored package may come without it.
    if let Ok(lock) = fs::read(package.join("Cargo.lock")) {
        fs::write(folder.join("Cargo.lock"), lock).expect("OUT_DIR is writable");
    }

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--offline", "--release", "--target", &target, "--manifest-path"]).arg(manifest);
    // The outer build holds the lock on its own target folder.
    cargo.arg("--target-dir").arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.args(["--", "-C", "force-unwind-tables=yes"]);
    cargo.args(["--cfg", "agent", "--check-cfg", "cfg(agent, recorder)"]);
    // A sanitizer beneath the hooks finds its callers by frame pointer.
    cargo.args(["-C", "force-frame-pointers=yes"]);
    // Lazy binding would run the loader inside a hook, and a hook's address must be ours even when
    // the library is loaded last.
    cargo.args(["-C", "link-arg=-Wl,-z,now,-z,nodelete,-Bsymbolic"]);
    // `RUSTC_WORKSPACE_WRAPPER` stays, so that `cargo clippy` lints the library too.
    for (name, _) in env::vars_os() {
        let inherited = ["CARGO_FEATURE_", "CARGO_PROFILE_", "RUSTC_WRAPPER"];
        if inherited.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // Set and empty, it overrides flags from every other source, such as a sanitizer's.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    assert!(cargo.status().expect("Cargo can be run").success(), "the injected library did not build");
    let library = folder.join(target).join("release/libmemrec_agent.so");
    println!("cargo::rustc-env=MEMREC_AGENT={}", library.display());
}
