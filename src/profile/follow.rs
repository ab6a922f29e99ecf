//! Replays a file as it grows, reading each chunk once.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Result;

use super::inputs::Recording;
use super::replay::Replay;
use super::{Plan, Profile, Typer};
use crate::format::{Cursor, Ending, Header};

pub struct Follower<'a> {
    path: &'a Path,
    plan: &'a Plan,
    progress: Option<Progress<'a>>,
}

struct Progress<'a> {
    header: Header,
    discarded: Vec<u32>,
    cursor: Cursor,
    replay: Replay<'a>,
}

impl<'a> Follower<'a> {
    pub fn new(path: &'a Path, plan: &'a Plan) -> Self {
        Self { path, plan, progress: None }
    }

    /// The profile of all that the file holds now. A stack has the same id in every one of them.
    pub fn catch_up(&mut self, typer: &mut dyn Typer) -> Result<Profile> {
        let recording = Recording::open(self.path)?;
        let (reader, discarded) = (&recording.files[0].reader, recording.discarded_profiles());
        let progress = match self.progress.take() {
            Some(known) if known.header == reader.header && known.discarded == discarded => known,
            // A discard reaches into the past, and a rotation puts another file at the path.
            outdated => {
                let stacks = outdated.map(|known| known.replay.finish(typer).stacks).unwrap_or_default();
                let replay = Replay::new(self.plan, Profile { stacks, ..Profile::default() }, &recording)?;
                Progress { header: reader.header.clone(), discarded, cursor: reader.cursor(), replay }
            }
        };
        let Progress { cursor, replay, .. } = self.progress.insert(progress);
        let ending = loop {
            if let ControlFlow::Break(ending) = reader.read_chunk(cursor, |event| replay.event(event, typer))
            {
                break ending;
            }
        };
        let mut profile = replay.so_far();
        profile.facts.endings.extend((ending != Ending::Finished).then(|| (self.path.into(), ending)));
        Ok(profile)
    }
}
