//! The keys of a feed that say how its replicas are found, reached and verified.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use ddlgate_agents::{
    fleet::{self, Chain, HostPattern, Ignored, Reach, Replica},
    guard,
};
use ddlgate_mysql::Database;
use futures_util::FutureExt;

use crate::{
    Result,
    job::Job,
    login::{self, Login},
    replica,
};

const A_YEAR: u64 = 366 * 86_400;

/// `ddlgate init` takes these as flags, and writes them into the file.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Access {
    /// A host at which replicas may be connected to: a name, an address, *.DOMAIN, or a network such as 10.0.0.0/16
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<HostPattern>,
    #[command(flatten)]
    pub login: ReplicaLogin,
}

#[derive(Clone, PartialEq, clap::Args)]
pub struct ReplicaLogin {
    /// The user for the replicas [default: the primary's]
    #[arg(long, value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub replica_user: Option<String>,
    /// A file whose first line is the password for the replicas [default: the primary's]
    #[arg(long, value_name = "FILE")]
    pub replica_password_file: Option<PathBuf>,
}

impl ReplicaLogin {
    fn instead_of(&self, primary: &Database) -> Result<Database> {
        Ok(primary.with_login(self.replica_user.as_deref(), self.password()?.as_deref()))
    }

    fn password(&self) -> Result<Option<String>> {
        self.replica_password_file.as_deref().map(login::password_in).transpose()
    }
}

/// These have no flags of their own, since only `ddlgate run` does what they say.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Keys {
    #[command(flatten)]
    pub access: Access,
    #[arg(long, value_delimiter = ',')]
    pub ignore_replica: Vec<Ignored>,
    #[arg(long)]
    pub no_discovery: bool,
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3_600))]
    pub discover_every: u64,
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=A_YEAR))]
    pub delete_gone_after: Option<u64>,
    #[arg(long)]
    pub observe: bool,
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=A_YEAR))]
    pub verify_every: Option<u64>,
    #[arg(long)]
    pub verify_database: Vec<String>,
}

/// A feed's servers as the file names them.
#[derive(Clone, PartialEq)]
pub struct Servers {
    sources: Vec<String>,
    login: Login,
    replica_login: ReplicaLogin,
    /// The tier, the URL and the login of each replica that has a table of its own.
    declared: Vec<(String, String, Login)>,
    /// As they were when the file was read, so that a new password counts as a change.
    passwords: Vec<Option<String>>,
}

impl Servers {
    pub fn new(sources: &[String], login: &Login, keys: &Keys, declared: Vec<(String, String, Login)>) -> Result<Self> {
        let (replica_login, logins) = (keys.access.login.clone(), declared.iter().map(|(.., login)| login));
        let passwords = logins.chain([login]).map(Login::password).chain([replica_login.password()]);
        let passwords = passwords.collect::<Result<_>>()?;
        Ok(Self { sources: sources.to_vec(), login: login.clone(), replica_login, declared, passwords })
    }

    fn reach(&self) -> Result<Reach> {
        let (first, others) = self.login.databases(&self.sources)?;
        let mut reach = Reach::new(first, others);
        reach.login = self.replica_login.instead_of(&reach.login)?;
        reach.declared = self.declared.iter().map(|(_, url, login)| login.database(url)).collect::<Result<_>>()?;
        Ok(reach)
    }
}

/// The search for a feed's replicas.
#[derive(Clone, PartialEq)]
pub struct Discovery {
    pub servers: Servers,
    pub keys: Keys,
    pub taken_tiers: BTreeSet<String>,
}

impl Discovery {
    pub fn reach(&self) -> Result<Reach> {
        let mut reach = self.servers.reach()?;
        (reach.allowed, reach.ignored) = (self.keys.access.allow_host.clone(), self.keys.ignore_replica.clone());
        Ok(reach)
    }

    pub fn prepare(&self, feed: &str, chain: &Chain) -> Result<Job> {
        let (mut options, chain) = (fleet::Discovery::new(feed, self.reach()?), chain.clone());
        (options.taken_tiers, options.observe) = (self.taken_tiers.clone(), self.keys.observe);
        options.every = Duration::from_secs(self.keys.discover_every);
        options.delete_gone_after = self.keys.delete_gone_after.map(Duration::from_secs);
        Ok(until_stopped(async move |client| match fleet::discover(&client, &options, &chain).await {}))
    }

    /// The guard of a replica that it has found.
    pub fn guard_of(&self, Replica { address, connection, .. }: &Replica) -> FoundGuard {
        let Servers { sources, login, replica_login, .. } = &self.servers;
        FoundGuard {
            primary: sources.iter().flat_map(|value| login::urls_in(value)).next().unwrap_or_default().into(),
            logins: (login.clone(), replica_login.clone()),
            address: address.clone(),
            connection: connection.clone(),
            observe: self.keys.observe,
        }
    }
}

/// All that such a guard depends on, so that no other change to its feed restarts it.
#[derive(Clone, PartialEq)]
pub struct FoundGuard {
    primary: String,
    logins: (Login, ReplicaLogin),
    address: fleet::Address,
    connection: Option<String>,
    observe: bool,
}

impl FoundGuard {
    pub fn prepare(&self, feed: &str, tier: &str, chain: &Chain) -> Result<Job> {
        let login = self.logins.1.instead_of(&self.logins.0.database(&self.primary)?)?;
        let mut options = guard::Options::new(feed, tier, login.at(&self.address.host, self.address.port));
        (options.connection, options.observe) = (self.connection.clone(), self.observe);
        Ok(replica::job(options, chain))
    }
}

/// The scheduled `verify` of a feed.
#[derive(Clone, PartialEq)]
pub struct Verification {
    pub servers: Servers,
    pub every: Duration,
    pub databases: Vec<String>,
}

impl Verification {
    pub fn prepare(&self, feed: &str, chain: &Chain) -> Result<Job> {
        let (mut schedule, chain) = (fleet::Schedule::new(feed, self.servers.reach()?, self.every), chain.clone());
        let tiers = self.servers.declared.iter().map(|(tier, ..)| tier.clone());
        schedule.declared = tiers.zip(schedule.reach.declared.clone()).collect();
        schedule.databases.clone_from(&self.databases);
        Ok(until_stopped(async move |client| match fleet::verify_regularly(&client, &schedule, &chain).await {}))
    }
}

fn until_stopped(work: impl AsyncFnOnce(ddlgate_client::Client) + 'static) -> Job {
    Job::new(async |client, stop| {
        futures_util::future::select(stop, work(client).boxed_local()).await;
        Ok(())
    })
}
