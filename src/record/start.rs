//! Sets a recording up. Whatever can fail does so before the command runs or a file is displaced.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::clock::Clock;
use super::inbox::Inbox;
use super::ledger::Ledger;
use super::modules::Keep;
use super::options::{Delay, Options, Subject};
use super::output::{Output, Pending};
use super::pipe::Pipe;
use super::recorder::{Finished, Recorder, Token, watch};
use super::schedule::Schedule;
use super::shared::SharedControl;
use super::subject::Watched;
use super::tree::Tree;
use super::writer::Writer;
use super::{launch, library, registration, remote, template};
use crate::format::{Header, Time};
use crate::target::attach;
use crate::target::status;

/// SIGXFSZ is among them so that a file-size limit gives an error instead.
const SIGNALS: [Signal; 8] = {
    use Signal::*;
    [SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ]
};

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Records until the subject has ended or the recording is finished. `keep` saves a module's file.
pub fn record(options: Options, keep: Keep) -> Result<Finished> {
    let pipe = options.control.as_ref().map(Pipe::open).transpose()?;
    let mask = SigSet::from_iter(SIGNALS);
    mask.thread_block()?;
    let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (attached, command) = match &options.subject {
        Subject::Process(pid) => (Some(*pid), attach::check(*pid).map(|()| status::command_line(*pid))?),
        Subject::Command(words) => {
            (None, words.iter().map(|word| word.to_string_lossy().into_owned()).collect())
        }
    };
    if let Some(recorder) = attached.and_then(remote::recorder_of) {
        anyhow::bail!(
            "that process is being recorded already; end that with `memrec ctl finish -p {recorder}`"
        );
    }
    let pending = Pending::new(&template::expand(&options.output, attached.unwrap_or(0))?)?;
    let library = library::unpack()?;
    let socket = format!("memrec-{:016x}", random());
    let (registrations, remotes) = (registration::listen(&socket)?, remote::listen(attached, random())?);
    let (epoll, inbox) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Inbox::new()?);
    watch(&epoll, &signals, Token::Signals)?;
    watch(&epoll, &registrations, Token::Registrations)?;
    watch(&epoll, &remotes, Token::Remotes)?;
    watch(&epoll, inbox.bell(), Token::Inbox)?;
    if let Some(pipe) = &pipe {
        watch(&epoll, &pipe.commands, Token::Pipe)
            .context("--control needs a pipe or a socket to read commands from")?;
    }

    let (clock, header) = (Clock::start(), header(&command, attached.is_some()));
    let mut ledger = Ledger::new(&header, options.sampling, keep);
    if options.delay.is_none_or(|delay| delay == Delay::For(Duration::ZERO)) {
        ledger.profiles.start(Duration::ZERO).ok();
    }
    ledger.encoder.note(&ledger.profiles.note());
    let control =
        Arc::new(SharedControl::new().context("cannot share memory with the program; raise ulimit -f")?);
    let (page, published) = (control.page(), ledger.profiles.settings(0));
    page.seed.store(options.seed.unwrap_or_else(random), Relaxed);
    page.counter_clock.store(clock.uses_counter.into(), Relaxed);
    page.inherit.store((options.inherit && attached.is_none()).into(), Relaxed);
    page.settings.store(published.pack(), Release);

    let subject = match &options.subject {
        Subject::Process(pid) => Watched::new(*pid, format!("{} (pid {pid})", status::name(*pid)), true),
        Subject::Command(words) => {
            nix::sys::prctl::set_child_subreaper(true)?;
            let pid = launch::spawn(words, &library, &socket)?;
            ledger.execs.expect(pid, launch::locate(&words[0]), true);
            Watched::new(pid, command[0].clone(), false)
        }
    };
    // Each live process takes a descriptor.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
    inbox.answer_doorbell(control.clone());
    let mut recorder = Recorder {
        schedule: Schedule::new(&options),
        tree: Tree::new(options.leak_check),
        writer: Writer::default(),
        path: None,
        scans: Default::default(),
        finishing: false,
        finishers: Vec::new(),
        failure: None,
        options,
        subject,
        header,
        clock,
        ledger,
        control,
        published,
        epoll,
        inbox,
        signals,
        registrations,
        remotes,
        pipe,
    };
    if let Some(pid) = attached {
        attach::enter(pid, &library, &socket, || recorder.admit_applicants())?;
        recorder.tree.drain(&mut recorder.ledger, &recorder.clock);
        let member = recorder
            .tree
            .members
            .values()
            .next()
            .context("the process could not reach the recorder; run memrec in its network namespace")?;
        attach::restart_countdowns(pid, member.image.thread_state);
    }
    let path = template::expand(&recorder.options.output, recorder.subject.pid)?;
    match Output::begin(pending, &path, recorder.options.max_files) {
        Ok(output) => recorder.path = recorder.writer.start(output),
        Err(error) => {
            recorder.failure = Some(error.context(format!("cannot write the recording {}", path.display())))
        }
    }
    Ok(recorder.run())
}

fn header(command: &[String], attached: bool) -> Header {
    let mut room = 16usize << 10;
    let fits = |word: &&String| room.checked_sub(word.len() + 1).inspect(|&left| room = left).is_some();
    Header {
        recording: u128::from(random()) << 64 | u128::from(random()),
        sequence: 0,
        opened: Time(0),
        unix_millis: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        command: command.iter().take_while(fits).cloned().collect(),
        attached,
    }
}
