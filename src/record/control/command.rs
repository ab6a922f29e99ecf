//! The words of the control protocol.

use crate::units::parse_duration;

const MAX_LINE_BYTES: usize = 1024;
const MAX_MARK_BYTES: usize = 200;
const KNOWN_COMMANDS: &str =
    "start, stop, discard, mark NAME, rotate, scan, status, finish, enable, disable or ping";

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Start,
    Stop,
    Discard,
    Mark(String),
    Rotate,
    Scan,
    Status,
    Finish,
    Enable,
    Disable,
    Ping,
}

/// What a command's sender is told: a line of text, if any, or why nothing was changed.
pub type Reply = Result<Option<String>, String>;

impl Command {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("a command has at most {MAX_LINE_BYTES} bytes"));
        }
        let line = str::from_utf8(line).map_err(|_| "the command is not UTF-8")?.trim();
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let rest = rest.trim();
        let command = match word.to_lowercase().as_str() {
            "" => return Err(format!("the command is empty; give {KNOWN_COMMANDS}")),
            "mark" => return parse_mark(rest),
            "start" => Self::Start,
            "stop" => Self::Stop,
            "discard" => Self::Discard,
            "rotate" => Self::Rotate,
            "scan" => Self::Scan,
            "status" => Self::Status,
            "finish" => Self::Finish,
            "enable" => Self::Enable,
            "disable" => Self::Disable,
            "ping" => Self::Ping,
            _ => return Err(format!("unknown command {word:?}; give {KNOWN_COMMANDS}")),
        };
        if rest.is_empty() { Ok(command) } else { Err(format!("{word} takes no argument")) }
    }
}

fn parse_mark(name: &str) -> Result<Command, String> {
    if name.is_empty() {
        Err("mark needs a name".into())
    } else if name.len() > MAX_MARK_BYTES {
        Err(format!("a mark's name has at most {MAX_MARK_BYTES} bytes"))
    } else if parse_duration(name).is_ok() {
        Err(format!("{name:?} reads as a time; begin the name with a letter"))
    } else if name.contains(',') {
        Err("a mark's name cannot have a comma, which separates the two ends of --time".into())
    } else {
        Ok(Command::Mark(name.to_owned()))
    }
}
