//! Follows the process into the programs that it runs. These hooks may run in a vfork child.
//!
//! Every function here has the contract of its namesake, which its caller upholds.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::sync::atomic::Ordering::Relaxed;

use super::table::Symbol;
use super::{Arguments, Decision};
use crate::loader::Module;
use crate::loader::next;
use crate::os::environment::{Environment, EnvironmentBuffer};
use crate::os::text::Text;
use crate::os::{filters, sys};
use crate::transport::connect;
use crate::transport::session::Session;
use crate::wire::message::Message;
use crate::wire::{SOCKET_VARIABLE, rejects_agent};

type Path = *const c_char;
type Argv = *const *const c_char;

#[derive(Clone, Copy)]
enum Target {
    Path(Path),
    /// Looked up in `PATH` unless it has a slash.
    Command(Path),
    Descriptor(c_int),
}

impl Target {
    /// `None` if there is clearly nothing to run.
    unsafe fn locate(self, buffer: &mut [u8]) -> Option<&CStr> {
        // SAFETY: the caller gave a string, unless it is about to get EFAULT.
        let string = |path: Path| (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes());
        let mut runnable = |parts: &[&[u8]], number: Option<c_int>| {
            let mut text = Text::new(buffer);
            parts.iter().for_each(|part| _ = text.push(part));
            number.inspect(|&number| _ = text.push_decimal(number as u32));
            text.terminated().is_some_and(|path| sys::may_access(path, libc::X_OK))
        };
        let found = match self {
            Self::Command(name) if !string(name)?.contains(&b'/') => {
                let (name, folders) =
                    (string(name)?, Environment::inherited().get(b"PATH").unwrap_or(b"/bin:/usr/bin"));
                let mut folders = folders.split(|&byte| byte == b':');
                folders.any(|folder| {
                    runnable(&[if folder.is_empty() { b"." } else { folder }, b"/", name], None)
                })
            }
            Self::Path(path) | Self::Command(path) => runnable(&[string(path)?], None),
            Self::Descriptor(file) => runnable(&[b"/proc/self/fd/"], Some(file)),
        };
        CStr::from_bytes_until_nul(buffer).ok().filter(|_| found)
    }
}

/// What becomes of the recording in a new program.
struct Plan<'a> {
    environment: Environment,
    /// Whom to tell that the program should register, and its path.
    announcement: Option<(&'static Session, &'a [u8])>,
}

fn library() -> Option<&'static CStr> {
    Module::containing(library as *const () as usize).map(|module| module.name())
}

fn plan<'a>(
    program: Option<&'a CStr>,
    environment: Environment,
    is_child: bool,
    room: &mut EnvironmentBuffer,
) -> Option<Plan<'a>> {
    let (library, mut socket) = (library()?, [0; _]);
    let socket = connect::socket_name(&mut socket);
    let named = environment.get(SOCKET_VARIABLE.as_bytes());
    // Another socket is that of a recorder within this recording.
    if named.is_some_and(|named| named != socket) {
        return None;
    }
    let follow =
        connect::following_recorder().is_some_and(|control| !is_child || control.inherit.load(Relaxed) != 0);
    // The loader complains on the program's stderr of a library that it cannot use.
    // One that was loaded from memory had a path only for that moment.
    let usable = filters::allow_new_agent()
        && !library.to_bytes().starts_with(b"/proc/self/")
        && sys::may_access(library, libc::R_OK)
        && !program.is_some_and(|path| rejects_agent(sys::read_head(path, room.as_bytes())));
    let (wanted, path) = (follow && usable, library.to_bytes());
    let ready = if wanted {
        environment.preloads_first(path) && named.is_some()
    } else {
        !environment.preloads(path)
    };
    let rewrite = || environment.rewritten(path, wanted.then_some(socket), room);
    Some(Plan {
        environment: (!ready).then(rewrite).flatten().unwrap_or(environment),
        announcement: Session::current().filter(|_| follow).zip(program.map(CStr::to_bytes)),
    })
}

unsafe fn exec(target: Target, environment: Environment, run: impl FnOnce(Environment) -> c_int) -> c_int {
    // In a tuple, these could take their room on the stack twice.
    let mut path = [0; 1024];
    let mut room = EnvironmentBuffer::new();
    let pid = sys::pid();
    let is_child = Session::current().is_none_or(|session| session.pid != pid);
    // SAFETY: the target is the caller's.
    let Some(plan) = plan(unsafe { target.locate(&mut path) }, environment, is_child, &mut room) else {
        return run(environment);
    };
    plan.announcement.inspect(|(session, path)| session.publish_text(Message::Exec { pid }, path));
    let result = run(plan.environment);
    plan.announcement.inspect(|(session, _)| session.publish(Message::ExecFailed { pid }));
    result
}

pub unsafe extern "C" fn execve(path: Path, arguments: Argv, environment: Environment) -> c_int {
    type Execve = unsafe extern "C" fn(Path, Argv, Environment) -> c_int;
    // SAFETY: it is execve, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Path(path), environment, |it| {
            next::function::<Execve>(Symbol::Execve)(path, arguments, it)
        })
    }
}

pub unsafe extern "C" fn execvpe(name: Path, arguments: Argv, environment: Environment) -> c_int {
    type Execvpe = unsafe extern "C" fn(Path, Argv, Environment) -> c_int;
    // SAFETY: it is execvpe, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Command(name), environment, |it| {
            next::function::<Execvpe>(Symbol::Execvpe)(name, arguments, it)
        })
    }
}

pub unsafe extern "C" fn fexecve(file: c_int, arguments: Argv, environment: Environment) -> c_int {
    type Fexecve = unsafe extern "C" fn(c_int, Argv, Environment) -> c_int;
    // SAFETY: it is fexecve, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Descriptor(file), environment, |it| {
            next::function::<Fexecve>(Symbol::Fexecve)(file, arguments, it)
        })
    }
}

pub unsafe extern "C" fn execveat(
    folder: c_int,
    path: Path,
    arguments: Argv,
    environment: Environment,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments and a valid environment. Before glibc 2.34 nothing wraps this call.
    unsafe {
        let target =
            if path.is_null() || *path == 0 { Target::Descriptor(folder) } else { Target::Path(path) };
        exec(target, environment, |it| {
            let syscall = next::function::<unsafe extern "C" fn(c_long, ...) -> c_long>(Symbol::Syscall);
            syscall(libc::SYS_execveat, folder, path, arguments, it, flags) as c_int
        })
    }
}

pub unsafe extern "C" fn execv(path: Path, arguments: Argv) -> c_int {
    // SAFETY: the same contract.
    unsafe { execve(path, arguments, Environment::inherited()) }
}

pub unsafe extern "C" fn execvp(name: Path, arguments: Argv) -> c_int {
    // SAFETY: the same contract.
    unsafe { execvpe(name, arguments, Environment::inherited()) }
}

pub unsafe extern "C" fn execv_then_environment(path: Path, arguments: Argv) -> c_int {
    // SAFETY: execle's environment follows the null that ends its arguments.
    unsafe {
        let count = (0..).take_while(|&at| !(*arguments.add(at)).is_null()).count();
        execve(path, arguments, *arguments.add(count + 1).cast())
    }
}

/// How a function that spawns a program names the child.
#[derive(Clone, Copy)]
enum Child {
    Pid,
    Descriptor,
}

impl Child {
    fn pid(self, name: c_int) -> Option<u32> {
        let (mut path, mut facts) = ([0; 32], [0; 128]);
        let mut path = Text::new(&mut path);
        let path = match self {
            Self::Pid => return Some(name as u32),
            Self::Descriptor => path.push(b"/proc/self/fdinfo/").push_decimal(name as u32).terminated()?,
        };
        let mut lines = sys::read_head(path, &mut facts).split(|&byte| byte == b'\n');
        str::from_utf8(lines.find_map(|line| line.strip_prefix(b"Pid:\t"))?).ok()?.parse().ok()
    }
}

macro_rules! spawn_form {
    ($($name:ident => $symbol:ident, $target:ident, $child:ident;)*) => {$(
        pub unsafe extern "C" fn $name(
            child: Option<&mut c_int>,
            path: Path,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Argv,
            environment: Environment,
        ) -> c_int {
            // SAFETY: it is the same function, with the caller's arguments and a valid environment.
            unsafe {
                spawn(child, Child::$child, Target::$target(path), environment, |child, it| {
                    next::function::<Spawn>(Symbol::$symbol)(child, path, actions, attributes, arguments, it)
                })
            }
        }
    )*};
}

type Spawn =
    unsafe extern "C" fn(Option<&mut c_int>, Path, *const c_void, *const c_void, Argv, Environment) -> c_int;

spawn_form! {
    posix_spawn => PosixSpawn, Path, Pid;
    posix_spawnp => PosixSpawnp, Command, Pid;
    pidfd_spawn => PidfdSpawn, Path, Descriptor;
    pidfd_spawnp => PidfdSpawnp, Command, Descriptor;
}

unsafe fn spawn(
    child: Option<&mut c_int>,
    kind: Child,
    target: Target,
    environment: Environment,
    run: impl FnOnce(Option<&mut c_int>, Environment) -> c_int,
) -> c_int {
    let mut path = [0; 1024];
    let mut room = EnvironmentBuffer::new();
    let mut unwanted = 0;
    // SAFETY: the target is the caller's.
    let Some(plan) = plan(unsafe { target.locate(&mut path) }, environment, true, &mut room) else {
        return run(child, environment);
    };
    // A descriptor that the caller did not ask for would be left open.
    let mut child = child.or(matches!(kind, Child::Pid).then_some(&mut unwanted));
    let error = run(child.as_deref_mut(), plan.environment);
    if let Some((session, path)) = plan.announcement.filter(|_| error == 0)
        && let Some(pid) = child.and_then(|name| kind.pid(*name))
    {
        session.publish_text(Message::Exec { pid }, path);
    }
    error
}

/// `system` and `popen` start their shell within libc, with `environ` as it is, and do not tell its pid. It
/// ends in a jump, because a thread can be cancelled inside them.
pub extern "C" fn before_shell(_: &Arguments, symbol: Symbol) -> Decision {
    let (environment, mut socket) = (Environment::inherited(), [0; _]);
    let named = environment.get(SOCKET_VARIABLE.as_bytes());
    let is_for_inner_recorder = named.is_some_and(|named| named != connect::socket_name(&mut socket));
    if let Some(session) = Session::current().filter(|session| session.control.inherit.load(Relaxed) != 0)
        && !is_for_inner_recorder
    {
        let can_register =
            named.is_some() && library().is_some_and(|library| environment.preloads(library.to_bytes()));
        session.publish_text(Message::Shell { can_register }, symbol.name().to_bytes());
    }
    if !filters::allow_new_agent() {
        environment.withdraw_socket();
    }
    Decision::jump(next::address(symbol))
}
