//! From events to whole transactions.

mod collector;
mod fragments;
mod savepoints;
mod spool;
mod statements;

pub use self::{
    collector::{Ended, Failure, Outcome, Transactions, Work},
    spool::{Record, Spool},
    statements::Logged,
};
