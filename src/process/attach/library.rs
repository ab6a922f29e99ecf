//! Has a borrowed thread load the agent. The agent comes from its file if the process can see that, and
//! otherwise from a memory file, which needs no folder.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::module_kind::ModuleKind;
use crate::process::libraries::Libraries;
use crate::process::memory::ProcessMemory;
use crate::process::root::{RootFolder, is_same_file, link_to, shares_mounts};
use crate::process::trace::Borrowed;
use crate::process::{Pid, agent_library};
use crate::seccomp::{ANY, Call};

const MFD_EXEC: u64 = agent_library::MFD_EXEC.bits() as u64;
const MFD_CLOEXEC: u64 = libc::MFD_CLOEXEC as u64;
/// The system calls that loading from a memory file makes, beyond those of `dlopen`.
pub const MEMORY_CALLS: &[Call] = &[Call::new("memfd_create", libc::SYS_memfd_create, &[ANY, MFD_CLOEXEC])];

/// The agent's shared library, as a process is to load it.
#[derive(Clone, Copy)]
pub struct AgentLibrary<'a> {
    /// The file to which memrec has unpacked the library, if it could. Without one it is loaded from memory.
    pub file: Option<&'a Path>,
}

impl<'a> AgentLibrary<'a> {
    /// Drops the library's file unless the process sees the same file at the same path.
    pub(super) fn as_seen_by(self, pid: Pid) -> Self {
        let Some(root) = RootFolder::foreign(pid) else { return self };
        // Another mount namespace may show the same file on a mount that forbids running it.
        let is_seen = |path: &&Path| {
            shares_mounts(pid) == Some(true) && root.open(path).is_ok_and(|file| is_same_file(&file, path))
        };
        Self { file: self.file.filter(is_seen) }
    }
}

/// The addresses of the functions in a process's libc that loading needs.
pub struct LoadingFunctions {
    dlopen: u64,
    /// Before glibc 2.34 only libdl has `dlerror`, and the process may not have loaded libdl.
    dlerror: Option<u64>,
    pub errno_location: u64,
    memfd_create: u64,
    close: u64,
}

impl LoadingFunctions {
    pub fn of(pid: Pid, libraries: &Libraries) -> Result<Self> {
        ensure!(
            libraries.iter().any(|library| library.kind() == ModuleKind::Libc),
            "process {pid} is statically linked, or not to glibc, so no library can be loaded into it; link it \
             dynamically, or use `memrec scan -p {pid}`"
        );
        let function = |name| libraries.libc_function(name);
        let found = || {
            Some(Self {
                dlopen: function("dlopen").or_else(|| function("__libc_dlopen_mode"))?,
                dlerror: function("dlerror"),
                errno_location: function("__errno_location")?,
                memfd_create: function("memfd_create")?,
                close: function("close")?,
            })
        };
        found().with_context(|| {
            format!(
                "process {pid} has no dlopen within reach: it is 32-bit, or its libc has been upgraded \
                 since it started; record it from its start instead"
            )
        })
    }

    /// Loads the library into the process, in which `thread` has been prepared for calls.
    pub fn load(
        &self,
        pid: Pid,
        thread: &mut Borrowed,
        memory: &ProcessMemory,
        library: AgentLibrary,
    ) -> Result<()> {
        if let Some(file) = library.file {
            return self.call_dlopen(thread, memory, file.as_os_str().as_bytes());
        }
        let descriptor = self.create_memory_file(thread)?;
        // The loader identifies a library by its path. If the agent had the usual path of this descriptor, a
        // program that later loads a file of its own through the same descriptor would get the agent.
        let path = format!("/proc/self/fd/../fd/../fd/{descriptor}");
        let loaded =
            write_library(pid, descriptor).and_then(|()| self.call_dlopen(thread, memory, path.as_bytes()));
        thread.call(self.close, [descriptor as u64, 0])?;
        loaded
    }

    /// Has the process make an empty memory file, and returns the file's descriptor there.
    fn create_memory_file(&self, thread: &mut Borrowed) -> Result<i32> {
        let name = thread.push(CString::new(agent_library::name())?.as_bytes_with_nul())?;
        let mut descriptor = thread.call(self.memfd_create, [name, MFD_CLOEXEC | MFD_EXEC])? as i32;
        if descriptor < 0 {
            // Kernels before 6.3 refuse `MFD_EXEC`.
            descriptor = thread.call(self.memfd_create, [name, MFD_CLOEXEC])? as i32;
        }
        ensure!(
            descriptor >= 0,
            "it could not make a file in memory for memrec's library; it may have no descriptor left"
        );
        Ok(descriptor)
    }

    fn call_dlopen(&self, thread: &mut Borrowed, memory: &ProcessMemory, path: &[u8]) -> Result<()> {
        let path = thread.push(CString::new(path)?.as_bytes_with_nul())?;
        let handle = thread.call(self.dlopen, [path, libc::RTLD_NOW as u64])?;
        if handle != 0 {
            return Ok(());
        }
        let reason = match self.dlerror {
            Some(dlerror) => memory.text(thread.call(dlerror, [0; 2])?),
            None => "it may have no descriptor or memory left".to_owned(),
        };
        bail!("it could not load memrec's library: {reason}")
    }
}

/// Writes the library into the process's new memory file. The process could have put any other file at that
/// descriptor, so the file is checked through an `O_PATH` handle before it is opened for writing.
fn write_library(pid: Pid, descriptor: i32) -> Result<()> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path);
    let handle = handle.context("its descriptors are out of reach")?;
    let metadata = handle.metadata()?;
    let expected_name = format!("/memfd:{} (deleted)", agent_library::name());
    let has_expected_name = fs::read_link(link_to(&handle))? == Path::new(&expected_name);
    let is_fresh = metadata.is_file() && metadata.nlink() == 0 && metadata.len() == 0;
    ensure!(has_expected_name && is_fresh, "it has replaced the file that was made for memrec's library");
    let file = File::options().write(true).open(link_to(&handle));
    let written = file.and_then(|mut file| file.write_all(agent_library::BYTES));
    written.context("memrec's library could not be copied into it")
}
