//! The real server on disks that fail.

mod damage;
mod failures;
mod ledger;
mod power_cuts;
