//! Works out what is left to do of a system call that a stop has cut short.
//!
//! A stop ends a call as a signal would, so a call that has made some progress returns with just that. A
//! program with no signal handlers may rely on this never happening. So its thread is sent on a detour, which
//! makes the same call for the rest and returns the sum of both results.

use super::calling_thread::CallingThread;
use crate::arch::system_call::SystemCall;
use crate::process::descriptor::FileKind;

/// The rest of a vectored call is made only if it has at most this many buffers, since their list goes on the
/// thread's stack.
const MAX_BUFFERS: u64 = 64;
/// Linux moves no more than this in one call.
const MAX_TRANSFER_BYTES: u64 = 0x7fff_f000;
/// The size of a `msghdr` in words.
const MESSAGE_WORDS: usize = 7;
/// Which words of a `msghdr` are `msg_iov`, `msg_iovlen` and `msg_control`.
const MESSAGE_BUFFERS: usize = 2;
const MESSAGE_BUFFER_COUNT: usize = 3;
const MESSAGE_CONTROL: usize = 4;
/// An `iovec` is an address and a length.
const IOVEC_WORDS: usize = 2;

/// The arguments with which the same system call does what is left.
pub struct RestOfCall {
    /// What the call has done so far, which is added to the result.
    pub progress: u64,
    pub arguments: [u64; 6],
    /// The words that the arguments point to. They must be written at [`address_of_data`].
    pub data: Vec<u64>,
}

/// Where words go on a thread's stack, whose unused part ends at `free_below`.
pub fn address_of_data(words: &[u64], free_below: u64) -> u64 {
    free_below - size_of_val(words) as u64
}

/// Returns `None` if the call has done all that it would have done without the stop. `free_below` is where
/// the unused part of the thread's stack ends.
pub fn rest_of(call: &SystemCall, caller: &CallingThread, free_below: u64) -> Option<RestOfCall> {
    if call.number == libc::SYS_connect && call.was_interrupted() {
        // The connection goes on being made, and a second call waits for it.
        return Some(RestOfCall { progress: 0, arguments: call.arguments, data: Vec::new() });
    }
    let progress = u64::try_from(call.result).ok().filter(|&progress| progress > 0)?;
    let mut rest = RestOfCall { progress, arguments: call.arguments, data: Vec::new() };
    // Each arm names the call's arguments in their order.
    match call.number {
        // descriptor, buffer, length
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom | libc::SYS_write | libc::SYS_sendto => {
            let expected = expected_bytes(call, caller, call.arguments[2])?;
            rest.advance_pointer(1, 1)?;
            rest.reduce_count(2, expected)?;
        }
        // descriptor, buffers, count
        libc::SYS_readv | libc::SYS_writev => {
            let [_, list, count, ..] = call.arguments;
            rest.data = remaining_buffers(call, caller, list, count)?;
            rest.arguments[1] = address_of_data(&rest.data, free_below);
            rest.arguments[2] = (rest.data.len() / IOVEC_WORDS) as u64;
        }
        // descriptor, message
        libc::SYS_recvmsg | libc::SYS_sendmsg => {
            rest.data = remaining_message(call, caller, free_below)?;
            rest.arguments[1] = address_of_data(&rest.data, free_below);
        }
        // buffer, length
        libc::SYS_getrandom => {
            rest.advance_pointer(0, 1)?;
            rest.reduce_count(1, call.arguments[1].min(MAX_TRANSFER_BYTES))?;
        }
        // output, input, offset, length. The kernel has advanced the offset itself.
        libc::SYS_sendfile if takes_all_of_a_file(caller, call.arguments[0]) => {
            rest.reduce_count(3, call.arguments[3].min(MAX_TRANSFER_BYTES))?;
        }
        // input, offset, output, offset, length. The kernel has advanced the offsets itself.
        libc::SYS_copy_file_range => rest.reduce_count(4, call.arguments[4].min(MAX_TRANSFER_BYTES))?,
        // descriptor, messages, count
        libc::SYS_recvmmsg if waits_for_every_message(call, caller) => {
            rest.advance_pointer(1, size_of::<libc::mmsghdr>() as u64)?;
            rest.reduce_count(2, u64::from(call.arguments[2] as u32))?;
            // The kernel keeps the interruption as the socket's error, which the next call would return.
            caller.descriptor(call.arguments[0]).clear_socket_error();
        }
        // context, least count, greatest count, events
        libc::SYS_io_getevents => {
            const EVENT_BYTES: u64 = 32;
            rest.reduce_count(1, call.arguments[1])?;
            rest.advance_pointer(3, EVENT_BYTES)?;
            rest.reduce_count(2, call.arguments[2])?;
        }
        // descriptor, count to submit. The call returns what it has submitted, whether or not its wait was
        // cut short. So the wait is always repeated, and ends at once if the first was complete.
        libc::SYS_io_uring_enter if submits_and_waits(call) => rest.arguments[1] = 0,
        _ => return None,
    }
    Some(rest)
}

impl RestOfCall {
    /// Sets the argument at `index` to what is left of `total`. Returns `None` if nothing is left.
    fn reduce_count(&mut self, index: usize, total: u64) -> Option<()> {
        self.arguments[index] = total.checked_sub(self.progress).filter(|&left| left > 0)?;
        Some(())
    }

    /// Moves the pointer that is the argument at `index` past the items that are done.
    fn advance_pointer(&mut self, index: usize, item_bytes: u64) -> Option<()> {
        let done_bytes = self.progress.checked_mul(item_bytes)?;
        self.arguments[index] = self.arguments[index].checked_add(done_bytes)?;
        Some(())
    }
}

/// Whether a stop could change what a waiting call does, with no way to complete the call afterwards.
pub fn cannot_be_completed(call: &SystemCall, caller: &CallingThread) -> bool {
    match call.number {
        // `close` would stop lingering, and `sendmmsg` would leave a message half sent.
        libc::SYS_close | libc::SYS_sendmmsg => true,
        libc::SYS_writev => {
            let [_descriptor, _buffers, count, ..] = call.arguments;
            count > MAX_BUFFERS
        }
        libc::SYS_sendmsg => {
            read_message(call, caller).is_some_and(|message| message[MESSAGE_BUFFER_COUNT] > MAX_BUFFERS)
        }
        _ => false,
    }
}

/// Reads the `msghdr` of a `sendmsg` or a `recvmsg`.
fn read_message(call: &SystemCall, caller: &CallingThread) -> Option<[u64; MESSAGE_WORDS]> {
    caller.memory()?.words(call.arguments[1])
}

/// Returns how many of its `length` bytes the transfer would at least have moved without the stop. Returns
/// `None` if it has moved them all, or could have stopped short anyway.
fn expected_bytes(call: &SystemCall, caller: &CallingThread, length: u64) -> Option<u64> {
    let length = length.min(MAX_TRANSFER_BYTES);
    let flags = match call.number {
        libc::SYS_sendto | libc::SYS_recvfrom => call.arguments[3] as i32,
        libc::SYS_sendmsg | libc::SYS_recvmsg => call.arguments[2] as i32,
        _ => 0,
    };
    let may_stop_short =
        libc::MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_PEEK | libc::MSG_ERRQUEUE | libc::MSG_FASTOPEN;
    if call.result as u64 >= length || flags & may_stop_short != 0 {
        return None;
    }
    let is_sending =
        [libc::SYS_write, libc::SYS_writev, libc::SYS_sendto, libc::SYS_sendmsg].contains(&call.number);
    let descriptor = caller.descriptor(call.arguments[0]);
    match descriptor.kind() {
        FileKind::Generator => Some(length),
        FileKind::Regular | FileKind::Other => None,
        _ if !descriptor.is_blocking() => None,
        _ if is_sending => Some(length),
        FileKind::Pipe => None,
        FileKind::Terminal => Some(descriptor.terminal_minimum()?.min(length)),
        _ if flags & libc::MSG_WAITALL != 0 => Some(length),
        _ => Some(descriptor.low_water_mark()?.min(length)),
    }
}

/// Returns the `iovec`s for the rest of a transfer, whose own `count` of them are at `list`.
fn remaining_buffers(call: &SystemCall, caller: &CallingThread, list: u64, count: u64) -> Option<Vec<u64>> {
    let count = count.min(libc::UIO_MAXIOV as u64) as usize;
    let words = caller.memory()?.words_up_to(list, IOVEC_WORDS * count);
    let (buffers, _) = words.as_chunks();
    let length = buffers.iter().try_fold(0u64, |sum, &[_, bytes]| sum.checked_add(bytes))?;
    let remaining = part_of(buffers, call.result as u64, expected_bytes(call, caller, length)?);
    if remaining.is_empty() || remaining.len() as u64 > MAX_BUFFERS {
        return None;
    }
    Some(remaining.into_flattened())
}

/// Treats the buffers as one run of bytes, and returns the pieces that hold the bytes from `start` to `end`.
/// Each buffer and each piece is an address and a length.
fn part_of(buffers: &[[u64; 2]], start: u64, end: u64) -> Vec<[u64; 2]> {
    let mut part = Vec::new();
    let mut offset = 0;
    for &[address, length] in buffers {
        let first = start.max(offset);
        let last = end.min(offset + length);
        if first < last {
            part.push([address.wrapping_add(first - offset), last - first]);
        }
        offset += length;
    }
    part
}

/// Returns a `msghdr` for the rest of a transfer, followed by its `iovec`s. It has neither an address nor
/// control data, since those went with the first part.
fn remaining_message(call: &SystemCall, caller: &CallingThread, free_below: u64) -> Option<Vec<u64>> {
    let original = read_message(call, caller)?;
    // Descriptors could come with the rest, and would be lost. A call that can receive them ends early at
    // each of them anyway, so the program must expect a short result.
    let may_receive_descriptors = call.number == libc::SYS_recvmsg
        && original[MESSAGE_CONTROL] != 0
        && caller.descriptor(call.arguments[0]).kind() == FileKind::UnixStreamSocket;
    if may_receive_descriptors {
        return None;
    }
    let buffers = remaining_buffers(call, caller, original[MESSAGE_BUFFERS], original[MESSAGE_BUFFER_COUNT])?;
    let mut message = vec![0; MESSAGE_WORDS];
    message[MESSAGE_BUFFERS] = address_of_data(&buffers, free_below);
    message[MESSAGE_BUFFER_COUNT] = (buffers.len() / IOVEC_WORDS) as u64;
    message.extend(buffers);
    Some(message)
}

/// Whether `sendfile` to this output waits until everything is sent. A pipe takes only what it has room for.
fn takes_all_of_a_file(caller: &CallingThread, output: u64) -> bool {
    let output = caller.descriptor(output);
    let kind = output.kind();
    kind == FileKind::Regular || (kind.is_stream_socket() && output.is_blocking())
}

/// Whether a `recvmmsg` would have gone on waiting until it had all its messages.
fn waits_for_every_message(call: &SystemCall, caller: &CallingThread) -> bool {
    let [socket, _, _, flags, timeout, _] = call.arguments;
    let returns_early = flags as i32 & (libc::MSG_DONTWAIT | libc::MSG_WAITFORONE) != 0;
    let has_expired = || caller.memory().and_then(|memory| memory.words(timeout)) == Some([0, 0]);
    !returns_early && caller.descriptor(socket).is_blocking() && !has_expired()
}

/// Whether an `io_uring_enter` went on to wait for completions. After an incomplete submission it does not.
fn submits_and_waits(call: &SystemCall) -> bool {
    const IORING_ENTER_GETEVENTS: u32 = 1;
    let [_, to_submit, to_complete, flags, ..] = call.arguments.map(|argument| argument as u32);
    flags & IORING_ENTER_GETEVENTS != 0 && to_complete > 0 && call.result == i64::from(to_submit)
}

#[cfg(test)]
mod tests {
    use super::part_of;

    #[test]
    fn a_part_may_begin_and_end_within_buffers_and_has_no_empty_one() {
        let buffers = [[100, 10], [200, 0], [300, 10], [400, 10]];
        assert_eq!(part_of(&buffers, 4, 30), [[104, 6], [300, 10], [400, 10]]);
        assert_eq!(part_of(&buffers, 10, 23), [[300, 10], [400, 3]]);
        assert!(part_of(&buffers, 12, 1).is_empty());
    }
}
