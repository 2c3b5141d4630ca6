//! One agent as the file declares it, or as discovery has found it.

use ddlgate_agents::fleet::Chain;
use ddlgate_client::AgentName;

use super::chain::{Discovery, FoundGuard, Verification};
use crate::{Result, apply, binlog, job::Job, login::Login, publish, replica, storage};

/// Two that are equal do the same work, so a reload leaves the running one alone.
#[derive(Clone, PartialEq)]
pub struct Agent {
    pub feed: String,
    /// Empty for the producer and its helpers.
    pub tier: String,
    /// It runs only in the process that holds this lease.
    pub lease: AgentName,
    pub work: Work,
}

#[derive(Clone, PartialEq)]
pub enum Work {
    Binlog(binlog::Args, Login),
    Replica(replica::Args, Login),
    Apply(apply::Args, Login),
    Publish(publish::Args, Login),
    Storage(storage::Args, Login),
    FoundReplica(FoundGuard),
    Discovery(Discovery),
    Verify(Verification),
}

impl Agent {
    /// Its word in logs and metrics, which for an agent of its own is the one after `ddlgate agent`.
    pub fn kind(&self) -> &'static str {
        match self.work {
            Work::Binlog(..) => "binlog",
            Work::Replica(..) | Work::FoundReplica(_) => "replica",
            Work::Apply(..) => "apply",
            Work::Publish(..) => "publish",
            Work::Storage(..) => "storage",
            Work::Discovery(_) => "discovery",
            Work::Verify(_) => "verify",
        }
    }

    /// Reads the files that it names, so each start has the passwords of that moment.
    pub fn prepare(&self, chain: &Chain) -> Result<Job> {
        match self.work.clone() {
            Work::Binlog(args, login) => binlog::prepare(args, &login, chain),
            Work::Replica(args, login) => replica::prepare(args, &login, chain),
            Work::Apply(args, login) if args.kafka.creates_the_feed() => apply::prepare(args, &login),
            Work::Apply(args, login) => Ok(self.once_the_feed_exists(apply::prepare(args, &login)?)),
            Work::Publish(args, login) => Ok(self.once_the_feed_exists(publish::prepare(args, &login)?)),
            Work::Storage(args, login) => storage::prepare(args, &login),
            Work::FoundReplica(guard) => guard.prepare(&self.feed, &self.tier, chain),
            Work::Discovery(discovery) => discovery.prepare(&self.feed, chain),
            Work::Verify(verification) => verification.prepare(&self.feed, chain),
        }
    }

    /// By itself such an agent soon gives up on a missing feed, whose producer may here be waiting for its source.
    fn once_the_feed_exists(&self, job: Job) -> Job {
        let feed = self.feed.clone();
        Job::new(async move |client, mut stop| {
            let session = client.session(&feed);
            tokio::select! {
                status = session.wait_for_feed() => status?,
                () = &mut stop => return Ok(()),
            };
            job.run(client, stop).await
        })
    }
}
