//! Reads the directory of a TiCDC storage changefeed, on a disk or in a bucket, and gives its DDLs and row changes.
//!
//! TiCDC writes a *schema file* for each DDL, and puts the rows that follow it in a folder named after the DDL's
//! commit-ts, the table's *version*. The data files that one writer numbers from 1 in one folder are a [`Lane`]. After
//! a
//! restart TiCDC writes its last rows again, which is called a *replay*.
//!
//! A caller makes a [`Changefeed`], and then repeats these steps:
//!
//! 1. It reads the [checkpoint](Directory::checkpoint), and then [scans](Directory::scan) the directory. The
//!    [`History`] of schema files and the lanes are now complete below that checkpoint.
//! 2. It has the [dialects](Changefeed::find_dialects) of the new lanes worked out.
//! 3. For each table, it opens a [`Merge`] of the lanes, which gives the table's transactions in order and without
//!    replays. Lanes whose rows have no commit-ts are read file by file with a [`LaneReader`].
//!
//! The changes are *net*: they say what a transaction did in the end, in no certain order. When two rows trade their
//! keys, one arrives before the other has left. So a writer must take rows away before it adds any.
//!
//! A changefeed that writes canal-json to Kafka has no directory. Each of its records is a [`Message`].
//!
//! This crate knows neither a coordinator nor a target. What it has to ask of the copy, it asks a [`Downstream`]. Its
//! types are not `Send`: one thread lists the directory and reads all tables.

#![warn(missing_docs)]

pub mod commit_ts;
mod cursor;
mod directory;
mod error;
mod format;
mod layout;
pub mod names;
mod read;
mod schema;
mod store;

pub use cursor::{Cursor, End};
pub use directory::{Directory, Discovered, Lane};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use format::fuzzing;
pub use format::{
    ChangefeedConfig, Dialect, Field, Fingerprint, Input, Kind, Layout, Message, Reader, RowMessage, Settings,
};
pub use layout::{is_by_table_id, is_day};
pub use read::{Changefeed, Copies, Downstream, KnownLane, LaneProgress, LaneReader, Merge, PIECE_BYTES, ReadOptions};
pub use schema::{Column, Effect, Entry, Head, History, SchemaFile, Unreadable, action, rename};
pub use store::{Source, Store};
