//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, through curl, into the cache.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::cache;
use super::paths::hex;
use crate::symbols::bytes;
use crate::symbols::elf::Elf;

/// How long a server may be silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const SILENT_SECONDS: u32 = 5;
/// How long one file may take, unless `DEBUGINFOD_MAXTIME` says otherwise.
const TOTAL_SECONDS: u32 = 120;
/// curl's exit status for a server that answers, but not with the file.
const NOT_THERE: i32 = 22;

pub struct Servers {
    /// A server that fails is dropped, so that it costs one wait and not one for each module.
    urls: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

impl Servers {
    pub fn from_environment() -> Self {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let urls = urls.split_whitespace().filter(|url| url.contains("://"));
        let urls = urls.map(|url| url.trim_end_matches('/').to_owned()).collect();
        Self { urls: RefCell::new(urls), warnings: RefCell::default() }
    }

    /// One sentence for each server that has failed.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }

    /// Asks each server in turn for a build's debug file, and gives its path in the cache.
    pub fn fetch(&self, build_id: &[u8]) -> Option<PathBuf> {
        let name = format!("{}.debug", hex(build_id));
        let mut found = None;
        self.urls.borrow_mut().retain(|url| {
            if found.is_some() {
                return true;
            }
            match download(url, build_id, &name) {
                Ok(()) => found = cache::find(&name).map(|cached| cached.path),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    let warning = format!("no debug info from {url}: {error}; check DEBUGINFOD_URLS");
                    self.warnings.borrow_mut().push(warning);
                    return false;
                }
            }
            true
        });
        found
    }
}

fn download(url: &str, build_id: &[u8], name: &str) -> io::Result<()> {
    let seconds = |variable, default: u32| {
        let given = std::env::var(variable).ok().and_then(|text| text.parse().ok());
        given.filter(|&seconds| seconds > 0).unwrap_or(default).to_string()
    };
    let silence = seconds("DEBUGINFOD_TIMEOUT", SILENT_SECONDS);
    let fill = |file: &std::fs::File| {
        let done = Command::new("curl")
            .args(["--silent", "--show-error", "--fail", "--location", "--globoff"])
            .args(["--connect-timeout", &silence, "--speed-limit", "1000", "--speed-time", &silence])
            .args(["--max-time", &seconds("DEBUGINFOD_MAXTIME", TOTAL_SECONDS)])
            .args(["--max-filesize", &cache::LARGEST_FILE.to_string()])
            .args(["--url", &format!("{url}/buildid/{}/debuginfo", hex(build_id))])
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .output()
            .map_err(|error| io::Error::other(format!("cannot run curl: {error}")))?;
        match done.status.code() {
            Some(0) if Elf::parse(bytes::map(file)?).is_ok_and(|sent| sent.build_id() == Some(build_id)) => {
                Ok(())
            }
            Some(0) => Err(io::Error::other("it sent a file with another build id")),
            Some(NOT_THERE) => Err(io::ErrorKind::NotFound.into()),
            _ => Err(io::Error::other(String::from_utf8_lossy(&done.stderr).trim().to_owned())),
        }
    };
    cache::add(name, fill)
}
