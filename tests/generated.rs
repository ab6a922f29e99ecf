//! `man/` and `completions/` are rendered from the command line's definitions, and cannot go stale.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use common::{Sandbox, installed};

const FOLDERS: [&str; 2] = ["man", "completions"];
const REGENERATE: &str = "regenerate them with `REGENERATE=1 cargo test --test generated`";

fn rendered(sandbox: &Sandbox) -> BTreeMap<PathBuf, String> {
    let print = |words: &[&str]| sandbox.memrec(words).ok().stdout;
    let mut files = BTreeMap::from([("man/memrec.1".into(), print(&["man"]))]);
    let help = print(&["-h"]);
    let listing =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in
        listing.filter_map(|line| line[2..].split(' ').next()).filter(|word| !["", "help"].contains(word))
    {
        files.insert(format!("man/memrec-{command}.1").into(), print(&["man", command]));
    }
    for (shell, name) in [("bash", "memrec.bash"), ("zsh", "_memrec"), ("fish", "memrec.fish")] {
        files.insert(Path::new("completions").join(name), print(&["completions", shell]));
    }
    files
}

#[test]
fn the_committed_files_are_fresh() {
    let (root, files) = (Path::new(env!("CARGO_MANIFEST_DIR")), rendered(&Sandbox::new()));
    if std::env::var_os("REGENERATE").is_some() {
        for folder in FOLDERS.map(|folder| root.join(folder)) {
            fs::remove_dir_all(&folder).ok();
            fs::create_dir(folder).unwrap();
        }
        files.iter().for_each(|(path, text)| fs::write(root.join(path), text).unwrap());
    }
    for (path, text) in &files {
        let fresh = fs::read_to_string(root.join(path)).is_ok_and(|committed| committed == *text);
        assert!(fresh, "{} is stale, and perhaps others; {REGENERATE}", path.display());
    }
    let committed: usize =
        FOLDERS.map(|folder| fs::read_dir(root.join(folder)).unwrap().count()).iter().sum();
    assert_eq!(committed, files.len(), "some files belong to no command; {REGENERATE}");
}

#[test]
fn each_page_has_examples_and_renders_without_warnings() {
    let (sandbox, man) = (Sandbox::new(), installed("man"));
    for (path, text) in rendered(&sandbox).iter().filter(|(path, _)| path.starts_with("man")) {
        assert!(text.contains(".SH \"EXAMPLE"), "{} has no examples", path.display());
        if man {
            fs::write(sandbox.path("page.1"), text).unwrap();
            let done = sandbox.run(&["env", "LC_ALL=C.UTF-8", "man", "--warnings", "-l", "page.1"]).ok();
            assert!(
                done.stdout.contains("memrec") && done.stderr.is_empty(),
                "{}: {}",
                path.display(),
                done.stderr
            );
        }
    }
}

#[test]
fn the_completions_load_in_their_shells() {
    let sandbox = Sandbox::new();
    let bash = "source ./script; COMP_WORDS=(memrec report --met); COMP_CWORD=2; _memrec memrec --met report; \
                echo ${COMPREPLY[@]}";
    let zsh = "autoload compinit; compinit -D -u; source ./script; functions $_comps[memrec]";
    let fish = "source ./script; complete --do-complete 'memrec report --met'";
    for (shell, trial) in [("bash", bash), ("zsh", zsh), ("fish", fish)] {
        if installed(shell) {
            fs::write(sandbox.path("script"), sandbox.memrec(&["completions", shell]).ok().stdout).unwrap();
            let done =
                common::Done::of(sandbox.command(shell).env("HOME", sandbox.path("")).args(["-c", trial]))
                    .ok();
            assert!(done.stdout.contains("--metric"), "{shell}: {done:#?}");
        }
    }
}
