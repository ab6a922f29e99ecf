//! The image in a core file, as the kernel or gcore writes it.

mod notes;
mod segments;
mod unpack;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};

use self::notes::{MappedFile, Notes};
use self::segments::{Segment, Segments};
use super::modules::{self, FileFinder};
use super::region::find;
use super::{Backing, Image, Modules, Region, Runs};
use crate::address::{Address, AddressRange};
use crate::arch::{PROCESSORS, Processor};
use crate::format::Doubt;
use crate::process::maps::open_regular;

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
const DAMAGED: &str = "the core file is damaged; dump the process again";
const CUT: &str =
    "the core file is cut before its list of threads and mappings; dump it again with more room";
/// Sixteen times as many mappings as Linux allows by default.
const MAX_SEGMENTS: usize = 1 << 20;
/// Room for the largest registers of some 20,000 threads.
const MAX_NOTE_BYTES: u64 = 256 << 20;

/// Lists the places where the binary that had this path and build id may be now.
pub type BinaryPlaces = Arc<dyn Fn(&Path, &[u8]) -> Vec<PathBuf> + Send + Sync>;

/// A process as it was dumped.
pub struct Core {
    pub image: Image,
    pub pid: u32,
    pub name: String,
    /// A core file keeps only the first 80 bytes of the command line.
    pub command_line: String,
    /// The signal that the process died of.
    pub signal: Option<i32>,
}

impl Core {
    pub fn open(path: &Path, places: BinaryPlaces) -> Result<Self> {
        let file = open_regular(path).context("cannot open it; name a core file, or a process with -p")?;
        Self::read(unpack::plain_core(file)?, places)
    }

    fn read(file: File, places: BinaryPlaces) -> Result<Self> {
        let (processor, segments, notes) = parse(&file)?;
        let page_bytes = notes.page_bytes.filter(|bytes| PAGE_SIZES.contains(bytes)).context(DAMAGED)?;
        let segments = Segments::new(file, segments, page_bytes).context(DAMAGED)?;
        let mut regions = regions_of(&segments, &notes);
        let executable = find(&regions, notes.entry).map(|region| region.name.clone()).unwrap_or_default();
        let modules = Modules::find(&segments, &regions, page_bytes, executable, file_finder(places));
        let doubts = doubts_of(&segments, &regions, &modules);
        let written = written_pages(&segments, &mut regions, &modules)?;
        let mut image = Image {
            memory: Box::new(segments),
            processor,
            page_bytes,
            regions,
            resident: written.clone(),
            written,
            threads: Vec::new(),
            modules,
            kept_by_kernel: Vec::new(),
            doubts,
        };
        image.threads = notes.threads.iter().filter_map(|thread| thread.describe(&image)).collect();
        ensure!(!image.threads.is_empty() && image.threads.len() == notes.threads.len(), DAMAGED);
        let Notes { pid, name, command_line, signal, .. } = notes;
        Ok(Self { image, pid, name, command_line, signal })
    }
}

/// Reads a core file's headers and notes.
fn parse(file: &File) -> Result<(&'static Processor, Vec<Segment>, Notes)> {
    let length = file.metadata()?.len();
    let data = &ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(data).ok().filter(|header| header.is_little_endian());
    let header =
        header.context("it is of a 32-bit or big-endian machine, or cut; memrec reads x86-64 and aarch64")?;
    ensure!(
        header.e_type(LE) == elf::ET_CORE,
        "it is a program, not a core file; to run it: memrec record -- PROGRAM"
    );
    let machine = header.e_machine(LE);
    let Some(&processor) = PROCESSORS.iter().find(|processor| processor.elf_machine == machine) else {
        bail!("the core file is of another architecture; memrec reads those of x86-64 and aarch64");
    };
    let count = header.phnum(LE, data).ok().context(CUT)? as usize;
    ensure!(
        count <= MAX_SEGMENTS,
        "the core file has over {MAX_SEGMENTS} mappings; scan the running process"
    );
    let mut segments = Vec::new();
    let mut notes = Notes::default();
    let mut note_bytes: u64 = 0;
    for segment in header.program_headers(LE, data).ok().context(CUT)? {
        if segment.p_type(LE) == elf::PT_LOAD {
            segments.push(Segment::of(segment));
        } else if segment.p_type(LE) == elf::PT_NOTE {
            let (offset, size) = segment.file_range(LE);
            ensure!(offset.saturating_add(size) <= length, CUT);
            note_bytes = note_bytes.saturating_add(size);
            ensure!(
                note_bytes <= MAX_NOTE_BYTES,
                "the core file has over 256 MiB of notes; scan the running process"
            );
            for note in segment.notes(LE, data).ok().flatten().context(DAMAGED)? {
                notes.add(&note.ok().context(DAMAGED)?).context(DAMAGED)?;
            }
        }
    }
    notes.files.sort_by_key(|file| file.range.start);
    Ok((processor, segments, notes))
}

/// Lists the process's mappings. gcore writes no segment for a mapping that it leaves out, so the mappings of files
/// are also taken from the notes.
fn regions_of(segments: &Segments, notes: &Notes) -> Vec<Region> {
    let file_at = |start: Address| {
        let index = notes.files.binary_search_by_key(&start, |file| file.range.start).ok()?;
        Some(&notes.files[index])
    };
    let mut regions = Vec::new();
    for segment in segments.iter() {
        let mut region = region_of(segment.range.clone(), file_at(segment.range.start));
        region.is_writable = segment.is_writable;
        region.may_be_written = segment.is_writable;
        region.is_executable = segment.is_executable;
        if region.range.contains(&notes.in_main_stack) {
            region.backing = Backing::MainStack;
        } else if region.range.start == notes.vdso {
            region.backing = Backing::Kernel;
            region.name = "[vdso]".into();
        }
        regions.push(region);
    }
    let left_out =
        notes.files.iter().filter(|file| !file.range.is_empty() && !segments.overlaps(&file.range));
    regions.extend(left_out.map(|file| region_of(file.range.clone(), Some(file))));
    regions.sort_by_key(|region| region.range.start);
    // Of regions that overlap, as in a damaged file, only the first is kept.
    regions.dedup_by(|next, before| next.range.start < before.range.end);
    regions
}

fn region_of(range: std::ops::Range<Address>, file: Option<&MappedFile>) -> Region {
    let name = file.map(|file| file.path.clone()).unwrap_or_default();
    // A core file does not say which mappings are shared. Memory that only looks like a file nearly always is.
    let backing = match Backing::of(&name, true) {
        Backing::SharedMemory => Backing::SharedMemory,
        _ => Backing::of(&name, false),
    };
    Region {
        range,
        backing,
        is_writable: false,
        is_executable: false,
        may_be_written: backing == Backing::SharedMemory,
        name,
        file_offset: file.map_or(0, |file| file.offset),
        resident: 0,
        anonymous: 0,
        huge: 0,
    }
}

fn file_finder(places: BinaryPlaces) -> FileFinder {
    Arc::new(move |region, build_id| {
        // Without a build id, nothing tells the file that was loaded from a later build.
        let build_id = build_id?;
        let is_that_build = |file: &File| {
            let mut head = vec![0; modules::HEAD_BYTES as usize];
            file.read_at(&mut head, 0).is_ok() && modules::build_id(&head).as_deref() == Some(build_id)
        };
        places(&region.name, build_id).iter().filter_map(|path| open_regular(path).ok()).find(is_that_build)
    })
}

/// Tells whether the core file lacks memory that could hold pointers.
fn doubts_of(segments: &Segments, regions: &[Region], modules: &Modules) -> Vec<Doubt> {
    if segments.is_cut() {
        return vec![Doubt::CutCore];
    }
    // A module's variables are left out only if they are unchanged from its file. Other memory may be left out for
    // being untouched too, but that looks just like memory that a filter or MADV_DONTDUMP has kept out.
    let is_left_out = |region: &&Region| {
        region.may_be_written
            && !region.is_memrecs()
            && segments.stored(&region.range).bytes() < region.range.bytes()
            && modules.at(region.range.start).is_none()
    };
    let first = regions.iter().find(is_left_out);
    Vec::from_iter(first.map(|region| Doubt::LeftOutOfCore { address: region.range.start.0 }))
}

/// Finds the pages that are not all zeros. They stand in for the resident pages too, and the regions' sizes are set
/// from them.
fn written_pages(segments: &Segments, regions: &mut [Region], modules: &Modules) -> Result<Runs> {
    let mut written = Runs::default();
    for region in regions {
        let module = modules.at(region.range.start);
        let is_header = module.is_some_and(|module| module.range.start == region.range.start);
        let is_as_in_file =
            !region.is_anonymous() && !region.may_be_written && (region.is_executable || is_header);
        if !is_as_in_file {
            segments.add_pages_in_use(&region.range, &mut written).context("cannot read the core file")?;
            region.resident = written.bytes_within(region.range.clone());
            region.anonymous = region.resident;
        }
    }
    Ok(written)
}
