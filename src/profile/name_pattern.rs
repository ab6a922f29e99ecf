//! The names that `--comm` takes.

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};

/// The kernel keeps this many bytes of a process's name.
const COMM_BYTES: usize = 15;

/// A process's name in any letter case, or a shell's glob: `*`, `?` and `[0-9]` are wildcards.
#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    regex: Regex,
}

impl NamePattern {
    /// The pattern for just this name, unless `--comm` would take some of it for a wildcard or a separator.
    pub fn literal(name: &str) -> Option<Self> {
        let is_special = |letter: char| letter.is_control() || "*?[,".contains(letter);
        if name.is_empty() || name.trim() != name || name.contains(is_special) {
            return None;
        }
        name.parse().ok()
    }

    /// Whether the pattern matches a process's name, or the name of the file that the process runs.
    pub fn matches(&self, comm: &str, program: Option<&str>) -> bool {
        self.regex.is_match(comm) || program.is_some_and(|path| self.regex.is_match(file_name(path)))
    }

    /// Whether a process that runs this program could match, under the name that the kernel gives it.
    pub fn matches_program(&self, path: &str) -> bool {
        let name = file_name(path);
        self.matches(&name[..name.floor_char_boundary(COMM_BYTES)], Some(name))
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A name may itself have brackets in it, so the text also matches literally.
        let source = format!("^(?:{}|{})$", glob_to_regex(text), regex::escape(text));
        match RegexBuilder::new(&source).case_insensitive(true).dot_matches_new_line(true).build() {
            Ok(regex) => Ok(Self { text: text.into(), regex }),
            Err(_) => Err(format!("`{text}` is not a name or a glob; write it like app or 'test-*'")),
        }
    }
}

fn glob_to_regex(glob: &str) -> String {
    let mut source = String::new();
    let mut rest = glob;
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match first {
            '*' => source += ".*",
            '?' => source += ".",
            '[' if let Some((class, after)) = split_class(rest) => {
                source += &class;
                rest = after;
            }
            _ => source += &regex::escape(&first.to_string()),
        }
    }
    source
}

/// Reads a class such as `[!a-f]` from the text after its `[`. Returns the class as a regular expression, and
/// the text after it. A class that is empty or never closed is no class.
fn split_class(text: &str) -> Option<(String, &str)> {
    const NEGATIONS: [char; 2] = ['!', '^'];
    let (class, after) = text.split_once(']')?;
    if class.trim_start_matches(NEGATIONS).is_empty() {
        return None;
    }
    let negation = if class.starts_with(NEGATIONS) { "^" } else { "" };
    let members = class.strip_prefix(NEGATIONS).unwrap_or(class);
    // Everything is escaped but the dashes of ranges.
    let escaped: Vec<_> = members.split('-').map(regex::escape).collect();
    Some((format!("[{negation}{}]", escaped.join("-")), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_globs_match_as_in_a_shell() {
        let matches = |pattern: &str, name| pattern.parse::<NamePattern>().unwrap().matches_program(name);
        for pattern in [" PARSER-3f9a0c1d22b7e845 ", "parser-3f9a0c1d", "parser-*", "p?rs[a-f]r*5", "[!x]*"] {
            assert!(matches(pattern, "deps/parser-3f9a0c1d22b7e845"), "{pattern}");
        }
        for pattern in ["parser", "arser-*", "p.rser-*", "[!p]*", "deps*", ""] {
            assert!(!matches(pattern, "deps/parser-3f9a0c1d22b7e845"), "{pattern}");
        }
        assert!(matches("worker[12]", "worker[12]") && matches("a[", "a[") && matches("g++", "g++"));
        assert!("[z-a]".parse::<NamePattern>().is_err());
    }
}
