//! From events to whole transactions.
//!
//! The [`Assembler`] finds where each begins and ends. [`Transactions`] builds on it, and keeps the rows of each until
//! it is known to commit.

mod assembler;
mod collector;
mod fragments;
mod savepoints;
mod spool;
mod statements;

pub use self::{
    assembler::{Assembled, Assembler, Ending, Part, Piece},
    collector::{Ended, Failure, Outcome, Transactions, Work},
    spool::{Record, Spool},
    statements::Logged,
};
