//! ddlgate's programs as real processes, against real MariaDB servers. `tests/run` installs what they need.

mod access;
mod backup;
mod changefeed;
mod changefeed_producer;
mod cli;
mod client;
mod compaction;
mod data_directory;
mod docs;
mod guard;
mod healing;
mod import;
mod limits;
mod locks;
mod monitoring;
mod mysql_source;
mod producer;
mod raw;
mod repair;
mod schemas;
mod serving;
mod sessions;
mod storage;
mod tail;
mod tls;
mod watch;
