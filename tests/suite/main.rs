//! ddlgate's programs as real processes, against real MariaDB servers. `tests/run` installs what they need.

mod cli;
mod client;
mod data_directory;
mod docs;
mod guard;
mod healing;
mod limits;
mod producer;
mod raw;
mod serving;
mod sessions;
