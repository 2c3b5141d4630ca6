//! TiDB's commit timestamps. One has the Unix time in milliseconds in its high bits, and a counter in its low ones.

/// How many bits the counter has.
pub const COUNTER_BITS: u32 = 18;
/// An hour, as a difference of commit timestamps.
pub const HOUR: u64 = 3_600_000 << COUNTER_BITS;
