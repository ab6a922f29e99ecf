//! What a row is, and what it is called.

use super::Answer;
use crate::profile::{Facet, ProcessImage, Split};
use crate::symbols::Frame;
use crate::units::format_bytes;

/// What `--by` can choose as a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Site,
    Function,
    File,
    Module,
    Stack,
    Type,
    Thread,
    Process,
    Size,
    Lifetime,
    /// These rows come from a scan and not from stacks, so only `holders` and `flame` can show them.
    Holder,
}

impl By {
    pub const ALL: [Self; 11] = [
        Self::Site,
        Self::Function,
        Self::File,
        Self::Module,
        Self::Stack,
        Self::Type,
        Self::Thread,
        Self::Process,
        Self::Size,
        Self::Lifetime,
        Self::Holder,
    ];

    /// The name of this choice on the command line, and its line of help.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Site => ("site", "The first line of your own code above the allocator"),
            Self::Function => ("function", "That line's function"),
            Self::File => ("file", "That line's source file"),
            Self::Module => ("module", "That line's executable or library"),
            Self::Stack => ("stack", "The call path"),
            Self::Type => ("type", "What the block holds, from debug info"),
            Self::Thread => ("thread", "The thread that allocated"),
            Self::Process => ("process", "The process, with its command line and its own peak"),
            Self::Size => ("size", "The block's size, in powers of two"),
            Self::Lifetime => ("lifetime", "How long the block lived, in powers of ten"),
            Self::Holder => ("holder", "The variables and fields that keep the block alive, for flame"),
        }
    }

    /// How the replay must divide each stack's blocks, so that these rows can be made.
    pub fn split(self) -> Split {
        match self {
            Self::Type => Split::Type,
            Self::Thread => Split::Thread,
            Self::Process => Split::Process,
            Self::Size => Split::Size,
            Self::Lifetime => Split::Lifetime,
            _ => Split::None,
        }
    }

    /// What one row is called, and what several are.
    pub fn noun(self) -> (String, String) {
        let one = self.describe().0;
        let ending = if self == Self::Process { "es" } else { "s" };
        (one.into(), format!("{one}{ending}"))
    }
}

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Address,
    Line,
    /// The function and its file, which stay the same when a rebuild moves lines.
    FunctionInFile,
    Function,
    File,
    Module,
}

impl Grain {
    /// A frame's name and its place. The place is empty at the grains that show none.
    pub fn parts(self, frame: &Frame) -> (String, String) {
        let address = || format!("{}+{:#x}", frame.module, frame.address);
        let function = || frame.written_function().map_or_else(address, String::from);
        let file = frame.file.as_deref().map(|path| path.rsplit('/').next().unwrap_or(path));
        match (self, file, frame.line) {
            _ if frame.module.is_empty() => (function(), String::new()),
            (Self::Address | Self::Line, Some(file), Some(line)) => (function(), format!("{file}:{line}")),
            (Self::Address | Self::Line, ..) if frame.function.is_some() => (function(), address()),
            (Self::FunctionInFile, Some(file), _) => (function(), file.into()),
            (Self::File, ..) => match &frame.file {
                Some(path) => (path.to_string(), String::new()),
                None => (format!("[{}]", frame.module), String::new()),
            },
            (Self::Module, ..) => (frame.module.to_string(), String::new()),
            _ => (function(), String::new()),
        }
    }

    /// A frame's name and its place, on one line.
    pub fn label(self, frame: &Frame) -> String {
        let (name, place) = self.parts(frame);
        if place.is_empty() { name } else { format!("{name} {place}") }
    }

    /// A text that is equal for just those frames which belong to one row.
    pub fn identity(self, frame: &Frame) -> String {
        let label = self.label(frame);
        let file = frame.file.as_deref().unwrap_or_default();
        match self {
            Self::Address => format!("{label}\0{}\0{}", frame.module, frame.address),
            Self::Line => format!("{label}\0{file}"),
            _ => label,
        }
    }
}

/// How buckets of one facet are gathered into rows.
#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    pub grain: Grain,
    /// How many frames tell rows apart. `Some(0)` means all of them, and `None` that rows have no frames.
    pub depth: Option<usize>,
    /// Whether a block also counts in the row of each of its callers.
    pub children: bool,
}

impl Grouping {
    pub fn new(by: By, depth: Option<usize>, children: bool) -> Self {
        let (grain, usual_depth) = match by {
            By::Site => (Grain::Line, Some(1)),
            By::Function => (Grain::Function, Some(1)),
            By::File => (Grain::File, Some(1)),
            By::Module => (Grain::Module, Some(1)),
            By::Stack => (Grain::Line, Some(0)),
            _ => (Grain::Line, children.then_some(1)),
        };
        Self { grain, depth: depth.or(usual_depth), children }
    }
}

impl ProcessImage {
    /// The process's command line, or its name if that is not known.
    pub fn command_line(&self) -> String {
        if self.process.command.is_empty() {
            self.process.comm.clone()
        } else {
            self.process.command.join(" ")
        }
    }

    /// Names the process in a sentence, as in `nginx (pid 1234)`.
    pub fn name_and_pid(&self) -> String {
        format!("{} (pid {})", self.process.comm, self.process.pid)
    }

    pub fn thread_name(&self, tid: u32) -> &str {
        self.thread_names.get(&tid).unwrap_or(&self.process.comm)
    }
}

impl Answer<'_> {
    /// The process that a facet belongs to, if it belongs to one.
    pub fn image(&self, facet: Facet) -> Option<&ProcessImage> {
        match facet {
            Facet::Process(image) | Facet::Thread { image, .. } => Some(&self.profile.images[image as usize]),
            _ => None,
        }
    }

    /// A facet's name without the ids that differ from run to run.
    pub fn facet_name(&self, facet: Facet) -> Option<String> {
        let image = |image: u32| &self.profile.images[image as usize];

        Some(match facet {
            Facet::None | Facet::Detailed { .. } => return None,
            Facet::Type(None) => "[untyped]".into(),
            Facet::Type(Some(number)) => self.names.block_type(number).name.to_string(),
            Facet::Thread { image: number, tid } => image(number).thread_name(tid).into(),
            Facet::Process(number) => image(number).command_line(),
            Facet::Size(log @ ..=3) => format!("up to {}", size_class(log)),
            Facet::Size(log) => format!("over {}, up to {}", size_class(log - 1), size_class(log)),
            Facet::Momentary => "freed before the next allocation".into(),
            Facet::Lifetime(0) => format!("up to {}", lifetime_class(0)),
            Facet::Lifetime(log) => {
                format!("over {}, up to {}", lifetime_class(log - 1), lifetime_class(log))
            }
            Facet::NeverFreed => "never freed".into(),
            Facet::Unsampled(shape) => {
                let largest = self.profile.ledger.shapes[shape].largest;
                format!("unsampled blocks of up to {}", format_bytes(largest as f64))
            }
        })
    }

    /// A facet's name as a table shows it, with the host, pid and tid that it has.
    pub fn facet_label(&self, facet: Facet) -> Option<String> {
        let name = self.facet_name(facet)?;
        let Some(image) = self.image(facet) else { return Some(name) };
        let host = if self.many_hosts { format!("{}:", image.host) } else { String::new() };
        Some(match facet {
            Facet::Thread { tid, .. } => format!("{host}{}/{tid} {name}", image.process.pid),
            _ => format!("{host}{} {}", image.process.pid, image.title.as_ref().unwrap_or(&name)),
        })
    }
}

/// The upper bound of a class of sizes, which is 2 to the power of `log` bytes.
fn size_class(log: u32) -> String {
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][log as usize / 10];
    format!("{} {unit}", 1 << (log % 10))
}

/// The upper bound of a class of lifetimes, which is 0.1 ms times 10 to the power of `log`.
fn lifetime_class(log: u32) -> String {
    match log {
        0 => "0.1 ms".into(),
        1..4 => format!("{} ms", 10u64.pow(log - 1)),
        _ => format!("{} s", 10u64.pow(log - 4)),
    }
}
