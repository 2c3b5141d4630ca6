//! Copies of a source, and how they are judged.

pub mod judge;
