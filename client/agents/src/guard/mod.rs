//! The guard beside a replica: it reports the replica's position, and carries out the aborts that it owes.

mod chain;
mod connections;
mod diagnosis;
mod drift;
mod locks;
mod logged;
mod mode_record;
mod mysql;
mod persist;
mod recovered;
mod release;
mod retries;
mod rounds;
mod serial;
mod server;
mod threads;
mod tier_session;

use std::{convert::Infallible, time::Duration};

use ddlgate_client::{Client, ConsumerName, Dialect, FeedOptions};
use ddlgate_mysql::Database;
use tokio::{sync::Mutex, time::timeout};

use self::{persist::persist, rounds::Guard, server::Replica, tier_session::TierSession};
use crate::{
    Conditions, Error,
    error::Result,
    pace::{IDLE_ROUND, Pace},
    setup::feed_options,
};

const ROUND: Duration = Duration::from_millis(200);
/// How long a stop waits for an applier that the guard has stopped to be started again. After that it is left to
/// the next guard.
const FINISH_RELEASE_WITHIN: Duration = Duration::from_secs(8);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub replica: Database,
    /// The replication connection that brings the feed. `None`: the replica's only one.
    pub connection: Option<String>,
    /// Only say what would be done. An observer fences no other guard, and marks nothing.
    pub observe: bool,
    /// What the guard tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
    /// What the rest of its process adds to that.
    pub(crate) notes: Option<Conditions>,
    pub(crate) pace: Pace,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, replica: Database) -> Self {
        let (conditions, notes, pace) = Default::default();
        Self {
            feed: feed.into(),
            tier: tier.into(),
            replica,
            connection: None,
            observe: false,
            conditions,
            notes,
            pace,
        }
    }
}

/// Runs until `stop` is ready, or until it meets something that needs a person.
pub async fn run(client: Client, options: &Options, stop: impl Future<Output = ()>) -> std::result::Result<(), Error> {
    let client = client.with_patience(Duration::MAX);
    let options = &Options { conditions: Conditions::of_run(&options.notes, &options.pace), ..options.clone() };
    let (name, releasing) = (ConsumerName::new(&options.feed, &options.tier).into(), Mutex::new(()));
    let stop_when_safe = async {
        stop.await;
        let put_back = async {
            let locked = releasing.lock().await;
            // What is not put back now is left to the next guard.
            let _ = serial::put_back(options).await;
            locked
        };
        timeout(FINISH_RELEASE_WITHIN, put_back).await
    };
    let work = async {
        tokio::select! {
            Err(error) = serve(&client, options, &releasing) => Err(error),
            _ = stop_when_safe => Ok(()),
        }
    };
    options.conditions.edit_server(|server| server.address = options.replica.to_string());
    // Until it knows that the tier has no real guard.
    options.conditions.set_muted(options.observe);
    options.conditions.report_through_end(&client, &name, Error::to_string, work).await
}

/// Whether a guard could work with the replica. Gives the settings of a feed that fits it.
pub(crate) async fn admit(options: &Options) -> Result<FeedOptions> {
    let (mut session, dialect, _) = options.replica.connect_to_any().await?;
    if dialect == Dialect::Mariadb {
        Replica::connect(options).await?.ensure_connection_is_known().await?;
    } else {
        mysql::ensure_privilege(&mut session).await?;
    }
    let mut settings = feed_options(session.ignores_name_case().await?);
    settings.dialect = dialect;
    Ok(settings)
}

async fn serve(client: &Client, options: &Options, releasing: &Mutex<()>) -> Result<Infallible> {
    let settings = persist(options, async || admit(options).await).await?;
    loop {
        tier_session::prepare(client, options, settings.dialect).await?;
        // Before it joins, so that a guard at the wrong server does not fence the one at the right server.
        persist(options, async || chain::until_member(client, options, settings.dialect).await).await?;
        let mut tier_session = TierSession::take(client, options).await?;
        let Err(error) = if settings.dialect == Dialect::Mysql {
            persist(options, async || {
                threads::beside(options, releasing, mysql::watch(&mut tier_session, options)).await
            })
            .await
        } else {
            let mut guard = Guard::new(&mut tier_session, options, releasing);
            tokio::select! {
                ended = persist(options, async || threads::beside(options, releasing, guard.watch()).await) => ended,
                never = serial::watch(client, options, releasing) => match never {},
                never = drift::run(client, options) => match never {},
            }
        };
        if !tier_session.may_be_taken_again(&error).await? {
            return Err(error);
        }
    }
}
