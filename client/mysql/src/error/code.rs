//! The servers' error codes that are told apart by number.

#![allow(missing_docs, reason = "each is named after its message")]

pub const ACCESS_DENIED: u16 = 1045;
pub const NO_SUCH_DATABASE: u16 = 1049;
pub const NO_SUCH_COLUMN: u16 = 1054;
pub const DUPLICATE_COLUMN: u16 = 1060;
pub const DUPLICATE_KEY_NAME: u16 = 1061;
pub const DUPLICATE_KEY: u16 = 1062;
pub const NO_SUCH_THREAD: u16 = 1094;
pub const HOST_NOT_ALLOWED: u16 = 1130;
pub const NO_SUCH_TABLE: u16 = 1146;
pub const NOT_A_REPLICA: u16 = 1200;
pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub const DEADLOCK: u16 = 1213;
pub const PRIVILEGE_NEEDED: u16 = 1227;
pub const BINLOG_UNAVAILABLE: u16 = 1236;
pub const DATA_TRUNCATED: u16 = 1265;
pub const UNKNOWN_TIME_ZONE: u16 = 1298;
pub const QUERY_INTERRUPTED: u16 = 1317;
pub const NO_SUCH_CONNECTION: u16 = 1617;
pub const ACCESS_DENIED_NO_PASSWORD: u16 = 1698;
pub const ROW_IN_OTHER_PARTITION: u16 = 1748;
pub const CONNECTION_KILLED: u16 = 1927;
pub const PRIOR_COMMIT_FAILED: u16 = 1964;
pub const TLS_NEEDED: u16 = 3159;

/// No server has these errors. A proxy passes on its client library's (from 2000), as MySQL Router and MaxScale do, or
/// says that no server behind it answers (from 9001), as ProxySQL and TiDB do.
pub fn is_from_a_proxy(code: u16) -> bool {
    matches!(code, 2000..=2999 | 9001..=9005)
}
