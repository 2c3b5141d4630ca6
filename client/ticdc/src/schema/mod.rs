//! Schema files, and the history of DDLs that they tell.

mod file;
mod history;
pub mod rename;

pub use file::{Column, Head, SchemaFile, action};
pub use history::{Effect, Entry, History, Unreadable};
