//! Known leaks, in LeakSanitizer's format: one `leak:PATTERN` a line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::names::{Names, matches};
use crate::format::{Identity, ModuleAddress, ModuleId, RawFrame, StackId};
use crate::profile::Stacks;
use crate::symbols::sanitizer::{DEFAULT_SUPPRESSIONS, IS_TURNED_OFF};

/// One line of a file of suppressions.
#[derive(Clone, Debug)]
pub struct Suppression {
    pub pattern: String,
    pub file: PathBuf,
    pub line: usize,
    regex: Regex,
    /// The program that has this suppression compiled in, if it is not from a file.
    program: Option<ModuleId>,
}

impl Suppression {
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the suppressions in {} as UTF-8 text", path.display()))?;
        Self::parse(&text, path)
    }

    fn parse(text: &str, path: &Path) -> Result<Vec<Self>> {
        // An editor may have added a byte order mark, or have ended lines with a lone carriage return.
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let mut suppressions = Vec::new();
        for (number, line) in (1..).zip(lines.map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let suppression =
                Self::new(line, path, number).with_context(|| format!("{}:{number}", path.display()))?;
            suppressions.push(suppression);
        }
        Ok(suppressions)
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
        // Only `*`, a leading `^` and a trailing `$` are special.
        let (start, rest) = pattern.strip_prefix('^').map_or(("", pattern), |rest| ("^", rest));
        let (middle, end) = rest.strip_suffix('$').map_or((rest, ""), |middle| (middle, "$"));
        let middle = middle.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
        let regex = Regex::new(&format!("{start}{middle}{end}")).context("the pattern is too long")?;
        Ok(Self { pattern: pattern.into(), file: file.into(), line, regex, program: None })
    }

    /// Whether it matches every block, even one without a stack.
    pub fn matches_everything(&self) -> bool {
        self.pattern == "*"
    }

    /// The suppressions that a recording's programs have compiled in, and a note on each that could not be read.
    pub fn built_in(names: &mut Names, stacks: &Stacks) -> (Vec<Self>, Vec<String>) {
        let mut all = Vec::new();
        let mut notes = Vec::new();
        let modules = (0..stacks.modules.values().len() as u32).map(ModuleId);
        for module in modules.filter(|&module| is_program(stacks, module)) {
            let handle = names.address(stacks, ModuleAddress { module, address: 0 }).module;
            let setup = names.symbolizer.sanitizer_setup(handle);
            let path = stacks.modules[module.0].path().display();
            // A program that turns LeakSanitizer off suppresses everything.
            let everything = if setup.is_turned_off { "leak:*" } else { "" };
            for (function, text) in
                [(DEFAULT_SUPPRESSIONS, &*setup.suppressions), (IS_TURNED_OFF, everything)]
            {
                match Self::parse(text, Path::new(function)) {
                    Ok(parsed) => {
                        all.extend(parsed.into_iter().map(|one| Self { program: Some(module), ..one }))
                    }
                    Err(error) => notes.push(format!("in {path}, {error:#}")),
                }
            }
            for function in setup.unreadable.iter() {
                notes.push(format!(
                    "{function} in {path} does more than return a constant, so it is not followed; use --suppressions"
                ));
            }
        }
        (all, notes)
    }
}

/// Whether a module is an executable, and not a library or generated code.
fn is_program(stacks: &Stacks, module: ModuleId) -> bool {
    let module = &stacks.modules[module.0];
    let name = module.path().file_name().unwrap_or_default().to_string_lossy();
    !name.contains(".so") && module.identity != Identity::Generated
}

/// Finds the suppression that applies to a stack, and tests each frame once.
pub struct Matcher<'a> {
    suppressions: &'a [Suppression],
    /// For each return address, the indices of the suppressions that match it.
    matching: FxHashMap<ModuleAddress, Vec<usize>>,
}

impl<'a> Matcher<'a> {
    pub fn new(suppressions: &'a [Suppression]) -> Self {
        Self { suppressions, matching: FxHashMap::default() }
    }

    /// The index of the suppression that applies to a stack. The innermost frame that any matches decides, and of
    /// several that match that frame, the first.
    pub fn find(&mut self, names: &mut Names, stacks: &Stacks, stack: StackId) -> Option<usize> {
        let all = self.suppressions;
        if all.is_empty() {
            return None;
        }
        let addresses = || {
            stacks.frames(stack).filter_map(|raw| match raw {
                RawFrame::Return(at) => Some(at),
                _ => None,
            })
        };
        // One program's own suppressions say nothing about another's leaks.
        let applies = |&index: &usize| match all[index].program {
            Some(own) => addresses().all(|at| at.module == own || !is_program(stacks, at.module)),
            None => true,
        };
        for at in addresses() {
            let candidates = self.matching.entry(at).or_insert_with(|| matching(all, names, stacks, at));
            if let Some(index) = candidates.iter().copied().find(applies) {
                return Some(index);
            }
        }
        (0..all.len()).filter(applies).find(|&index| all[index].matches_everything())
    }
}

/// The indices of the suppressions that match a return address, by memrec's names for it or by LeakSanitizer's.
fn matching(all: &[Suppression], names: &mut Names, stacks: &Stacks, at: ModuleAddress) -> Vec<usize> {
    let frames = Vec::from_iter(names.expand(stacks, RawFrame::Return(at)));
    let address = names.address(stacks, at);
    let mut texts = names.symbolizer.sanitizer_names(address);
    texts.push(stacks.modules[at.module.0].path().to_string_lossy().into());
    let is_match = |regex: &Regex| {
        frames.iter().any(|&id| matches(regex, &names[id])) || texts.iter().any(|text| regex.is_match(text))
    };
    (0..all.len()).filter(|&index| is_match(&all[index].regex)).collect()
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
