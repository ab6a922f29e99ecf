//! The recorded processes, and their events merged into one order of time.

use std::collections::{BTreeMap, BinaryHeap};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::poll::{PollFd, PollFlags, poll};

use super::clock::Clock;
use super::drain::Feed;
use super::image::Image;
use super::ledger::Ledger;
use super::shared::SharedRing;
use crate::format::{BlockNumber, Note, Process, ProcessId};
use crate::target::status::{self, Status};
use crate::wire::ring::Fault;

/// How long a command waits for a thread that was stopped in the middle of publishing.
const SETTLING: Duration = Duration::from_millis(50);

pub struct Member {
    pub image: Image,
    pub feed: Feed,
    pub pidfd: OwnedFd,
    /// It will write no more.
    pub ended: bool,
    /// It asked for a scan on its way out, or was told why not.
    pub exited_in_order: bool,
    resident: (u64, u64),
    most_file_backed: u64,
}

impl Member {
    /// Whether its blocks are still those of the memory that the pid has now.
    pub fn is_in_step(&self) -> bool {
        !self.image.execing
            && !self.image.scribbled
            && self.feed.shared.ring().header.fault.load(Relaxed) == 0
    }

    fn has_died(&self) -> bool {
        poll(&mut [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
    }

    /// Takes in the modules that no stack has named. What the agent has announced stands, since the
    /// ring may still hold frames of a module that has been replaced by now.
    pub fn survey(&mut self, ledger: &mut Ledger) {
        let mut unknown = ledger.modules.survey(self.image.process.pid);
        unknown.retain(|found| {
            !self.image.code.modules.iter().any(|known| known.key == found.key && known.bias == found.bias)
        });
        self.image.code.modules.splice(..0, unknown);
        self.image.code.inspect_modules(ledger);
    }

    fn note_resident(&mut self, (anonymous, file): (u64, u64), ledger: &mut Ledger) {
        self.most_file_backed = self.most_file_backed.max(file);
        let resident = (anonymous, file.saturating_sub(self.feed.touched_bytes()));
        if std::mem::replace(&mut self.resident, resident) != resident {
            ledger.encoder.note(&Note::Resident {
                process: self.image.process.id,
                anonymous,
                file: resident.1,
            });
        }
    }

    /// The kernel's high-water mark catches what polling misses.
    pub fn note_resident_peak(&mut self, ledger: &mut Ledger) -> Option<()> {
        let status = Status::of(self.image.process.pid);
        let bytes = |field| status.number(field).map(|kib| kib << 10);
        let file = bytes("RssFile")? + bytes("RssShmem")?;
        self.note_resident((bytes("RssAnon")?, file), ledger);
        // What was file-backed then is unknown, so this takes the most that it is known to have been.
        let anonymous = bytes("VmHWM")?.saturating_sub(file.max(self.most_file_backed));
        ledger.encoder.note(&Note::ResidentPeak { process: self.image.process.id, anonymous });
        Some(())
    }
}

pub struct Tree {
    pub members: BTreeMap<ProcessId, Member>,
    pub admitted: u32,
    /// Whether a process that is not whole is scanned at its exit too.
    pub leak_check: bool,
}

impl Tree {
    pub fn new(leak_check: bool) -> Self {
        Self { members: BTreeMap::new(), admitted: 0, leak_check }
    }

    /// Takes in a process that is waiting for its ring.
    pub fn admit(
        &mut self,
        pid: u32,
        pidfd: OwnedFd,
        ring: SharedRing,
        whole: bool,
        ledger: &mut Ledger,
    ) -> &Member {
        let id = ProcessId(self.admitted);
        self.admitted += 1;
        ring.ring().header.ordinal.store(id.0, Relaxed);
        let process = Process {
            id,
            pid,
            comm: status::name(pid),
            command: status::command_line(pid),
            next_block: BlockNumber(0),
        };
        ledger.encoder.process(&process);
        let mut image = Image::new(process, whole);
        image.code.executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        image.code.modules = ledger.modules.survey(pid);
        let member = Member {
            image,
            feed: Feed::new(ring),
            pidfd,
            ended: false,
            exited_in_order: false,
            resident: (0, 0),
            most_file_backed: 0,
        };
        self.members.entry(id).or_insert(member)
    }

    /// Applies what has been published, oldest first, and lets go of the processes that have ended.
    pub fn drain(&mut self, ledger: &mut Ledger, clock: &Clock) {
        self.members.values_mut().for_each(|member| member.feed.begin_round());
        let clock = clock.read();
        let waiting = self
            .members
            .iter()
            .filter(|(_, member)| member.image.leaving || !member.feed.has_reached(member.feed.limit()));
        let mut queue: BinaryHeap<_> = waiting.map(|(&id, _)| (i64::MAX, id)).collect();
        while let Some((_, id)) = queue.pop() {
            let Some(member) = self.members.get_mut(&id) else { continue };
            let rival = queue.peek().map_or(i64::MIN, |&(age, _)| age);
            if let Some(age) = member.feed.drain(&mut member.image, ledger, &clock, rival, member.ended) {
                queue.push((age, id));
            } else if member.image.leaving && (member.ended || member.has_died()) {
                // It ends here, and not after what its parent did once it had gone.
                self.retire(id, ledger, &clock);
            }
        }
        ledger.encoder.advance(clock.now);
        for id in
            self.members.iter().filter(|(_, member)| member.ended).map(|(&id, _)| id).collect::<Vec<_>>()
        {
            self.retire(id, ledger, &clock);
        }
    }

    /// Drains all that was begun before now.
    pub fn settle(&mut self, ledger: &mut Ledger, clock: &Clock) {
        self.drain(ledger, clock);
        let (began, goals) =
            (Instant::now(), self.members.iter().map(|(&id, member)| (id, member.feed.limit())));
        let goals: Vec<_> = goals.collect();
        let behind = |tree: &Self| {
            goals.iter().any(|(id, goal)| tree.members.get(id).is_some_and(|it| !it.feed.has_reached(*goal)))
        };
        while behind(self) && began.elapsed() < SETTLING {
            thread::sleep(Duration::from_micros(100));
            self.drain(ledger, clock);
        }
    }

    fn retire(&mut self, id: ProcessId, ledger: &mut Ledger, clock: &super::clock::Reading) {
        let Some(mut member) = self.members.remove(&id) else { return };
        member.feed.begin_round();
        member.feed.drain(&mut member.image, ledger, clock, i64::MIN, true);
        report_faults(&member, ledger);
        let image = &member.image;
        if !member.exited_in_order && (image.whole || self.leak_check) && image.live.malloc_count() > 0 {
            let how = if image.execing {
                "it called exec"
            } else if image.leaving {
                "it ended with _exit"
            } else {
                "it was ended by a signal"
            };
            let reason = format!(
                "{how}, so it could not be scanned at exit; run `memrec ctl scan` or call \
                 memrec_scan() before that, or record with --leak-check and send SIGTERM to \
                 memrec"
            );
            ledger.encoder.note(&Note::NoScan { process: id, reason });
        }
        ledger.encoder.note(&Note::ProcessEnd { process: id });
    }

    pub fn note_deaths(&mut self) {
        self.members.values_mut().for_each(|member| member.ended |= member.has_died());
    }

    pub fn survey(&mut self, ledger: &mut Ledger) {
        self.members.values_mut().for_each(|member| member.survey(ledger));
    }

    pub fn close_unused_modules(&self, ledger: &mut Ledger) {
        ledger.modules.close_all_but(self.members.values().flat_map(|member| &member.image.code.modules));
    }

    pub fn poll_resident(&mut self, ledger: &mut Ledger) {
        for member in self.members.values_mut() {
            status::resident(member.image.process.pid)
                .inspect(|&resident| member.note_resident(resident, ledger));
        }
    }

    pub fn report_faults(&self, ledger: &mut Ledger) {
        self.members.values().for_each(|member| report_faults(member, ledger));
    }

    /// States every process in a new file.
    pub fn carry_over(&mut self, ledger: &mut Ledger) {
        for member in self.members.values_mut() {
            member.image.carry_over(ledger);
            member.resident = (0, 0);
        }
        self.poll_resident(ledger);
    }
}

fn report_faults(member: &Member, ledger: &mut Ledger) {
    let Process { comm, pid, .. } = &member.image.process;
    let what = match member.feed.shared.ring().header.fault.load(Relaxed) {
        0 if !member.image.scribbled => return,
        fault if fault == Fault::Stalled as u32 => {
            "ran on unrecorded once the recorder had stood still for a second; record again"
        }
        fault if fault == Fault::NoMemory as u32 => {
            "ran on unrecorded once there was no memory for recording it; raise its limit (ulimit -v)"
        }
        _ => "overwrote its own events, and ran on unrecorded; find its wild pointer with AddressSanitizer",
    };
    ledger.gap(format!("{comm} (pid {pid}) {what}"));
}
