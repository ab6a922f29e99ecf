//! A process's link to the recorder: made on first use, made again after fork, and dropped on any fault.

#![allow(unsafe_code)]

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::connect;
use super::order::Order;
use crate::arch::tls;
use crate::loader;
use crate::loader::next;
use crate::os::pages::{Pages, Zeroed};
use crate::os::{mappings, sys};
use crate::per_process::{self, PROCESS};
use crate::stacks::generations::Generations;
use crate::wire::control::{ControlPage, Settings};
use crate::wire::header::{Fault, QueueHeader};
use crate::wire::mailbox::CallerState;
use crate::wire::message::Message;
use crate::wire::queue::Queue;

/// How long a request waits for a sign of life from the recorder. This is compared with the sum of the waits
/// and not with a clock, so that a recording survives Ctrl-Z.
const PATIENCE_MILLIS: u32 = 1000;
/// How long each of those waits lasts.
const WAIT_MILLIS: u32 = 10;

const UNREGISTERED: u32 = 0;
const REGISTERING: u32 = 1;
/// The process has tried to register, whether or not that worked.
const SETTLED: u32 = 2;

/// With this many regions, even a large machine's threads seldom meet in one.
type ProcessOrder = Order<1024>;

// SAFETY: the type is made of atomic integers and padding, for which zero is valid.
unsafe impl Zeroed for ProcessOrder {}

/// Where a process finds its session. All zeros, as in a forked child, means that it has not tried to register.
pub struct Registration {
    /// The session that is on, or null.
    session: AtomicPtr<Session>,
    /// The session that was opened last, even if it has been turned off.
    latest: AtomicPtr<Session>,
    state: AtomicU32,
}

impl Registration {
    pub const fn new() -> Self {
        Self {
            session: AtomicPtr::new(ptr::null_mut()),
            latest: AtomicPtr::new(ptr::null_mut()),
            state: AtomicU32::new(UNREGISTERED),
        }
    }
}

/// Counts the sessions of this process and of those that it was forked from.
static SESSIONS: AtomicU32 = AtomicU32::new(0);

/// A recorder that attaches sets this if it has seen every thread outside the agent. Then no thread is using
/// any session older than the latest, and none can find one later.
#[cfg_attr(not(test), unsafe(export_name = "memrec_earlier_sessions_are_unused"))]
static EARLIER_SESSIONS_ARE_UNUSED: AtomicBool = AtomicBool::new(false);

/// One process's link to one recorder.
///
/// A thread may go on using a session that has been turned off, so its memory stays mapped until that is
/// ruled out.
pub struct Session {
    /// Tells this session from the process's earlier ones, and from those of its ancestors.
    pub id: u32,
    pub pid: u32,
    /// The number of this process image among those of the recording.
    pub ordinal: u32,
    pub forked: bool,
    pub control: &'static ControlPage,
    pub header: &'static QueueHeader,
    pub(super) queue: Queue<'static>,
    pub(super) order: &'static ProcessOrder,
    pub tables: &'static Generations,
    queue_bytes: usize,
    /// The session before this one in the same process, until that is unmapped.
    previous: AtomicPtr<Session>,
}

impl Session {
    /// The session, if there is one and it is on.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a session that `open` wrote, which is not unmapped while a hook
        // runs.
        unsafe { PROCESS.0.registration.session.load(SeqCst).as_ref() }
    }

    /// Like [`Self::current`], but a process that has not tried yet registers first. The thread must be
    /// inside a hook, and not in a nested one.
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        Self::current().or_else(Self::register)
    }

    #[cold]
    fn register() -> Option<&'static Self> {
        let state = &PROCESS.0.registration.state;
        if state.load(Acquire) == UNREGISTERED {
            if !connect::is_expected() {
                next::resolve();
                state.store(SETTLED, Release);
                return Self::current();
            }
            // This comes first, or a child that is forked meanwhile would wait for the registration for ever.
            let is_wiped = per_process::wipe_in_children();
            if state.compare_exchange(UNREGISTERED, REGISTERING, Acquire, Acquire).is_ok() {
                // A signal's handler that jumped away from here would leave the other threads waiting.
                sys::with_signals_blocked(|| {
                    let forked = SESSIONS.load(Relaxed) > 0;
                    Self::open(forked, is_wiped);
                    state.store(SETTLED, Release);
                });
            }
        }
        while state.load(Acquire) == REGISTERING {
            sys::sleep(1000);
        }
        Self::current()
    }

    /// Begins a session with a recorder that has entered this process, in place of any earlier one.
    pub fn attach(socket: &[u8]) -> Option<&'static Self> {
        PROCESS.0.registration.state.store(SETTLED, SeqCst);
        PROCESS.0.registration.session.store(ptr::null_mut(), SeqCst);
        // SAFETY: the pointer is null, or to a session that `open` wrote. The latest session is never unmapped.
        if let Some(latest) = unsafe { PROCESS.0.registration.latest.load(SeqCst).as_ref() } {
            latest.tables.release_if_unused(&PROCESS.0.scratch);
            if EARLIER_SESSIONS_ARE_UNUSED.swap(false, SeqCst) {
                // SAFETY: the recorder set the flag after it had seen every thread outside the agent.
                unsafe { latest.unmap_earlier() };
            }
        }
        connect::remember_attached(socket);
        Self::open(false, per_process::wipe_in_children())
    }

    /// # Safety
    /// No thread may use a session from before this one, now or later.
    unsafe fn unmap_earlier(&self) {
        fn start<T>(value: &T) -> *mut u8 {
            ptr::from_ref(value).cast_mut().cast()
        }
        let mut next = self.previous.swap(ptr::null_mut(), SeqCst);
        // SAFETY: the caller promises that these sessions are unused. Each part is a mapping of its own,
        // which `open` made for that session alone.
        unsafe {
            while let Some(session) = next.as_ref() {
                next = session.previous.load(SeqCst);
                session.tables.release();
                mappings::unmap(start(session.tables), size_of::<Generations>());
                mappings::unmap(start(session.order), size_of::<ProcessOrder>());
                mappings::unmap(start(session.header), session.queue_bytes);
                sys::unmap(start(session.control), size_of::<ControlPage>());
                sys::unmap(start(session), size_of::<Self>());
            }
        }
    }

    /// Registers, and makes the new session the current one. `is_wiped` says whether the kernel will zero
    /// `PROCESS` in forked children; without that it is not safe to record.
    fn open(forked: bool, is_wiped: bool) -> Option<&'static Self> {
        // The fast paths rely on every symbol once a countdown is set.
        next::resolve();
        let allocator = next::hooked_malloc() as u64;
        let thread_state = tls::block_offset() as i64;
        if forked {
            loader::avoid_the_lock();
            // SAFETY: a child registers once, before it maps anything, and outside any other hook.
            unsafe { mappings::discard_inherited() };
        }
        let connection = connect::open(forked)?;
        let id = SESSIONS.fetch_add(1, Relaxed) + 1;
        let memory = if is_wiped { Self::map_memory() } else { None };
        let Some((tables, order, place)) = memory else {
            connection.header.fault.store(Fault::NoMemory as u32, Relaxed);
            return None;
        };
        // SAFETY: the page is fresh, and is not unmapped while a hook runs.
        let session = unsafe {
            place.write(Self {
                id,
                pid: sys::pid(),
                ordinal: connection.header.ordinal.load(Relaxed),
                forked,
                control: connection.control,
                header: connection.header,
                queue: connection.queue,
                order,
                tables,
                queue_bytes: connection.queue_bytes,
                previous: AtomicPtr::new(PROCESS.0.registration.latest.load(SeqCst)),
            });
            &*place
        };
        session.publish(Message::Hello { pid: session.pid, forked, allocator, thread_state });
        session.publish(Message::OwnMappings { address: mappings::list_address() as u64 });
        PROCESS.0.registration.latest.store(place, SeqCst);
        PROCESS.0.registration.session.store(place, SeqCst);
        Some(session)
    }

    /// Maps a session's stack tables, its latest stamps, and room for the session itself.
    fn map_memory() -> Option<(&'static Generations, &'static ProcessOrder, *mut Self)> {
        let tables = Pages::<Generations>::leak()?;
        let order = Pages::<ProcessOrder>::leak()?;
        let place = sys::map(size_of::<Self>(), None)?.cast();
        Some((tables, order, place))
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        ptr::eq(PROCESS.0.registration.session.load(SeqCst), self)
    }

    #[inline(always)]
    pub fn settings(&self) -> Settings {
        Settings::unpack(self.control.settings.load(Acquire))
    }

    #[cold]
    pub fn turn_off(&self, fault: Option<Fault>) {
        if let Some(fault) = fault {
            self.header.fault.store(fault as u32, Relaxed);
        }
        // If this fails, another session has taken this one's place, and must stay on.
        let this = ptr::from_ref(self).cast_mut();
        let _ = PROCESS.0.registration.session.compare_exchange(this, ptr::null_mut(), SeqCst, SeqCst);
    }

    /// Sends a line of the control protocol, and returns whether it was carried out. It waits for as
    /// long as the recorder shows signs of life.
    pub fn request(&self, line: &[&[u8]], caller: &CallerState) -> bool {
        const WAIT_MICROS: i64 = WAIT_MILLIS as i64 * 1000;
        let mut posted = None;
        let mut idle_millis = 0;
        let mut heartbeat = self.control.heartbeat.load(Relaxed);
        while idle_millis < PATIENCE_MILLIS {
            if posted.is_none() {
                posted = self.header.mailboxes.iter().find(|mailbox| mailbox.post(line, caller));
            }
            let recording = self.settings().recording;
            let timed_out = match posted.map(|mailbox| (mailbox, mailbox.collect())) {
                Some((_, Ok(granted))) => return granted,
                _ if !recording => break,
                Some((mailbox, Err(state))) => {
                    self.wake_recorder();
                    sys::wait(&mailbox.state, state, WAIT_MICROS)
                }
                // Every mailbox is in use.
                None => {
                    sys::sleep(WAIT_MICROS);
                    true
                }
            };
            let previous_heartbeat = heartbeat;
            heartbeat = self.control.heartbeat.load(Relaxed);
            if posted.is_some() && heartbeat != previous_heartbeat {
                idle_millis = 0;
            } else {
                // A wait that a signal cuts short counts too, or a fast timer would make this go on for ever.
                idle_millis += if timed_out { WAIT_MILLIS } else { 1 };
            }
        }
        if let Some(mailbox) = posted {
            mailbox.withdraw();
        }
        false
    }
}
