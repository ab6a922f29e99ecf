//! Builds commands that can be pasted into a shell.

use std::path::{Path, PathBuf};

use super::Advice;
use crate::profile::{ProcessImage, Selection};

/// The file that a view reads when `-i` names no other.
const DEFAULT_RECORDING: &str = "memrec.data";
/// If a recording has more rotated files than this, a command names them by a glob.
const MOST_NAMED_FILES: usize = 3;

impl Advice<'_> {
    /// The command that shows another view of the same files and processes. `view` is its words after `memrec`.
    pub fn command(self, view: &str) -> String {
        let question = self.answer.question;
        let mut options = process_options(&question.selection);
        if let Some(folder) = &question.symfs {
            options.extend(option("--symfs", &[folder.display()]));
        }
        let parts = [format!("memrec {view}"), input_option(&self.answer.file_names), command_line(&options)];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        parts.join(" ")
    }

    /// The command that records the same program again, with `options`. There is none unless memrec has started the
    /// program, because a process that was already running may have replaced its command line by a title.
    pub fn record_command(self, options: &str) -> Option<String> {
        let facts = self.facts;
        let was_started = !facts.attached && facts.only_scans.is_none() && !facts.header.command.is_empty();
        if !was_started {
            return None;
        }
        Some(format!("memrec record {options} -- {}", command_line(&facts.header.command)))
    }

    /// The command that scans the same processes into the same file again, with their descendants.
    pub fn scan_tree_command(self) -> String {
        let mut command = format!("memrec scan --tree -p {}", pid_list(self.answer.seen().processes()));
        if let [file] = &self.answer.file_names[..]
            && file != Path::new(DEFAULT_RECORDING)
        {
            command += &format!(" -o {}", shell_word(&file_argument(file)));
        }
        command
    }
}

/// The pids of some processes, as `-p` takes them.
pub(super) fn pid_list<'a>(images: impl Iterator<Item = &'a ProcessImage>) -> String {
    let pids: Vec<_> = images.map(|image| image.process.pid.to_string()).collect();
    pids.join(",")
}

/// Quotes a word for a shell, if it needs that.
pub fn shell_word(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-./=:,+".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Quotes some words for a shell, and joins them.
pub fn command_line(words: &[String]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
    quoted.join(" ")
}

/// The unquoted words that give an option once for each of its values.
pub fn option(name: &str, values: &[impl ToString]) -> Vec<String> {
    let mut words = Vec::new();
    for value in values {
        let value = value.to_string();
        if value.starts_with('-') {
            words.push(format!("{name}={value}"));
        } else {
            words.extend([name.to_owned(), value]);
        }
    }
    words
}

/// The unquoted words of the options that choose a selection's processes.
pub fn process_options(selection: &Selection) -> Vec<String> {
    [option("--pid", &selection.pids), option("--comm", &selection.comms)].concat()
}

/// The quoted `-i` option that names some files. It is empty for the file that the views read anyway.
fn input_option(files: &[PathBuf]) -> String {
    if files == [Path::new(DEFAULT_RECORDING)] {
        return String::new();
    }
    let names: Vec<_> = files.iter().map(|file| file_argument(file)).collect();
    let words = glob_of_rotated(&names).unwrap_or_else(|| command_line(&names));
    format!("-i {words}")
}

/// A path in a form that is not taken for an option.
fn file_argument(file: &Path) -> String {
    let name = file.to_string_lossy();
    if name.starts_with('-') { format!("./{name}") } else { name.into_owned() }
}

/// Shortens the names of one recording and many of its rotated files to a quoted glob and the recording's name.
fn glob_of_rotated(names: &[String]) -> Option<String> {
    let recording = names.iter().min_by_key(|name| name.len())?;
    let rotated: Vec<_> = names.iter().filter(|name| *name != recording).collect();
    if rotated.len() <= MOST_NAMED_FILES {
        return None;
    }
    // The digits that all the timestamps share keep out the files of other recordings.
    let mut prefix = rotated[0].clone();
    while !rotated.iter().all(|name| name.starts_with(&prefix)) {
        prefix.pop();
    }
    let digits = prefix.strip_prefix(recording.as_str())?.strip_prefix('.')?;
    if digits.is_empty() {
        return None;
    }
    Some(format!("{}* {}", shell_word(&prefix), shell_word(recording)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn option_for(files: &[&str]) -> String {
        input_option(&Vec::from_iter(files.iter().map(PathBuf::from)))
    }

    #[test]
    fn files_are_named_so_that_a_shell_finds_them() {
        assert_eq!(option_for(&["memrec.data"]), "");
        assert_eq!(option_for(&["it's here", "-x"]), r"-i 'it'\''s here' ./-x");
        assert_eq!(
            option_for(&["a b.2601", "a b.2602", "a b.2610", "a b.2611", "a b"]),
            "-i 'a b.26'* 'a b'"
        );
        assert_eq!(option_for(&["r0", "r1", "r2", "r3", "r4"]), "-i r0 r1 r2 r3 r4");
    }
}
