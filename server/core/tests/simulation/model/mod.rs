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

#[allow(unused_imports, reason = "the core's tests use some, and the cluster's the others")]
pub use self::{
    network::Network,
    remote::{Answer, Progress, Remote},
    world::{run, run_on},
};
