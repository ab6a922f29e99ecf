//! Follows the process into the programs that it runs. These hooks may run in a vfork child.
//!
//! Every function here has the contract of its namesake, which its caller upholds.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use crate::loader::Module;
use crate::loader::next::{self, Symbol};
use crate::os::environment::{Environment, Room};
use crate::os::sys;
use crate::os::text::Text;
use crate::transport::connect;
use crate::transport::session::Session;
use crate::wire::message::Message;
use crate::wire::{SOCKET_VARIABLE, rejects_agent};

type Path = *const c_char;
type Arguments = *const *const c_char;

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
    room: &mut Room,
) -> Option<Plan<'a>> {
    let (library, mut socket) = (library()?, [0; _]);
    let socket = connect::socket_name(&mut socket);
    let named = environment.get(SOCKET_VARIABLE.as_bytes());
    // Another socket is that of a recorder within this recording.
    if named.is_some_and(|named| named != socket) {
        return None;
    }
    let follow =
        connect::launching_recorder().is_some_and(|control| !is_child || control.inherit.load(Relaxed) != 0);
    // The loader complains on the program's stderr of a library that it cannot use.
    let usable = sys::may_access(library, libc::R_OK)
        && !program.is_some_and(|path| rejects_agent(sys::read_head(path, &mut [0; 1024])));
    let (wanted, preloaded) = (follow && usable, environment.preloads(library.to_bytes()));
    let ready = if wanted { preloaded && named.is_some() } else { !preloaded };
    let rewrite = || environment.rewritten(library.to_bytes(), wanted.then_some(socket), room);
    Some(Plan {
        environment: (!ready).then(rewrite).flatten().unwrap_or(environment),
        announcement: Session::current().filter(|_| follow).zip(program.map(CStr::to_bytes)),
    })
}

unsafe fn exec(target: Target, environment: Environment, run: impl FnOnce(Environment) -> c_int) -> c_int {
    let (mut path, mut room, pid) = ([0; 1024], [0; _], sys::pid());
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

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execve(path: Path, arguments: Arguments, environment: Environment) -> c_int {
    type Execve = unsafe extern "C" fn(Path, Arguments, Environment) -> c_int;
    // SAFETY: it is execve, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Path(path), environment, |it| {
            next::function::<Execve>(Symbol::Execve)(path, arguments, it)
        })
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execvpe(name: Path, arguments: Arguments, environment: Environment) -> c_int {
    type Execvpe = unsafe extern "C" fn(Path, Arguments, Environment) -> c_int;
    // SAFETY: it is execvpe, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Command(name), environment, |it| {
            next::function::<Execvpe>(Symbol::Execvpe)(name, arguments, it)
        })
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn fexecve(file: c_int, arguments: Arguments, environment: Environment) -> c_int {
    type Fexecve = unsafe extern "C" fn(c_int, Arguments, Environment) -> c_int;
    // SAFETY: it is fexecve, with the caller's arguments and a valid environment.
    unsafe {
        exec(Target::Descriptor(file), environment, |it| {
            next::function::<Fexecve>(Symbol::Fexecve)(file, arguments, it)
        })
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execveat(
    folder: c_int,
    path: Path,
    arguments: Arguments,
    environment: Environment,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments and a valid environment. Not every libc wraps this call.
    unsafe {
        let target =
            if path.is_null() || *path == 0 { Target::Descriptor(folder) } else { Target::Path(path) };
        exec(target, environment, |it| {
            libc::syscall(libc::SYS_execveat, folder, path, arguments, it, flags) as c_int
        })
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execv(path: Path, arguments: Arguments) -> c_int {
    // SAFETY: the same contract.
    unsafe { execve(path, arguments, Environment::inherited()) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execvp(name: Path, arguments: Arguments) -> c_int {
    // SAFETY: the same contract.
    unsafe { execvpe(name, arguments, Environment::inherited()) }
}

unsafe extern "C" fn execv_then_environment(path: Path, arguments: Arguments) -> c_int {
    // SAFETY: execle's environment follows the null that ends its arguments.
    unsafe {
        let count = (0..).take_while(|&at| !(*arguments.add(at)).is_null()).count();
        execve(path, arguments, *arguments.add(count + 1).cast())
    }
}

/// Exports a variadic form. The arguments in registers are pushed where the return address was, so
/// that they make one array with those on the stack.
macro_rules! list_form {
    ($($name:ident => $array_form:ident),*) => {$(
        #[unsafe(naked)]
        #[cfg_attr(not(test), unsafe(no_mangle))]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                "pop rax; push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp; push rax",
                "call {}",
                "pop rcx; add rsp, 40; push rcx; ret",
                sym $array_form,
            )
        }
    )*};
}
list_form!(execl => execv, execlp => execvp, execle => execv_then_environment);

type Spawn =
    unsafe extern "C" fn(&mut c_int, Path, *const c_void, *const c_void, Arguments, Environment) -> c_int;

macro_rules! spawn_form {
    ($($name:ident => $symbol:ident $target:ident),*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        pub unsafe extern "C" fn $name(
            child: Option<&mut c_int>,
            path: Path,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Arguments,
            environment: Environment,
        ) -> c_int {
            // SAFETY: it is the same function, with the caller's arguments and a valid environment.
            unsafe {
                spawn(child, Target::$target(path), environment, |pid, it| {
                    next::function::<Spawn>(Symbol::$symbol)(pid, path, actions, attributes, arguments, it)
                })
            }
        }
    )*};
}
spawn_form!(posix_spawn => PosixSpawn Path, posix_spawnp => PosixSpawnp Command);

unsafe fn spawn(
    child: Option<&mut c_int>,
    target: Target,
    environment: Environment,
    run: impl FnOnce(&mut c_int, Environment) -> c_int,
) -> c_int {
    let (mut path, mut room, mut unwanted) = ([0; 1024], [0; _], 0);
    let pid = child.unwrap_or(&mut unwanted);
    // SAFETY: the target is the caller's.
    let Some(plan) = plan(unsafe { target.locate(&mut path) }, environment, true, &mut room) else {
        return run(pid, environment);
    };
    let error = run(pid, plan.environment);
    if let Some((session, path)) = plan.announcement.filter(|_| error == 0) {
        session.publish_text(Message::Exec { pid: *pid as u32 }, path);
    }
    error
}

/// `system` and `popen` start their shell within libc, with `environ` as it is. If the program has
/// cleared that, the shell goes unrecorded, which must be said. Returns the real function.
extern "C" fn before_shell(symbol: Symbol) -> usize {
    let environment = Environment::inherited();
    let named = environment.get(SOCKET_VARIABLE.as_bytes()).is_some();
    if let Some(session) = Session::current().filter(|session| session.control.inherit.load(Relaxed) != 0)
        && !(named && library().is_some_and(|library| environment.preloads(library.to_bytes())))
    {
        session.publish_text(Message::Exec { pid: 0 }, symbol.name().to_bytes());
    }
    next::address(symbol)
}

/// These end in a jump, because a thread can be cancelled inside them.
macro_rules! shell_form {
    ($($name:ident => $symbol:ident),*) => {$(
        #[unsafe(naked)]
        #[cfg_attr(not(test), unsafe(no_mangle))]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                "push rdi; push rsi; push rax; mov edi, {}; call {}; pop rcx; pop rsi; pop rdi; jmp rax",
                const Symbol::$symbol as usize,
                sym before_shell,
            )
        }
    )*};
}
shell_form!(system => System, popen => Popen);
