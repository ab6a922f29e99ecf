//! Follows the process into the programs that it runs. These hooks may run in a vfork child.
//!
//! Every hook here has the contract of the C function of the same name, which its caller upholds.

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

/// The longest path of a program that is announced. It is kept on the stack, of which the program may have
/// little.
const MAX_PATH_BYTES: usize = 1024;

/// How a call names the program to run.
#[derive(Clone, Copy)]
enum Target {
    Path(Path),
    /// A name that is looked up in `PATH` unless it has a slash.
    Command(Path),
    Descriptor(c_int),
}

impl Target {
    /// Writes the program's path to `buffer`. Returns `None` if there is clearly nothing to run.
    ///
    /// # Safety
    /// A path or a command must be null or a terminated string.
    unsafe fn locate(self, buffer: &mut [u8]) -> Option<&CStr> {
        let string = |path: Path| {
            if path.is_null() {
                return None;
            }
            // SAFETY: the caller promises that a pointer that is not null leads to a terminated string.
            Some(unsafe { CStr::from_ptr(path) }.to_bytes())
        };
        // Joins the parts and any number in the buffer, and tells whether that file can be run.
        let mut try_path = |parts: &[&[u8]], number: Option<c_int>| {
            let mut text = Text::new(buffer);
            for part in parts {
                text.push(part);
            }
            if let Some(number) = number {
                text.push_decimal(number as u32);
            }
            text.terminated().is_some_and(|path| sys::may_access(path, libc::X_OK))
        };
        let is_found = match self {
            Self::Command(name) if !string(name)?.contains(&b'/') => {
                let name = string(name)?;
                let folders = Environment::inherited().get(b"PATH").unwrap_or(b"/bin:/usr/bin");
                folders.split(|&byte| byte == b':').any(|folder| {
                    let folder = if folder.is_empty() { b"." } else { folder };
                    try_path(&[folder, b"/", name], None)
                })
            }
            Self::Path(path) | Self::Command(path) => try_path(&[string(path)?], None),
            Self::Descriptor(file) => try_path(&[b"/proc/self/fd/"], Some(file)),
        };
        if is_found { CStr::from_bytes_until_nul(buffer).ok() } else { None }
    }
}

/// What becomes of the recording in a new program.
struct ExecPlan<'a> {
    environment: Environment,
    /// If the program should register, the session to tell of that, and the program's path.
    announcement: Option<(&'static Session, &'a [u8])>,
}

fn agent_path() -> Option<&'static CStr> {
    Module::containing(agent_path as *const () as usize).map(|module| module.name())
}

/// Decides whether a new program is recorded, and makes its environment. Returns `None` if the call is to be
/// left exactly as it is.
fn plan<'a>(
    program: Option<&'a CStr>,
    environment: Environment,
    is_child: bool,
    buffer: &mut EnvironmentBuffer,
) -> Option<ExecPlan<'a>> {
    let agent = agent_path()?;
    let mut socket = [0; _];
    let socket = connect::socket_name(&mut socket);
    let named_socket = environment.get(SOCKET_VARIABLE.as_bytes());
    // Any other socket belongs to a recorder that is itself being recorded, and the program is that one's.
    if named_socket.is_some_and(|named| named != socket) {
        return None;
    }
    let is_followed =
        connect::following_recorder().is_some_and(|control| !is_child || control.inherit.load(Relaxed) != 0);
    // The loader complains on the program's stderr of a library that it cannot use. An agent that was loaded
    // from memory had a path under `/proc/self` only for that moment.
    let can_load_agent = filters::allow_new_agent()
        && !agent.to_bytes().starts_with(b"/proc/self/")
        && sys::may_access(agent, libc::R_OK)
        && !program.is_some_and(|path| rejects_agent(sys::read_head(path, buffer.as_bytes())));
    let wants_agent = is_followed && can_load_agent;
    let agent = agent.to_bytes();
    let is_ready = if wants_agent {
        environment.preloads_first(agent) && named_socket.is_some()
    } else {
        !environment.preloads(agent)
    };
    let environment = if is_ready {
        environment
    } else {
        environment.rewritten(agent, wants_agent.then_some(socket), buffer).unwrap_or(environment)
    };
    let announcement = if is_followed { Session::current().zip(program.map(CStr::to_bytes)) } else { None };
    Some(ExecPlan { environment, announcement })
}

/// Publishing is kept out of the hooks' own frames, which are the largest that the agent has.
#[inline(never)]
fn announce_program(session: &Session, pid: u32, path: &[u8]) {
    session.publish_text(Message::Exec { pid }, path);
}

#[inline(never)]
fn announce_failure(session: &Session, pid: u32) {
    session.publish(Message::ExecFailed { pid });
}

/// Has `run` replace this process with `target`, in an environment that lets the recording follow.
///
/// # Safety
/// The target's path must be null or a terminated string.
unsafe fn exec(target: Target, environment: Environment, run: impl FnOnce(Environment) -> c_int) -> c_int {
    let mut path = [0; MAX_PATH_BYTES];
    let mut buffer = EnvironmentBuffer::new();
    let pid = sys::pid();
    let is_child = Session::current().is_none_or(|session| session.pid != pid);
    // SAFETY: the caller promises that the target's path is null or a terminated string.
    let program = unsafe { target.locate(&mut path) };
    let Some(plan) = plan(program, environment, is_child, &mut buffer) else {
        return run(environment);
    };
    if let Some((session, path)) = plan.announcement {
        announce_program(session, pid, path);
    }
    let result = run(plan.environment);
    if let Some((session, _)) = plan.announcement {
        announce_failure(session, pid);
    }
    result
}

pub unsafe extern "C" fn execve(path: Path, arguments: Argv, environment: Environment) -> c_int {
    type Execve = unsafe extern "C" fn(Path, Argv, Environment) -> c_int;
    // SAFETY: `Execve` is the type of `execve`, which gets the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Path(path), environment, |environment| {
            next::function::<Execve>(Symbol::Execve)(path, arguments, environment)
        })
    }
}

pub unsafe extern "C" fn execvpe(name: Path, arguments: Argv, environment: Environment) -> c_int {
    type Execvpe = unsafe extern "C" fn(Path, Argv, Environment) -> c_int;
    // SAFETY: `Execvpe` is the type of `execvpe`, which gets the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Command(name), environment, |environment| {
            next::function::<Execvpe>(Symbol::Execvpe)(name, arguments, environment)
        })
    }
}

pub unsafe extern "C" fn fexecve(file: c_int, arguments: Argv, environment: Environment) -> c_int {
    type Fexecve = unsafe extern "C" fn(c_int, Argv, Environment) -> c_int;
    // SAFETY: `Fexecve` is the type of `fexecve`, which gets the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Descriptor(file), environment, |environment| {
            next::function::<Fexecve>(Symbol::Fexecve)(file, arguments, environment)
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
    // Before glibc 2.34 there is no wrapper for this call, so it is made through `syscall`.
    // SAFETY: the path is null or a string, and the call gets the caller's arguments and a valid environment.
    unsafe {
        let target =
            if path.is_null() || *path == 0 { Target::Descriptor(folder) } else { Target::Path(path) };
        exec(target, environment, |environment| {
            let syscall = next::function::<unsafe extern "C" fn(c_long, ...) -> c_long>(Symbol::Syscall);
            syscall(libc::SYS_execveat, folder, path, arguments, environment, flags) as c_int
        })
    }
}

pub unsafe extern "C" fn execv(path: Path, arguments: Argv) -> c_int {
    // SAFETY: `execv` asks of its arguments what `execve` does, and the environment is libc's own.
    unsafe { execve(path, arguments, Environment::inherited()) }
}

pub unsafe extern "C" fn execvp(name: Path, arguments: Argv) -> c_int {
    // SAFETY: `execvp` asks of its arguments what `execvpe` does, and the environment is libc's own.
    unsafe { execvpe(name, arguments, Environment::inherited()) }
}

/// The body of `execle`, whose entry has gathered the arguments in an array.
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
        if matches!(self, Self::Pid) {
            return Some(name as u32);
        }
        let mut path = [0; 32];
        let mut path = Text::new(&mut path);
        let path = path.push(b"/proc/self/fdinfo/").push_decimal(name as u32).terminated()?;
        let mut fdinfo = [0; 128];
        let mut lines = sys::read_head(path, &mut fdinfo).split(|&byte| byte == b'\n');
        let pid = lines.find_map(|line| line.strip_prefix(b"Pid:\t"))?;
        str::from_utf8(pid).ok()?.parse().ok()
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
            // SAFETY: all these functions have the type `Spawn`, and get the caller's arguments and a valid
            // environment.
            unsafe {
                spawn(child, Child::$child, Target::$target(path), environment, |child, environment| {
                    let next = next::function::<Spawn>(Symbol::$symbol);
                    next(child, path, actions, attributes, arguments, environment)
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

/// Has `run` start `target` as a child, in an environment that lets the recording follow.
///
/// # Safety
/// The target's path must be null or a terminated string.
unsafe fn spawn(
    child: Option<&mut c_int>,
    kind: Child,
    target: Target,
    environment: Environment,
    run: impl FnOnce(Option<&mut c_int>, Environment) -> c_int,
) -> c_int {
    let mut path = [0; MAX_PATH_BYTES];
    let mut buffer = EnvironmentBuffer::new();
    let mut own_pid_slot = 0;
    // SAFETY: the caller promises that the target's path is null or a terminated string.
    let program = unsafe { target.locate(&mut path) };
    let Some(plan) = plan(program, environment, true, &mut buffer) else {
        return run(child, environment);
    };
    // The agent asks for the pid even if the caller does not. It cannot ask for a descriptor, which would
    // stay open.
    let mut child = match (child, kind) {
        (None, Child::Pid) => Some(&mut own_pid_slot),
        (child, _) => child,
    };
    let error = run(child.as_deref_mut(), plan.environment);
    if error == 0
        && let Some((session, path)) = plan.announcement
        && let Some(pid) = child.and_then(|name| kind.pid(*name))
    {
        announce_program(session, pid, path);
    }
    error
}

/// The hook of `system` and `popen`. They start their shell within libc, with `environ` as it is, and do not
/// tell its pid. The hook ends in a jump, because a thread can be cancelled inside them.
pub extern "C" fn before_shell(_: &Arguments, symbol: Symbol) -> Decision {
    let environment = Environment::inherited();
    let mut socket = [0; _];
    let named = environment.get(SOCKET_VARIABLE.as_bytes());
    let is_for_inner_recorder = named.is_some_and(|named| named != connect::socket_name(&mut socket));
    if let Some(session) = Session::current()
        && session.control.inherit.load(Relaxed) != 0
        && !is_for_inner_recorder
    {
        let can_register =
            named.is_some() && agent_path().is_some_and(|agent| environment.preloads(agent.to_bytes()));
        session.publish_text(Message::Shell { can_register }, symbol.name().to_bytes());
    }
    if !filters::allow_new_agent() {
        environment.withdraw_socket();
    }
    Decision::jump(next::address(symbol))
}
