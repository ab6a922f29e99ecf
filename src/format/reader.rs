//! Streams one file, which may be cut, damaged or still growing.

use std::fs::{File, TryLockError};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::chunk::{self, Kind, Missing, Stored};
use super::decode::Decoder;
use super::version::Version;
use super::{Event, Header, Landmark, Machine, Time, format1};

/// All landmarks are kept in memory, so their size is limited. No recorder writes one nearly this long.
const MOST_LANDMARK_BYTES: usize = 4096;

/// What is known of a file before its events are read.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub marks: Vec<(String, Time)>,
    pub discarded_profiles: Vec<u32>,
    /// The time at which the file was finished, if it was.
    pub end: Option<Time>,
}

impl Outline {
    fn add(&mut self, landmark: Landmark) {
        match landmark {
            Landmark::Mark { name, time } => self.marks.push((name, time)),
            Landmark::Discard { profile } => self.discarded_profiles.push(profile),
            Landmark::End { time, .. } => self.end = Some(time),
        }
    }
}

/// How far a file could be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// A recorder is still writing it.
    Growing,
    /// It stops short, and nobody is writing it.
    Cut,
    /// The recorder could write no more.
    WriteFailed {
        errno: i32,
    },
    Damaged {
        offset: u64,
    },
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Finished => write!(out, "is finished"),
            Self::Growing => write!(out, "is still being recorded; this is what it holds so far"),
            Self::Cut => write!(out, "stops short: its recorder was killed, or it was copied in part"),
            Self::WriteFailed { errno } => {
                write!(out, "stops where it could not be written: {}", io::Error::from_raw_os_error(errno))
            }
            Self::Damaged { offset } => write!(out, "is damaged at byte {offset}; this is what came before"),
        }
    }
}

/// A file as it was when it was opened: what a recorder appends later is left out.
pub struct Reader {
    pub header: Header,
    pub machine: Machine,
    pub outline: Outline,
    version: Version,
    pub(super) file: File,
    header_end: u64,
    /// The chunks after the header, up to the first that is cut or has a damaged head.
    pub(super) chunks: Vec<Stored>,
    ending: Ending,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = opened.map_err(|error| {
            let absent = error.kind() == io::ErrorKind::NotFound;
            let advice = if absent { "; make one with `memrec record -- CMD`, or name another" } else { "" };
            anyhow!("cannot open the recording {}: {error}{advice}", path.display())
        })?;
        Self::new(file).with_context(|| path.display().to_string())
    }

    fn new(file: File) -> Result<Self> {
        // A recorder holds the lock until it has written the end.
        let is_growing = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        file.unlock().ok();
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "not a regular file; name a file that `memrec record` wrote");
        let (version, errno) = read_preamble(&file)?;
        let (header, machine, header_end) = read_header(&file, metadata.len(), version)
            .context("the recording is cut or damaged before its first event; record again")?;

        let mut outline = Outline::default();
        let mut chunks = Vec::new();
        let mut offset = header_end;
        let missing = loop {
            let stored = match Stored::at(&file, offset, metadata.len()) {
                Ok(stored) => stored,
                Err(missing) => break missing,
            };
            if matches!(stored.kind, Some(Kind::Landmark) | None) {
                match read_single_event(version, &stored, &file) {
                    Some(Event::Landmark(landmark)) => outline.add(landmark),
                    Some(_) => {}
                    None => break Missing::Damaged,
                }
            }
            chunks.push(stored);
            offset = stored.end();
        };
        let ending = match missing {
            _ if errno != 0 => Ending::WriteFailed { errno },
            Missing::Damaged => Ending::Damaged { offset },
            Missing::Cut if outline.end.is_some() => Ending::Finished,
            Missing::Cut if is_growing => Ending::Growing,
            Missing::Cut => Ending::Cut,
        };
        Ok(Self { header, machine, outline, version, file, header_end, chunks, ending })
    }

    /// A path that leads to this file for as long as the reader lives, even if the file is renamed or deleted.
    pub fn lasting_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// How many bytes of the file [`Self::read`] goes through.
    pub fn length(&self) -> u64 {
        self.chunks.last().map_or(0, Stored::end)
    }

    /// The stored length of the chunks that the cursor has yet to read.
    pub fn unread_length(&self, cursor: &Cursor) -> u64 {
        self.chunks.get(cursor.chunk).map_or(0, |next| self.length() - next.offset)
    }

    /// How many bytes at the start of the file are the recording itself. That leaves out attachments, and
    /// everything from a damaged chunk on. `ending` is what [`Self::read`] returned.
    pub fn recorded_length(&self, ending: Ending) -> u64 {
        let is_recorded = |stored: &&Stored| {
            stored.kind != Some(Kind::Attachment) && ending != Ending::Damaged { offset: stored.offset }
        };
        self.chunks.iter().take_while(is_recorded).last().map_or(self.header_end, Stored::end)
    }

    /// Visits every event that is whole, and tells `progress` each chunk's stored length.
    pub fn read(&self, mut visit: impl FnMut(Event), mut progress: impl FnMut(u64)) -> Ending {
        let mut cursor = self.cursor();
        loop {
            match self.read_chunk(&mut cursor, &mut visit) {
                ControlFlow::Continue(length) => progress(length),
                ControlFlow::Break(ending) => return ending,
            }
        }
    }

    /// Returns a cursor that stands before the first event.
    pub fn cursor(&self) -> Cursor {
        Cursor { decoder: Decoder::new(self.version, self.header.opened), chunk: 0, damage: None }
    }

    /// Visits the events of the next chunk. Continues with the chunk's stored length, or breaks with the
    /// file's ending if there is no more to read.
    pub fn read_chunk(&self, cursor: &mut Cursor, mut visit: impl FnMut(Event)) -> ControlFlow<Ending, u64> {
        if let Some(damage) = cursor.damage {
            return ControlFlow::Break(damage);
        }
        let Some(stored) = self.chunks.get(cursor.chunk) else { return ControlFlow::Break(self.ending) };
        let is_intact = match stored.kind {
            Some(Kind::Events) => match stored.unpack(&self.file) {
                Ok(raw) => cursor.decoder.decode(&raw, &mut visit).is_some(),
                Err(_) => false,
            },
            Some(Kind::Landmark) | None => match read_single_event(self.version, stored, &self.file) {
                Some(event) => {
                    visit(event);
                    true
                }
                None => false,
            },
            Some(Kind::Attachment) => stored.verify(&self.file).is_ok(),
            // A file has only one header.
            Some(Kind::Header) => false,
        };
        if !is_intact {
            cursor.damage = Some(Ending::Damaged { offset: stored.offset });
        }
        cursor.chunk += 1;
        ControlFlow::Continue(stored.end() - stored.offset)
    }
}

/// How far a file has been read. It stays valid when a file that has grown is opened again.
pub struct Cursor {
    decoder: Decoder,
    /// The index of the next chunk.
    chunk: usize,
    damage: Option<Ending>,
}

/// Returns the file's format, and the errno that ended the writing, which is 0 if nothing went wrong.
fn read_preamble(file: &File) -> Result<(Version, i32)> {
    const ELF_MAGIC: &[u8] = b"\x7fELF";
    const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

    let mut preamble = [0; chunk::PREAMBLE_BYTES as usize];
    let length = file.read_at(&mut preamble, 0)?;
    ensure!(length > 0, "the file is empty; record again");
    // A core file is an ELF file, which may have been compressed with zstd.
    let may_be_core = preamble.starts_with(ELF_MAGIC) || preamble.starts_with(ZSTD_MAGIC);
    ensure!(
        !may_be_core,
        "not a memrec recording; if it is a core file, make one of it with `memrec scan FILE`"
    );
    let (magic, fields) = preamble.split_at(chunk::MAGIC.len());
    let magic_as_read = &magic[..length.min(magic.len())];
    ensure!(
        chunk::MAGIC.starts_with(magic_as_read),
        "not a memrec recording; name a file that `memrec record` wrote"
    );
    ensure!(length == preamble.len(), "the recording is cut before its first event; record again");

    let (words, _) = fields.as_chunks();
    let number = u32::from_le_bytes(words[0]);
    let errno = i32::from_le_bytes(words[1]);
    ensure!(number != 0, "the recording is damaged before its first event; record again");
    let Some(version) = Version::from_number(number) else {
        let latest = Version::LATEST as u32;
        bail!("the recording has format {number}, and this memrec reads up to {latest}; upgrade memrec")
    };
    Ok((version, errno))
}

/// Reads the first chunk, and returns its content and the offset of the second.
fn read_header(file: &File, file_length: u64, version: Version) -> Option<(Header, Machine, u64)> {
    let stored = Stored::at(file, chunk::PREAMBLE_BYTES, file_length).ok()?;
    if stored.kind != Some(Kind::Header) {
        return None;
    }
    let raw = stored.unpack(file).ok()?;
    let (header, machine) = version.take::<format1::Header, _>(&mut &raw[..])?;
    Some((header, machine, stored.end()))
}

/// Reads a chunk that is a landmark or of an unknown kind. Returns `None` if it is damaged.
fn read_single_event(version: Version, stored: &Stored, file: &File) -> Option<Event> {
    if stored.kind.is_none() {
        stored.verify(file).ok()?;
        return version.skip(stored.importance());
    }
    let raw = stored.unpack(file).ok()?;
    if raw.len() > MOST_LANDMARK_BYTES {
        return None;
    }
    match version.take::<format1::Landmark, _>(&mut &raw[..]) {
        Some(landmark) => Some(Event::Landmark(landmark)),
        None => version.skip(stored.importance()),
    }
}
