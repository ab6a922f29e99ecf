//! Replays a file as it grows, reading each chunk once.

use std::path::PathBuf;

use anyhow::Result;

use super::inputs::Recording;
use super::replay::{Loan, Replay};
use super::{Plan, Profile, Typer};
use crate::format::{Cursor, Ending, Header};

pub struct Follower<'a> {
    path: PathBuf,
    plan: &'a Plan,
    paused: Option<PausedReplay<'a>>,
}

/// A replay that has reached the end of what the file held at the last look.
struct PausedReplay<'a> {
    header: Header,
    discarded: Vec<u32>,
    cursor: Cursor,
    replay: Replay<'a>,
    /// Set while the replay's profile is with the caller.
    loan: Option<Loan>,
}

impl<'a> Follower<'a> {
    pub fn new(path: PathBuf, plan: &'a Plan) -> Self {
        Self { path, plan, paused: None }
    }

    /// Brings `profile` up to all that the file holds now. It must be the one that the last call left, or
    /// at first an empty one. A stack keeps its id from one call to the next.
    pub fn catch_up(&mut self, profile: &mut Profile, typer: &mut dyn Typer) -> Result<()> {
        let recording = Recording::open(&self.path)?;
        let reader = &recording.files[0].reader;
        let discarded = recording.discarded_profiles();
        let paused = match self.paused.take() {
            Some(paused) if paused.header == reader.header && paused.discarded == discarded => paused,
            // The replay must start over after a discard, which changes what counted earlier, and after a
            // rotation, which puts another file at the path.
            _ => {
                let mut replay = Replay::new(self.plan, Profile::default(), &recording)?;
                replay.inherit_stacks(std::mem::take(profile).stacks);
                let header = reader.header.clone();
                PausedReplay { header, discarded, cursor: reader.cursor(), replay, loan: None }
            }
        };
        let PausedReplay { cursor, replay, loan, .. } = self.paused.insert(paused);
        if let Some(loan) = loan.take() {
            replay.take_back(std::mem::take(profile), loan);
        }
        // The caller gets a profile back even if the reading fails.
        let outcome = replay.read_file(reader, cursor, typer, &mut drop);
        let (lent_profile, new_loan) = replay.lend();
        *profile = lent_profile;
        *loan = Some(new_loan);
        let ending = outcome?;
        if ending != Ending::Finished {
            profile.facts.endings.push((self.path.clone(), ending));
        }
        Ok(())
    }
}
