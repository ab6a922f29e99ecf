//! The tag is the first byte of each record in an events chunk, and says which fields follow.
//!
//! Numbers are stored as LEB128.

/// A sample. Its stack id and its size follow.
pub const SAMPLE: u8 = 0;
/// A sample with the same stack as the previous one. Its size follows.
pub const SAMPLE_SAME_STACK: u8 = 1;
/// A free. What follows is how many of the process's samples are newer than the block.
pub const FREE_RECENT: u8 = 2;
/// A free. What follows is the block's number minus that of the process's previous free, zigzag-encoded.
pub const FREE_NEARBY: u8 = 3;
/// The time moves on. The number of ticks since the previous time follows.
pub const TIME: u8 = 4;
/// Later samples and frees belong to another process, whose id follows.
pub const SWITCH_PROCESS: u8 = 5;
/// Later samples have another `Origin`, which follows.
pub const ORIGIN: u8 = 6;
/// A stack whose innermost frame is a return address. Three numbers follow: the stack's id minus its
/// caller's (0 if it has no caller), the module's id, and the return address.
pub const RETURN_FRAME: u8 = 7;

/// A record with this tag or a higher one has its length after its tag. That lets a reader skip a record
/// that it does not know, or unknown fields at a record's end.
pub const FIRST_WITH_LENGTH: u8 = 8;

/// A `StackNode` whose frame is not a return address.
pub const STACK: u8 = 8;
/// A `Module`.
pub const MODULE: u8 = 9;
/// A string, which is the type name that a pool gave to some blocks.
pub const LABEL: u8 = 10;
/// A `Process`.
pub const PROCESS: u8 = 11;
/// A `Note`.
pub const NOTE: u8 = 12;
/// The process skips some block numbers before its next sample. Their count follows.
pub const SKIP_NUMBERS: u8 = 13;
