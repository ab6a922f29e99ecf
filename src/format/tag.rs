//! The first byte of each record in an events chunk, and what follows it. Numbers are LEB128.

/// Stack id, size.
pub const SAMPLE: u8 = 0;
/// Size; the stack is the previous sample's.
pub const SAMPLE_SAME_STACK: u8 = 1;
/// How many of the process's samples are newer than the block.
pub const FREE_RECENT: u8 = 2;
/// The block's number minus that of the process's previous free, zigzag.
pub const FREE_NEARBY: u8 = 3;
/// Ticks since the previous time.
pub const TIME: u8 = 4;
/// The id of the process that makes the samples and frees that follow.
pub const SWITCH_PROCESS: u8 = 5;
/// The `Origin` of the samples that follow.
pub const ORIGIN: u8 = 6;
/// This stack's id minus its caller's (0 for none), module id, return address.
pub const RETURN_FRAME: u8 = 7;

/// A record with this tag or a higher one has its length after its tag, so that a reader can skip it, or
/// the fields at its end that it does not know.
pub const FIRST_WITH_LENGTH: u8 = 8;

/// A `StackNode` of any other kind.
pub const STACK: u8 = 8;
/// A `Module`.
pub const MODULE: u8 = 9;
/// A string.
pub const LABEL: u8 = 10;
/// A `Process`.
pub const PROCESS: u8 = 11;
/// A `Note`.
pub const NOTE: u8 = 12;
/// How many block numbers the process passes over before its next sample.
pub const SKIP_NUMBERS: u8 = 13;
