//! Follows a recording from file to file.

use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::body::Bytes;

use crate::format::{Header, Reader};
use crate::profile::{Follower, Plan, Profile, rotated_before};
use crate::query::{Answer, Names, Question};
use crate::views::pprof::{RunningTotals, Shown};

/// A reply is given again to clients that ask within this time, or within the time that it took to make.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// A gzipped profile, or the reason why there is none.
pub type ServedProfile = Result<Bytes, String>;

/// Makes the profiles of a recording that goes on.
pub struct Feed<'a> {
    question: &'a Question,
    plan: &'a Plan,
    file: FollowedFile<'a>,
    totals: RunningTotals,
    has_missed_files: bool,
    /// For each sample type that can be shown first, the latest reply and when it goes stale.
    replies: [Option<(ServedProfile, Instant)>; 4],
}

/// One file that is being read, even after it has been renamed or deleted.
struct FollowedFile<'a> {
    header: Header,
    /// The follower's path goes through this reader's descriptor, which must therefore stay open.
    _reader: Reader,
    follower: Follower<'a>,
    profile: Profile,
    names: Names,
}

impl<'a> FollowedFile<'a> {
    fn new(reader: Reader, question: &Question, plan: &'a Plan) -> Self {
        Self {
            header: reader.header.clone(),
            follower: Follower::new(reader.lasting_path(), plan),
            _reader: reader,
            profile: Profile::default(),
            names: question.names(),
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        self.follower.catch_up(&mut self.profile, &mut self.names)
    }

    /// Reads to the file's present end, and calls `read` with the answer to all of it.
    fn with_answer<T>(&mut self, question: &Question, read: impl FnOnce(&mut Answer) -> T) -> Result<T> {
        self.catch_up()?;
        let names = std::mem::replace(&mut self.names, question.names());
        let mut answer = Answer::new(question, std::mem::take(&mut self.profile), names);
        let value = read(&mut answer);
        self.profile = answer.profile;
        self.names = answer.names;
        Ok(value)
    }
}

impl<'a> Feed<'a> {
    /// Begins to follow a recording. The totals start with its current file.
    pub fn open(question: &'a Question, plan: &'a Plan) -> Result<Self> {
        let file = FollowedFile::new(Reader::open(&question.inputs[0])?, question, plan);
        Ok(Self {
            question,
            plan,
            file,
            totals: RunningTotals::new(),
            has_missed_files: false,
            replies: Default::default(),
        })
    }

    /// Reads what has been added since the last call.
    pub fn read_on(&mut self) {
        self.follow_rotations();
        // The next request will meet the same error, and report it.
        self.file.catch_up().ok();
    }

    /// The present profile, or one that was made a moment ago.
    pub fn profile(&mut self, shown: Shown) -> ServedProfile {
        if let Some((reply, stale_at)) = &self.replies[shown as usize]
            && Instant::now() < *stale_at
        {
            return reply.clone();
        }
        let began = Instant::now();
        self.follow_rotations();
        let missed = "rotated files were deleted before they were read, so alloc_* lack theirs; raise --switch-max-files";
        let comments = Vec::from_iter(self.has_missed_files.then(|| missed.to_owned()));
        let encoded =
            self.file.with_answer(self.question, |answer| self.totals.encode(answer, shown, comments));
        let reply = encoded.and_then(|bytes| Ok(Bytes::from(bytes?))).map_err(|error| format!("{error:#}"));
        self.replies[shown as usize] = Some((reply.clone(), Instant::now() + FRESH_FOR.max(began.elapsed())));
        reply
    }

    /// Goes on to the file that has the recording's name now, through those that were rotated in between.
    fn follow_rotations(&mut self) {
        let path = &self.question.inputs[0];
        // The name is briefly free while the file rotates.
        let Ok(current) = Reader::open(path) else { return };
        if current.header.recording != self.file.header.recording {
            // The service has restarted, and its totals begin again, as a Go program's do.
            self.totals = RunningTotals::new();
            self.has_missed_files = false;
            self.file = FollowedFile::new(current, self.question, self.plan);
        } else if current.header.sequence > self.file.header.sequence {
            let has_skipped = current.header.sequence > self.file.header.sequence + 1;
            let between = if has_skipped { rotated_before(path, &current.header) } else { Vec::new() };
            for reader in between.iter().filter_map(|path| Reader::open(path).ok()).chain([current]) {
                if reader.header.sequence > self.file.header.sequence {
                    self.go_on_in(reader);
                }
            }
        }
    }

    /// Adds the present file to the totals, and follows the next one.
    fn go_on_in(&mut self, next: Reader) {
        let added = self.file.with_answer(self.question, |answer| self.totals.add_finished_file(answer));
        self.has_missed_files |= added.is_err() || next.header.sequence != self.file.header.sequence + 1;
        self.file = FollowedFile::new(next, self.question, self.plan);
    }
}
