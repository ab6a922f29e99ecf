//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, through curl, into the cache. The
//! environment variables mean what they mean to elfutils' own client.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::cache;
use super::paths::hex;
use crate::symbols::bytes;
use crate::symbols::elf::Elf;

/// How long a server may be silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const SILENT_SECONDS: u64 = 5;
/// How long one file may take, unless `DEBUGINFOD_MAXTIME` says otherwise.
const TOTAL_SECONDS: u64 = 120;
/// curl's exit status for an HTTP status of 400 or more, which its message then gives.
const HTTP_ERROR: i32 = 22;
/// curl's exit status for a `file://` URL that leads nowhere.
const NO_SUCH_FILE: i32 = 37;
/// curl's exit status for a file that is over `--max-filesize`.
const TOO_LARGE: i32 = 63;

pub struct Servers {
    /// A server that fails is dropped, so that it costs one wait and not one for each module.
    urls: RefCell<Vec<String>>,
    /// The servers whose files must have a valid signature. memrec cannot check signatures, so it never asks
    /// them.
    unverifiable: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

impl Servers {
    pub fn from_environment() -> Self {
        let words = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let mut urls = Vec::new();
        let mut unverifiable = Vec::new();
        // Fedora's list has words such as `ima:enforcing`, each a policy for the servers that follow it.
        let mut needs_signature = false;
        for word in words.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(policy) => needs_signature = policy == "enforcing",
                None if needs_signature => unverifiable.push(word.to_owned()),
                None => urls.push(word.trim_end_matches('/').to_owned()),
            }
        }
        Self {
            urls: RefCell::new(urls),
            unverifiable: RefCell::new(unverifiable),
            warnings: RefCell::default(),
        }
    }

    /// One sentence for each server that has failed or was not asked, and each file that was too large.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }

    /// Drops all the servers, so that none is asked.
    pub fn forget(&self) {
        self.urls.borrow_mut().clear();
        self.unverifiable.borrow_mut().clear();
    }

    /// Asks each server in turn for a build's debug file, and gives its path in the cache.
    pub fn fetch(&self, build_id: &[u8]) -> Option<PathBuf> {
        let name = format!("{}.debug", hex(build_id));
        let urls = self.urls.borrow().clone();
        for url in urls {
            match cache::add(&name, |file| download(&url, build_id, file)) {
                Ok(()) => return Some(cache::find(&name)?.path),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    let warning = format!(
                        "a debug file at {url} is larger than DEBUGINFOD_MAXSIZE or 1 GiB, so it was left there"
                    );
                    self.warnings.borrow_mut().push(warning);
                }
                Err(error) => {
                    let warning = format!("no debug info from {url}: {error}; check DEBUGINFOD_URLS");
                    self.warnings.borrow_mut().push(warning);
                    self.urls.borrow_mut().retain(|other| *other != url);
                }
            }
        }
        for url in self.unverifiable.take() {
            self.warnings.borrow_mut().push(format!(
                "{url} was not asked for debug info, since memrec cannot check the signatures that ima:enforcing \
                 demands; to do without them, put ima:ignore before it in DEBUGINFOD_URLS"
            ));
        }
        None
    }
}

/// The limit that an environment variable sets. A value of zero or less means that there is no limit.
fn limit(variable: &str, default: u64) -> Option<u64> {
    match std::env::var(variable).ok().and_then(|text| text.trim().parse::<i64>().ok()) {
        Some(given) => u64::try_from(given).ok().filter(|&given| given > 0),
        None => Some(default),
    }
}

fn curl(url: &str, build_id: &[u8]) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail", "--location", "--globoff"]);
    if let Some(seconds) = limit("DEBUGINFOD_TIMEOUT", SILENT_SECONDS).map(|seconds| seconds.to_string()) {
        curl.args(["--connect-timeout", &seconds, "--speed-limit", "1000", "--speed-time", &seconds]);
    }
    if let Some(seconds) = limit("DEBUGINFOD_MAXTIME", TOTAL_SECONDS) {
        curl.args(["--max-time", &seconds.to_string()]);
    }
    let largest = limit("DEBUGINFOD_MAXSIZE", u64::MAX).unwrap_or(u64::MAX).min(cache::LARGEST_FILE);
    curl.args(["--max-filesize", &largest.to_string()]);
    if let Some(file) = std::env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|file| !file.is_empty()) {
        curl.arg("--header").arg(OsString::from_iter(["@".into(), file]));
    }
    curl.args(["--url", &format!("{url}/buildid/{}/debuginfo", hex(build_id))]);
    curl
}

/// Fails with [`io::ErrorKind::NotFound`] if the server works, but does not have the file.
fn download(url: &str, build_id: &[u8], into: &File) -> io::Result<()> {
    let done = curl(url, build_id).stdin(Stdio::null()).stdout(into.try_clone()?).output();
    let done = done.map_err(|error| io::Error::other(format!("cannot run curl: {error}")))?;
    let complaint = String::from_utf8_lossy(&done.stderr).trim().to_owned();
    match done.status.code() {
        Some(0) => check_build_id(into, build_id),
        Some(HTTP_ERROR) if complaint.contains(" 404") => Err(io::ErrorKind::NotFound.into()),
        Some(NO_SUCH_FILE) => Err(io::ErrorKind::NotFound.into()),
        Some(TOO_LARGE) => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Err(io::Error::other(complaint)),
    }
}

fn check_build_id(download: &File, build_id: &[u8]) -> io::Result<()> {
    match Elf::parse(bytes::map(download)?) {
        Ok(file) if file.debug_id().as_deref() == Some(build_id) => Ok(()),
        _ => Err(io::Error::other("it sent a file with another build id")),
    }
}
