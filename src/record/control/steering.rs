//! Carries out commands, wherever they come from.

use super::command::{Command, Reply};
use crate::record::ingest::Ingest;
use crate::units::format_bytes;

/// What is left to do about a command.
pub enum RemainingWork {
    Reply(Reply),
    /// Scan every process, and then reply.
    Scan,
    /// End the recording, and then reply.
    Finish,
}

pub fn carry_out(command: Command, ingest: &mut Ingest) -> RemainingWork {
    let result = match command {
        Command::Start => ingest.start_sampling(),
        Command::Stop => ingest.stop_sampling(),
        // Unlike `start` and `stop`, perf's two commands succeed even if they change nothing.
        Command::Enable => ingest.start_sampling().or(Ok(())),
        Command::Disable => ingest.stop_sampling().or(Ok(())),
        Command::Discard => ingest.discard_profile(),
        Command::Rotate => ingest.rotate(),
        Command::Ping => Ok(()),
        Command::Mark(name) => {
            ingest.mark(name);
            Ok(())
        }
        Command::Status => return RemainingWork::Reply(Ok(Some(status(ingest)))),
        Command::Scan => return RemainingWork::Scan,
        Command::Finish => return RemainingWork::Finish,
    };
    RemainingWork::Reply(result.map(|()| None))
}

/// The one line with which `status` is answered.
fn status(ingest: &Ingest) -> String {
    let recording = ingest.recording();
    let profiles = recording.profiles();
    let state = match (profiles.is_sampling(), profiles.interval().bytes()) {
        (false, _) => "stopped".into(),
        (true, 0) => "sampling every allocation".into(),
        (true, bytes) => format!("sampling every {}", format_bytes(bytes as f64)),
    };
    let output = recording.path().map(|path| format!(", to {}", path.display())).unwrap_or_default();
    let processes = ingest.processes().count();
    let seconds = ingest.elapsed().as_secs_f64();
    let plural = if processes == 1 { "" } else { "es" };
    let profile = profiles.current();
    let samples = recording.sample_count();
    let line = format!(
        "{state}, profile {profile}, {processes} process{plural}, {samples} samples in {seconds:.1} s{output}"
    );
    line.replace(char::is_control, " ")
}
