//! Turns chunks into events. Every id is checked here, so that later stages can index by it.
//!
//! Throughout this file, `None` means that the input is damaged.

use rustc_hash::FxHashMap;

use super::encode::Numbering;
use super::version::{Version, take};
use super::{
    BlockNumber, Event, Findings, Holder, Importance, ModuleAddress, ModuleId, Note, Origin, Process,
    ProcessId, RawFrame, Sample, StackId, StackNode, Time, Verdict, format1, format2, tag,
};

/// No block or interval is larger than the address space, so sums of them cannot overflow a float.
const MAX_BYTES: u64 = 1 << 48;

/// Records only say what has changed, so the decoder keeps the same state as the encoder did.
#[derive(Default)]
pub(super) struct Decoder {
    version: Version,
    time: Time,
    /// The process to which samples and frees now belong.
    process: Option<ProcessId>,
    /// The numbering of that process.
    numbering: Numbering,
    /// Has an entry for every process that has begun and not ended. The current process's entry is stale.
    numberings: FxHashMap<ProcessId, Numbering>,
    origin: Origin,
    /// The stack of the latest sample.
    stack: StackId,
    stack_count: u32,
    module_count: u32,
    label_count: u32,
}

impl Decoder {
    pub fn new(version: Version, opened: Time) -> Self {
        Self { version, time: opened, ..Self::default() }
    }

    /// Visits a chunk's events, up to the first record that is damaged.
    pub fn decode(&mut self, mut bytes: &[u8], visit: &mut impl FnMut(Event)) -> Option<()> {
        let input = &mut bytes;
        while let Some(&tag) = input.split_off_first() {
            match tag {
                tag::SAMPLE | tag::SAMPLE_SAME_STACK => {
                    if tag == tag::SAMPLE {
                        self.stack = StackId(take_number(input)?.try_into().ok()?);
                    }
                    let sample = self.take_sample(input)?;
                    visit(Event::Sample(self.process?, sample));
                }
                tag::FREE_RECENT | tag::FREE_NEARBY => {
                    let number = self.take_free(tag, input)?;
                    visit(Event::Free(self.process?, number));
                }
                tag::TIME => {
                    let ticks = take_number(input)?;
                    self.time = Time(self.time.0.checked_add(ticks)?);
                    visit(Event::Time(self.time));
                }
                tag::ORIGIN => self.origin = self.version.take::<format1::Origin, _>(input)?,
                tag::SWITCH_PROCESS => self.switch_to(take(input)?)?,
                tag::RETURN_FRAME => visit(self.take_return_frame(input)?),
                // In format 1 these records have no length.
                tag::FIRST_WITH_LENGTH.. if self.version == Version::One => {
                    visit(self.take_record(tag, input)?)
                }
                tag::SKIP_NUMBERS => {
                    let mut fields = take_fields(input)?;
                    let skipped = take_number(&mut fields)?;
                    self.numbering.next = self.numbering.next.checked_add(skipped)?;
                }
                tag::FIRST_WITH_LENGTH.. => {
                    let mut fields = take_fields(input)?;
                    visit(self.take_record(tag, &mut fields)?);
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn take_sample(&mut self, input: &mut &[u8]) -> Option<Sample> {
        let sample = Sample {
            number: BlockNumber(self.numbering.next),
            time: self.time,
            stack: self.stack,
            size: take_number(input)?,
            origin: self.origin,
        };
        self.check_sample(&sample)?;
        self.numbering.next = self.numbering.next.checked_add(1)?;
        Some(sample)
    }

    /// Returns the number of the block that is freed.
    #[inline(always)]
    fn take_free(&mut self, tag: u8, input: &mut &[u8]) -> Option<BlockNumber> {
        let distance = take_number(input)?;
        let number = if tag == tag::FREE_RECENT {
            self.numbering.next.checked_sub(distance)?.checked_sub(1)?
        } else {
            self.numbering.last_freed.wrapping_add_signed(from_zigzag(distance))
        };
        self.numbering.last_freed = number;
        Some(BlockNumber(number))
    }

    fn switch_to(&mut self, process: ProcessId) -> Option<()> {
        if let Some(previous) = self.process.replace(process) {
            self.numberings.insert(previous, self.numbering);
        }
        self.numbering = *self.numberings.get(&process)?;
        Some(())
    }

    fn take_return_frame(&mut self, input: &mut &[u8]) -> Option<Event> {
        let caller = match take::<u32>(input)? {
            0 => None,
            distance => Some(StackId(self.stack_count.checked_sub(distance)?)),
        };
        let module = ModuleId(take(input)?);
        let address = take_number(input)?;
        self.define_stack(StackNode { caller, frame: RawFrame::Return(ModuleAddress { module, address }) })
    }

    /// Reads one of the records that hold a type of the model.
    fn take_record(&mut self, tag: u8, fields: &mut &[u8]) -> Option<Event> {
        let version = self.version;
        match tag {
            tag::STACK => self.define_stack(version.take::<format1::StackNode, _>(fields)?),
            tag::MODULE => {
                self.module_count = self.module_count.checked_add(1)?;
                version.take::<format1::Module, _>(fields).map(Event::Module)
            }
            tag::LABEL => {
                self.label_count = self.label_count.checked_add(1)?;
                take(fields).map(Event::Label)
            }
            tag::PROCESS => {
                let process: Process = version.take::<format1::Process, _>(fields)?;
                let earlier = self.numberings.insert(process.id, Numbering::of(&process));
                require(earlier.is_none())?;
                Some(Event::Process(process))
            }
            tag::NOTE => self.take_note(fields),
            _ => version.skip(Importance::of(tag)),
        }
    }

    fn take_note(&mut self, fields: &mut &[u8]) -> Option<Event> {
        let note = match self.version {
            Version::Two => format2::take_note(fields),
            version => version.take::<format1::Note, _>(fields),
        };
        let Some(mut note) = note else { return self.version.skip(Importance::of(tag::NOTE)) };
        self.check_note(&mut note)?;
        if let Note::ProcessEnd { process } = note {
            if self.process == Some(process) {
                self.process = None;
            }
            self.numberings.remove(&process);
        }
        Some(Event::Note(note))
    }

    fn define_stack(&mut self, node: StackNode) -> Option<Event> {
        if let Some(caller) = node.caller {
            require(caller.0 < self.stack_count)?;
        }
        match node.frame {
            RawFrame::Return(at) => require(at.module.0 < self.module_count)?,
            RawFrame::Label(label) => require(label.0 < self.label_count)?,
            RawFrame::Cut | RawFrame::Overflow | RawFrame::BeforeAttach => {}
        }
        self.stack_count = self.stack_count.checked_add(1)?;
        Some(Event::Stack(node))
    }

    #[inline]
    fn check_sample(&self, sample: &Sample) -> Option<()> {
        require(sample.stack.0 < self.stack_count)?;
        require(sample.size <= MAX_BYTES && sample.origin.interval <= MAX_BYTES)
    }

    /// The note is not changed. It is mutable only because the visitors of [`Findings`] need that.
    fn check_note(&self, note: &mut Note) -> Option<()> {
        if let Some(process) = note.process()
            && !note.may_come_late()
        {
            require(self.numberings.contains_key(&process))?;
        }
        match note {
            Note::Carried { sample, held, .. } => {
                self.check_sample(sample)?;
                require(*held <= sample.size && sample.time <= self.time)
            }
            Note::Verdict { verdict: Verdict::Reachable(Holder::Global(at)), .. } => {
                require(at.module.0 < self.module_count)
            }
            Note::Scan { findings: Some(findings), .. } => self.check_findings(findings),
            Note::Verdicts { runs, .. } => {
                // Only format 1 names a global as the holder, and that format has no runs.
                require(!runs.iter().any(|run| matches!(run.verdict, Verdict::Reachable(Holder::Global(_)))))
            }
            Note::Settings { interval: bytes, .. }
            | Note::Thinning { interval: bytes }
            | Note::Shrink { bytes, .. }
            | Note::ResidentPeak { anonymous: bytes, .. } => require(*bytes <= MAX_BYTES),
            Note::Resident { anonymous, file, .. } => require(*anonymous <= MAX_BYTES && *file <= MAX_BYTES),
            _ => Some(()),
        }
    }

    fn check_findings(&self, findings: &mut Findings) -> Option<()> {
        let mut ids_are_defined = true;
        findings.each_module(|module| ids_are_defined &= module.0 < self.module_count);
        findings.replace_stacks(|stack| {
            ids_are_defined &= stack.0 < self.stack_count;
            Some(stack)
        });
        require(ids_are_defined && findings.is_coherent())
    }
}

/// With `?`, this declares the input damaged unless the condition holds.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Takes a record's length off the front of `input`, and then that many bytes.
fn take_fields<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(input)?).ok()?;
    input.split_off(..length)
}

/// Takes a LEB128 number off the front of `input`. Each byte has seven of its bits, and a top bit that is
/// set if more bytes follow.
#[inline]
fn take_number(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Maps 0, 1, 2, 3, 4 and so on to 0, -1, 1, -2, 2.
#[inline]
fn from_zigzag(code: u64) -> i64 {
    (code >> 1) as i64 ^ -((code & 1) as i64)
}
