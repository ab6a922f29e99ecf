//! Replays the rarer events: the beginnings and ends of processes, and notes.

use super::Replay;
use super::rotation::CarriedBlock;
use crate::format::{Note, Process, ProcessId};
use crate::profile::block::{BlockEnd, EndCause};
use crate::profile::facts::{ProcessImage, Resident};
use crate::profile::limits::{MOST_PROCESSES, MOST_TEXT_BYTES, text_bytes};
use crate::profile::process_state::ReplayedProcess;
use crate::profile::steps::StepKind;
use crate::profile::{Profile, Typer};

/// A pid that begins anew within this many ticks of its end has called exec, and was not reused.
const EXEC_TICKS: u64 = 50_000;
/// How many names of processes are kept, to offer when a filter matches none.
const MOST_COMMS: usize = 12;

impl Replay<'_> {
    pub(super) fn begin_process(&mut self, process: Process) {
        if let Some(handover) = &mut self.handover {
            handover.processes.insert(process.id);
        }
        // A rotated file restates the processes that are running.
        if self.running.contains_key(&process.id) {
            return;
        }
        let Profile { facts, images, load, .. } = &mut self.profile;
        load.text_bytes += text_bytes(&process.command) + process.comm.len();
        // The limits are checked only at the end of a chunk, and this one may hold a million more processes.
        if images.len() > MOST_PROCESSES || load.text_bytes > MOST_TEXT_BYTES {
            return;
        }
        facts.processes += 1;
        if facts.comms.len() < MOST_COMMS {
            facts.comms.insert(process.comm.clone());
        }
        if let Some(earlier) = self.image_of_pid.remove(&process.pid) {
            let earlier = &mut images[earlier as usize];
            earlier.replaced = earlier.ended.is_none_or(|ended| self.now.0 - ended.0 <= EXEC_TICKS);
        }
        if self.plan.selection.keeps_process(&process) {
            let image = images.len() as u32;
            self.image_of_pid.insert(process.pid, image);
            self.selected.insert(process.id);
            self.running.insert(process.id, ReplayedProcess { image, ..ReplayedProcess::default() });
            images.push(ProcessImage {
                process: process.clone(),
                host: self.host.clone(),
                ..ProcessImage::default()
            });
            load.text_bytes += self.host.len();
            self.observe_sampler(self.now);
            self.tell(Some(process.id), None, StepKind::Process(&process));
        }
    }

    pub(super) fn end_process(&mut self, process: ProcessId) {
        self.set_resident(process, Resident::default());
        let Some(state) = self.running.remove(&process) else { return };
        let image = &mut self.profile.images[state.image as usize];
        self.levels.curve.note_end();
        for block in state.live.iter() {
            self.levels.fall(image, &block, None);
        }
        image.ended = Some(self.now);
        let end = BlockEnd { cause: EndCause::ProcessEnded, time: self.now, order: self.order, part: None };
        if let Some(previous) = self.last_ended.replace((state, end)) {
            self.awaiting_scans.push(previous);
        }
        self.settle_scanned();
    }

    /// The image of a process, if that is selected and running.
    fn running_image(&mut self, process: ProcessId) -> Option<&mut ProcessImage> {
        let image = self.running.get(&process)?.image;
        Some(&mut self.profile.images[image as usize])
    }

    fn raise_most_resident(&mut self, process: ProcessId, anonymous: u64) {
        if let Some(image) = self.running_image(process) {
            image.most_resident = image.most_resident.max(anonymous);
        }
    }

    /// Tells the listener of a note, with the block that the note is about.
    pub(super) fn tell_note(&mut self, note: &Note) {
        let block = match *note {
            // The listener hears of a carried block as one that begins, and only if the block is new.
            Note::Carried { .. } => return,
            Note::Gap(ref gap) if !self.bears_on_selection(gap) => return,
            Note::Shrink { process, number, .. } | Note::Verdict { process, number, .. } => {
                let known = self.state_of(process).and_then(|state| state.scanned_block(number));
                let Some(block) = known else { return };
                Some(block)
            }
            _ => None,
        };
        self.tell(note.process(), block, StepKind::Note(note));
    }

    pub(super) fn replay_note(&mut self, note: Note, typer: &mut dyn Typer) {
        if self.listener.is_some() {
            self.tell_note(&note);
        }
        match note {
            Note::ProcessEnd { process } => self.end_process(process),
            Note::Shrink { process, number, bytes } => self.shrink(process, number, bytes),
            Note::Carried { process, sample, held } => match &mut self.handover {
                Some(handover) => handover.blocks.push(CarriedBlock { process, sample, held }),
                None => self.carry(process, &sample, held, typer),
            },
            Note::Settings { sampling, profile, interval } => self.set_sampler(sampling, profile, interval),
            Note::Thinning { interval } => self.sampler.thinning = interval,
            Note::OnlyScans(source) => {
                self.has_only_scans = true;
                self.profile.facts.only_scans = Some(source);
            }
            Note::ScansPeaks => self.profile.facts.scans_peaks = true,
            Note::EveryMapping => self.exempt_mappings(),
            Note::Resident { process, anonymous, file } => {
                self.raise_most_resident(process, anonymous);
                self.set_resident(process, Resident { anonymous: anonymous as f64, file: file as f64 });
            }
            Note::ResidentPeak { process, anonymous } if self.running.contains_key(&process) => {
                self.raise_most_resident(process, anonymous);
                self.peak_resident.anonymous = self.peak_resident.anonymous.max(anonymous as f64);
            }
            Note::ResidentPeak { .. } => {}
            Note::ThreadName { process, tid, name } => {
                self.profile.load.text_bytes += text_bytes([&name]);
                if let Some(image) = self.running_image(process) {
                    image.thread_names.insert(tid, name);
                }
            }
            Note::Title { process, title } => self.set_title(process, title),
            Note::EndedBefore { names } => self.note_ended_before(names),
            Note::NoScan { process, reason } => {
                if let Some(image) = self.state_of(process).map(|state| state.image) {
                    self.profile.images[image as usize].no_scan = Some(reason);
                }
            }
            Note::ScanBegan { process } => self.begin_scan(process),
            Note::Scan { process, strength, occasion, findings } => {
                self.take_scan(process, strength, occasion, findings, typer)
            }
            Note::Verdicts { process, runs } => self.take_verdicts(process, &runs),
            Note::Verdict { process, number, verdict } => self.take_verdict(process, number, verdict),
            Note::ScanEnded { process } => self.end_scan(process),
            Note::Failure(failure) => self.note_failure(failure),
            Note::Gap(gap) => self.note_gap(gap),
        }
    }

    fn set_title(&mut self, process: ProcessId, title: String) {
        let Some(image) = self.running_image(process) else { return };
        let old_length = image.title.as_ref().map_or(0, String::len);
        let growth = title.len().saturating_sub(old_length);
        image.title = Some(title);
        self.profile.load.text_bytes += growth;
    }

    fn set_resident(&mut self, process: ProcessId, resident: Resident) {
        let Some(state) = self.running.get_mut(&process) else { return };
        let before = std::mem::replace(&mut state.resident, resident);
        self.resident.anonymous += resident.anonymous - before.anonymous;
        self.resident.file += resident.file - before.file;
        self.peak_resident.anonymous = self.peak_resident.anonymous.max(self.resident.anonymous);
        self.peak_resident.file = self.peak_resident.file.max(self.resident.file);
        self.levels.curve.set_resident(self.resident.anonymous);
    }
}
