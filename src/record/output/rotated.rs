//! Names the files that have been rotated out, and deletes the oldest of them.
//!
//! A rotated file has the output's name and a timestamp in UTC, as in `memrec.data.20260131235959999`.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use time::{Duration, OffsetDateTime};

use super::placing::rename_to_free_name;
use crate::format::chunk::MAGIC;
use crate::process::maps::open_regular;

const TIMESTAMP_DIGITS: usize = 17;
/// How far a timestamp may be moved ahead to keep the files in order.
const MAX_MILLIS_AHEAD: usize = 1000;

/// The files that were rotated from one output, the oldest first.
#[derive(Default)]
pub struct RotatedFiles(VecDeque<PathBuf>);

impl RotatedFiles {
    /// Finds the recordings that earlier recorders have rotated from `output`.
    pub fn find(output: &Path) -> Self {
        let entries = fs::read_dir(output.with_file_name(".")).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| output.with_file_name(entry.file_name())));
        files.retain(|file| {
            file.file_stem() == output.file_name() && has_timestamp(file) && is_recording(file)
        });
        files.sort();
        Self(files.into())
    }

    /// Renames `file`, so that it becomes the newest of the files that were rotated from `output`.
    pub fn add(&mut self, file: &Path, output: &Path) -> io::Result<()> {
        // Two files may be rotated within a millisecond, so a name that sorts after the newest one is preferred.
        // If the clock has been set back too far for that, any free name will do.
        let sorts_last = |name: &PathBuf| self.0.back().is_none_or(|newest| name > newest);
        let names_in_order = timestamped(output).take(MAX_MILLIS_AHEAD).filter(sorts_last);
        let name = rename_to_free_name(file, names_in_order.chain(timestamped(output)))?;
        self.0.push_back(name);
        Ok(())
    }

    /// Deletes the oldest files until at most `count` are left.
    pub fn keep_newest(&mut self, count: usize) {
        let excess = self.0.len().saturating_sub(count);
        for file in self.0.drain(..excess) {
            fs::remove_file(file).ok();
        }
    }
}

fn has_timestamp(file: &Path) -> bool {
    let Some(extension) = file.extension().and_then(OsStr::to_str) else { return false };
    extension.len() == TIMESTAMP_DIGITS && extension.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_recording(file: &Path) -> bool {
    let Ok(mut file) = open_regular(file) else { return false };
    let mut start = [0; MAGIC.len()];
    file.read_exact(&mut start).is_ok() && start == MAGIC
}

/// Yields `output` with the present time added, and then with each later millisecond.
fn timestamped(output: &Path) -> impl Iterator<Item = PathBuf> {
    let now = OffsetDateTime::now_utc();
    (0..).map(move |millis_ahead| {
        let time = now + Duration::milliseconds(millis_ahead);
        let (year, month, day) = time.to_calendar_date();
        let (hour, minute, second, milli) = time.to_hms_milli();
        let month = month as u8;
        output.with_added_extension(format!(
            "{year}{month:02}{day:02}{hour:02}{minute:02}{second:02}{milli:03}"
        ))
    })
}
