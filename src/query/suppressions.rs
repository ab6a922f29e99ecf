//! Known leaks, in LeakSanitizer's format: one `leak:PATTERN` a line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regex::Regex;

use super::{FrameId, Names};
use crate::profile::Stacks;

#[derive(Clone, Debug)]
pub struct Suppression {
    pub pattern: String,
    pub file: PathBuf,
    pub line: usize,
    regex: Regex,
}

impl Suppression {
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the suppressions in {} as UTF-8 text", path.display()))?;
        Self::parse(&text, path)
    }

    fn parse(text: &str, path: &Path) -> Result<Vec<Self>> {
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let lines = (1..).zip(lines.map(str::trim));
        let suppression =
            |(line, text)| Self::new(text, path, line).with_context(|| format!("{}:{line}", path.display()));
        lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')).map(suppression).collect()
    }

    fn new(text: &str, file: &Path, line: usize) -> Result<Self> {
        let pattern = match text.split_once(':') {
            Some((kind, pattern))
                if kind.trim().eq_ignore_ascii_case("leak") && !pattern.trim().is_empty() =>
            {
                pattern.trim()
            }
            _ => bail!(
                "`{}` is not a suppression; write leak:PATTERN, where PATTERN is part of a \
                 function, file or module",
                text.chars().take(60).collect::<String>()
            ),
        };
        let (start, rest) = pattern.strip_prefix('^').map_or(("", pattern), |rest| ("^", rest));
        let (middle, end) = rest.strip_suffix('$').map_or((rest, ""), |middle| (middle, "$"));
        let middle = middle.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
        let regex = Regex::new(&format!("{start}{middle}{end}")).context("the pattern is too long")?;
        Ok(Self { pattern: pattern.into(), file: file.into(), line, regex })
    }

    pub fn matches(&self, names: &Names, stacks: &Stacks, id: FrameId) -> bool {
        let path = names.module(id).map(|module| stacks.modules[module.0].path().to_string_lossy());
        super::names::matches(&self.regex, &names[id]) || path.is_some_and(|path| self.regex.is_match(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<Suppression>> {
        Suppression::parse(text, Path::new("known.supp"))
    }

    #[test]
    fn patterns_are_substrings_with_stars_and_anchors() {
        let all = parse("\u{feff}# known\r\n\r\n LEAK : lose_*st \rleak:^std::a.b$").unwrap();
        assert_eq!(all.iter().map(|one| one.line).collect::<Vec<_>>(), [3, 4]);
        assert!(all[0].regex.is_match("app::lose_list_twice") && !all[0].regex.is_match("lose_plain"));
        assert!(all[1].regex.is_match("std::a.b"));
        assert!(!all[1].regex.is_match("std::axb") && !all[1].regex.is_match("std::a.bc"));
    }

    #[test]
    fn a_malformed_line_is_named() {
        for line in ["lose_plain", "race:lose_plain", "leak:", "{"] {
            let error = format!("{:#}", parse(&format!("leak:fine\n{line}\n")).unwrap_err());
            assert!(error.starts_with("known.supp:2: "), "{error}");
        }
    }
}
