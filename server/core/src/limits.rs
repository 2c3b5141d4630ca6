//! Every fixed limit of the coordinator. `docs/limits.md` has the same table, and a test keeps the two in step.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The SQL text of one statement.
pub const STATEMENT_BYTES: usize = MIB;
/// Parentheses within one statement. The servers' own parsers give up before 33,000.
pub const NESTING_LEVELS: usize = 100_000;
/// Any name: of a feed, tier, agent, server, database, table, lane or time zone.
pub const NAME_BYTES: usize = 256;
/// A statement's `sql_mode`, and the value of each of its variables.
pub const SQL_MODE_BYTES: usize = KIB;
/// The session variables of one statement.
pub const VARIABLES: usize = 32;
/// A `resume_token` or `source_position`. A MySQL GTID set grows with every server that ever wrote.
pub const BOOKMARK_BYTES: usize = MIB;
/// The keys of one call, the statements of one import, and the tables in one `also_changes`.
pub const KEYS_PER_CALL: usize = 10_000;
/// The producers of a feed, and the consumers of a tier.
pub const AGENTS: usize = 4_096;
/// The tiers of a feed.
pub const TIERS: usize = 4_096;
/// The feeds of a group.
pub const GROUP_FEEDS: usize = 4_096;
/// The shapes that the shards of one merged table have at a time.
pub const SHAPES: usize = 256;
/// A feed's crash reports that wait for the watermark.
pub const DEFERRED_CRASHES: usize = 1_000;
/// The reason for a repair.
pub const REASON_BYTES: usize = KIB;
/// The `wait` of one `CheckKeys`.
pub const WAIT: Duration = Duration::from_secs(3_600);
/// One request. It has room for the most keys with the longest names.
pub const REQUEST_BYTES: usize = 16 * MIB;
/// The fields of one request, with each item of a list counted as one.
pub const REQUEST_FIELDS: usize = 50_000;
/// The statements in the reply to one `CheckKeys`.
pub const REPLY_STATEMENT_BYTES: usize = 16 * MIB;
/// The statements of one `CheckDdl`.
pub const CHECKED_STATEMENTS: usize = 5_000;
/// The columns, keys, checks and partitions of the tables that those statements change, added up over all of them.
pub const CHECKED_PARTS: usize = 250_000;
/// The reply to one `CheckDdl`.
pub const CHECK_REPLY_BYTES: usize = 64 * MIB;

/// The items of a page, if the caller names no size.
pub const DEFAULT_PAGE_ITEMS: usize = 1_000;
/// The items of a page.
pub const PAGE_ITEMS: usize = 10_000;
/// The text in a page of more than one item. It keeps replies below the 4 MiB that gRPC clients take by default.
pub const PAGE_BYTES: usize = MIB;
/// The lagging agents that one decision names for one reason.
pub const AGENTS_PER_REASON: usize = 8;
/// The decisions of one reply whose blockers carry a sentence. The rest keep reason, agent and key.
pub const EXPLAINED_DECISIONS: usize = 1_000;
/// The unknown tables that a feed's status names.
pub const LISTED_UNKNOWN_TABLES: usize = 100;
/// The requested snapshots that a feed's status names for one tier.
pub const LISTED_SNAPSHOT_REQUESTS: usize = 10;
/// The shards that a group's status names for one shape, and those that it lists as held for one table.
pub const LISTED_SHARDS: usize = 100;
/// The files and offsets of a tier that a producer's answers are kept for.
pub const PLACED_OFFSETS: usize = 256;
/// The text of one of them, and the name of a transaction that is to be resolved.
pub const OFFSET_BYTES: usize = 512;
/// The tables that a tier's watch lists as held.
pub const HELD_TABLES: usize = 256;
/// The DDLs, from a tier's oldest pending one on, through which its watch looks for held tables.
pub const CLEARANCE_DDLS: usize = 10_000;
/// The DDLs that a tier's policy looks at, from its oldest pending DDL on, among which awaited approvals are counted.
pub const COUNTED_APPROVALS: usize = 100;
/// The earlier requests that are named to one that waits for a lock.
pub const LOCKS_AHEAD: usize = 32;
/// The conditions of one agent.
pub const CONDITIONS: usize = 32;
/// The cause of a condition, and its cure.
pub const CONDITION_TEXT_BYTES: usize = 8 * KIB;
/// The conditions of all agents of a feed.
pub const FEED_CONDITION_BYTES: usize = 4 * MIB;
/// How long an agent's conditions stand unless it repeats them.
pub const REPORT_LIFE: Duration = Duration::from_secs(20);
/// The characters of a statement that the queue of locks and the audit log show.
pub const PREVIEW_SQL_CHARS: usize = 200;
/// The request ids of DDL locks that a feed remembers.
pub const REMEMBERED_REQUESTS: usize = 100_000;
/// The entries of a feed's audit log.
pub const AUDIT_ENTRIES: usize = 10_000;
/// The characters of the summary in one of them.
pub const AUDIT_SUMMARY_CHARS: usize = 1_000;
/// The writes after which a step of compaction gives way to other calls.
pub const COMPACTION_STEP_RECORDS: usize = 512;

/// The default of `--max-calls`.
pub const DEFAULT_CALLS: u32 = 4_096;
/// The default of `--max-waits`.
pub const DEFAULT_WAITS: u32 = 16_384;
/// The default of `--max-watches`.
pub const DEFAULT_WATCHES: u32 = 16_384;
/// The backups that are being taken.
pub const BACKUPS: usize = 2;
/// The DDL locks of a feed that are held or awaited.
pub const LOCKS: usize = 1_000;
/// How long a lock is kept for a holder that may not know yet that its stream has broken.
pub const LOCK_GRACE: Duration = Duration::from_secs(25);
/// The nodes of a cluster.
pub const NODES: usize = 9;
/// The changes that are decided but not yet on disk.
pub const UNSYNCED_BYTES: usize = 256 * MIB;
/// A request that does not count towards the next limit.
pub const SMALL_REQUEST_BYTES: usize = 16 * KIB;
/// The larger requests of all calls that are in progress or wait.
pub const LARGE_REQUESTS_BYTES: usize = 128 * MIB;
/// The replies that callers have not read yet.
pub const UNREAD_REPLIES_BYTES: usize = 512 * MIB;
