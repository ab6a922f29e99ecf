//! Serves a recording that goes on to pprof's scrapers.

mod feed;
mod http;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use self::feed::Feed;
use crate::query::Question;

/// The file is read this often even if nobody asks, so that no rotated file is deleted unread.
const READING_PERIOD: Duration = Duration::from_millis(250);

/// After each reading it rests so many times as long, so that it takes at most a tenth of a core from the program.
const REST_FACTOR: u32 = 9;

/// Runs until it is killed. The question has one input.
pub fn run(question: &Question, address: SocketAddr) -> Result<()> {
    let plan = question.plan();
    let mut feed = Feed::open(question, &plan)?;
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow::anyhow!("cannot listen at {address}: {error}; pick another with --listen")
    })?;
    writeln!(io::stdout(), "http://{}/debug/pprof/heap", listener.local_addr()?)?;
    let (requests, asked) = mpsc::channel();
    let server = thread::Builder::new()
        .spawn(move || http::serve(listener, requests))
        .context("cannot start a thread")?;
    let mut next_reading = Instant::now();
    loop {
        match asked.recv_timeout(next_reading.saturating_duration_since(Instant::now())) {
            Ok((shown, reply)) => {
                // Sending fails if the client has left, which is no error of ours.
                reply.send(feed.profile(shown)).ok();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => match server.join() {
                Ok(Err(error)) => bail!("cannot serve at {address}: {error}"),
                _ => bail!("the server has met a fault of its own; start it again"),
            },
        }
        if Instant::now() >= next_reading {
            let began = Instant::now();
            feed.read_on();

            next_reading = Instant::now() + READING_PERIOD.max(REST_FACTOR * began.elapsed());
        }
    }
}
