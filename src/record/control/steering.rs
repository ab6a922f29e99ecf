//! Carries out commands, wherever they come from.

use super::command::{Command, Reply};
use crate::record::ingest::Ingest;
use crate::units::format_bytes;

/// What is left to do about a command.
pub enum Outcome {
    Reply(Reply),
    /// Scan every process, and then reply.
    Scan,
    /// End the recording, and then reply.
    Finish,
}

pub fn carry_out(command: Command, ingest: &mut Ingest) -> Outcome {
    let result = match command {
        Command::Start => ingest.start_sampling(),
        Command::Stop => ingest.stop_sampling(),
        Command::Enable => ingest.start_sampling().or(Ok(())),
        Command::Disable => ingest.stop_sampling().or(Ok(())),
        Command::Discard => ingest.discard_profile(),
        Command::Rotate => ingest.rotate(),
        Command::Ping => Ok(()),
        Command::Mark(name) => {
            ingest.mark(name);
            Ok(())
        }
        Command::Status => return Outcome::Reply(Ok(Some(status(ingest)))),
        Command::Scan => return Outcome::Scan,
        Command::Finish => return Outcome::Finish,
    };
    Outcome::Reply(result.map(|()| None))
}

fn status(ingest: &Ingest) -> String {
    let (recording, profiles) = (ingest.recording(), ingest.recording().profiles());
    let state = match (profiles.is_sampling(), profiles.interval().bytes()) {
        (false, _) => "stopped".into(),
        (true, 0) => "sampling every allocation".into(),
        (true, bytes) => format!("sampling every {}", format_bytes(bytes as f64)),
    };
    let output = recording.path().map(|path| format!(", to {}", path.display())).unwrap_or_default();
    let (processes, seconds) = (ingest.processes().count(), ingest.elapsed().as_secs_f64());
    let plural = if processes == 1 { "" } else { "es" };
    let (profile, samples) = (profiles.current(), recording.sample_count());
    format!(
        "{state}, profile {profile}, {processes} process{plural}, {samples} samples in {seconds:.1} s{output}"
    )
    .replace(char::is_control, " ")
}
