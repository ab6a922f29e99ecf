//! The text of source lines.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use super::bytes::{self, Bytes};
use super::locate::Locator;

#[derive(Default)]
pub struct Sources {
    /// The lines of each file that has been read, without their line breaks.
    files: HashMap<Rc<str>, Vec<Bytes>>,
    /// The lines that [`Self::line`] has returned, by file and by index from 0. An archive keeps just these.
    shown: BTreeMap<Rc<str>, BTreeMap<usize, Bytes>>,
}

fn archive_name(file: &str) -> String {
    format!("source:{file}")
}

impl Sources {
    fn text_of(&mut self, locator: &Locator, file: &Rc<str>, line: u32) -> Option<Bytes> {
        let lines = self.files.entry(file.clone()).or_insert_with(|| {
            let text =
                locator.text_file(&archive_name(file), Path::new(&**file)).unwrap_or_else(bytes::empty);
            text.split_inclusive(|&byte| byte == b'\n')
                .map(|line| bytes::share(&text, line.trim_ascii_end()))
                .collect()
        });
        lines.get((line as usize).checked_sub(1)?).cloned()
    }

    /// A line as it stands in its file.
    pub fn indented_line(&mut self, locator: &Locator, file: &Rc<str>, line: u32) -> Option<String> {
        self.text_of(locator, file, line).map(|text| String::from_utf8_lossy(&text).into_owned())
    }

    /// A line without its indentation and control characters, or `None` if it is empty.
    pub fn line(&mut self, locator: &Locator, file: &Rc<str>, line: u32) -> Option<String> {
        let text = self.text_of(locator, file, line).filter(|text| !text.is_empty())?;
        self.shown.entry(file.clone()).or_default().insert(line as usize - 1, text.clone());
        Some(String::from_utf8_lossy(text.trim_ascii_start()).replace(char::is_control, " "))
    }

    /// Each file's name in an archive, and its text with only the lines that were asked for.
    pub fn excerpts(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.shown.iter().map(|(file, lines)| {
            let count = lines.keys().last().map_or(0, |last| last + 1);
            let kept: Vec<_> =
                (0..count).map(|index| lines.get(&index).map_or(&[][..], |line| line)).collect();
            (archive_name(file), kept.join(&b'\n'))
        })
    }
}
