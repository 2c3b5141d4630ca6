//! The agents, their upstream and their targets. They run on the core, or on a real cluster.

mod consumer;
mod database;
mod network;
mod operator;
mod producer;
mod remote;
mod replica;
mod target;
mod tier;
mod upstream;
mod world;

#[allow(unused_imports, reason = "the core's tests use the one, and the cluster's the others")]
pub use self::{
    remote::{Answer, Progress, Remote},
    world::{run, run_on},
};
