//! The text of source lines.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::elf;
use super::find::Finder;

#[derive(Default)]
pub struct Sources {
    files: HashMap<Rc<str>, Vec<&'static [u8]>>,
    /// The lines that were asked for, by file and number.
    shown: BTreeMap<Rc<str>, BTreeMap<usize, &'static [u8]>>,
}

fn archive_name(file: &str) -> String {
    format!("source:{file}")
}

impl Sources {
    pub fn line(&mut self, finder: &Finder, file: &Rc<str>, line: u32) -> Option<String> {
        let lines = self.files.entry(file.clone()).or_insert_with(|| {
            let on_disk = || finder.places(file.as_ref().into()).find_map(|path| elf::read(&path).ok());
            let text = finder.attached(&archive_name(file)).or_else(on_disk);
            text.unwrap_or_default().split(|&byte| byte == b'\n').collect()
        });
        let index = (line as usize).checked_sub(1)?;
        let text = Some(lines.get(index)?.trim_ascii()).filter(|text| !text.is_empty())?;
        self.shown.entry(file.clone()).or_default().insert(index, text);
        Some(String::from_utf8_lossy(text).replace(char::is_control, " "))
    }

    /// Each file's name in an archive, and its text with only the lines that were asked for.
    pub fn excerpts(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.shown.iter().map(|(file, lines)| {
            let count = lines.keys().last().map_or(0, |last| last + 1);
            let kept: Vec<_> =
                (0..count).map(|index| lines.get(&index).copied().unwrap_or_default()).collect();
            (archive_name(file), kept.join(&b'\n'))
        })
    }
}
