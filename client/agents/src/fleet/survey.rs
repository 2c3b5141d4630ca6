//! One walk from a feed's sources down to every replica that can be reached. It changes nothing, and calls no coordinator.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ddlgate_mysql::{
    Database, Error as ServerError, Session,
    replication::{Link, LinkState, links},
};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{
    hosts::{Address, HostPattern, Ignored, allowed_host, host_in},
    listing::{Listed, replicas_of},
};
use crate::{Error, error::Result};

/// With the login, which has 5 s of its own.
const ANSWERS_WITHIN: Duration = Duration::from_secs(8);
const SERVERS_AT_ONCE: usize = 16;
/// A server can list any number of replicas, and each that is reached gets a guard.
const MOST_REPLICAS: usize = 1_000;

/// Where a walk begins, and where it may go.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reach {
    /// The primary, and the servers that may take its place.
    pub sources: Vec<Database>,
    /// The login and the TLS settings for replicas. Its address is not used.
    pub login: Database,
    /// The replicas that have guards already. The walk goes on below them, with their own logins.
    pub declared: Vec<Database>,
    pub allowed: Vec<HostPattern>,
    /// These are neither connected to nor named.
    pub ignored: Vec<Ignored>,
}

impl Reach {
    /// It allows no host yet, and logs in to replicas as to the first source.
    pub fn new(first: Database, others: Vec<Database>) -> Self {
        let sources = [first.clone()].into_iter().chain(others).collect();
        Self { sources, login: first, declared: Vec::new(), allowed: Vec::new(), ignored: Vec::new() }
    }

    pub(super) fn ignores(&self, server_id: u32, address: Option<&Address>) -> bool {
        self.ignored.iter().any(|ignored| match ignored {
            Ignored::ServerId(id) => *id == server_id,
            Ignored::Address(ignored) => Some(ignored) == address,
        })
    }

    /// The address to connect to for one that was reported. That of a source needs no pattern.
    pub(super) async fn allowed(&self, reported: &Address) -> Option<Address> {
        if self.sources.iter().any(|source| source.socket().is_none() && address_of(source) == *reported) {
            return Some(reported.clone());
        }
        Some(Address { host: allowed_host(&self.allowed, &reported.host).await?, port: reported.port })
    }

    /// A replica with its login.
    pub fn replica_at(&self, address: &Address) -> Database {
        self.login.at(&address.host, address.port)
    }
}

fn address_of(database: &Database) -> Address {
    Address { host: host_in(database.host()).unwrap_or_default(), port: database.port() }
}

/// What one walk has seen.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The replicas that answered and are not declared, by server id, each with its replication connections.
    pub reached: BTreeMap<u32, (Address, Vec<Link>)>,
    /// Those that a server lists and that did not answer, or were not asked.
    pub unreached: BTreeMap<u32, Unreached>,
    /// The servers that would not list their replicas, and why.
    pub unlisted: Vec<(String, Error)>,
    /// The ids of the sources and of the declared replicas that answered.
    pub(super) sources: BTreeSet<u32>,
    pub(super) declared: BTreeSet<u32>,
    /// The sources, and every replica that is connected to one of these.
    pub(super) connected: BTreeSet<u32>,
    /// The replicas at whose known address another server answers.
    pub(super) displaced: BTreeSet<u32>,
}

/// A replica that was seen, and not reached.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unreached {
    /// The server that lists it.
    pub below: String,
    /// The hosts at which it may be, as it or its source reports them.
    pub hosts: Vec<String>,
    pub port: u16,
    pub obstacle: Obstacle,
}

impl Unreached {
    /// Where it may be, for people.
    pub fn place(&self) -> String {
        let all = self.hosts.iter().map(|host| Address { host: host.clone(), port: self.port }.to_string());
        match Vec::from_iter(all.take(3)).join(" or ") {
            none if none.is_empty() => format!("port {} of an unknown host", self.port),
            some => some,
        }
    }
}

/// Why a replica was not reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    #[error("it reports no host, and the user cannot see its connection")]
    NoHost,
    #[error("it reports no port, so it may be a tool that reads the log")]
    NoPort,
    #[error("the file does not allow that host")]
    NotAllowed,
    #[error("the server with id {0} answers there")]
    OtherServer(u32),
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("the feed has {MOST_REPLICAS} replicas already")]
    TooMany,
}

impl Obstacle {
    /// What a person can do, as a sentence without its full stop.
    pub fn cure(&self) -> &'static str {
        match self {
            Self::NoHost => "Set its report_host, or grant PROCESS on its source, or declare it in the file",
            Self::NotAllowed => "Add the host to the feed's allow-host",
            Self::NoPort | Self::OtherServer(_) => "Set its report_host and report_port, or declare it in the file",
            Self::Failed(_) => {
                "Mend that, or give the feed a replica-user, or declare the replica with a login of its own"
            }
            Self::TooMany => "Declare it in the file",
        }
    }
}

/// Only a link that is connected says for certain whom it follows.
pub(super) fn may_follow(link: &Link, is_it: impl Fn(u32) -> bool) -> bool {
    link.state != LinkState::Connected || link.source_id == 0 || is_it(link.source_id)
}

/// What a server says of itself.
struct Answer {
    server_id: u32,
    links: Vec<Link>,
    replicas: Result<Vec<Listed>>,
}

/// Makes walks, and keeps its connections from one to the next.
#[derive(Default)]
pub(super) struct Surveyor {
    /// By the server's address and the login's part in the walk, each with its server's id.
    sessions: BTreeMap<(String, Role), (Session, u32)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Source,
    Declared,
    Found,
}

/// One walk, with connections of its own.
pub async fn survey(reach: &Reach) -> Survey {
    Surveyor::default().walk(reach, &BTreeMap::new()).await
}

impl Surveyor {
    /// `known` has the allowed addresses of replicas that were found earlier. They are asked even if no server lists them,
    /// so that the chain below a broken link is still seen.
    pub async fn walk(&mut self, reach: &Reach, known: &BTreeMap<u32, Address>) -> Survey {
        let mut walk = Walk { reach, survey: Survey::default(), below: BTreeMap::new(), waiting: Vec::new() };
        let mut earlier = std::mem::take(&mut self.sessions);
        let of_file = reach.sources.iter().map(|one| (one.clone(), Role::Source));
        let of_file = Vec::from_iter(of_file.chain(reach.declared.iter().map(|one| (one.clone(), Role::Declared))));
        for ((database, role), answer) in of_file.iter().zip(self.ask(&mut earlier, &of_file).await) {
            // Its own agent tells of a server that does not answer.
            if let Ok(answer) = answer {
                let ids = if *role == Role::Source { &mut walk.survey.sources } else { &mut walk.survey.declared };
                ids.insert(answer.server_id);
                walk.take_replicas(database, answer.server_id, answer.replicas);
            }
        }
        let mut attempts = Vec::from_iter(known.iter().map(|(id, address)| (*id, address.clone())));
        attempts.retain(|(id, _)| !walk.survey.declared.contains(id));
        let mut outcomes: BTreeMap<(u32, Address), Option<Obstacle>> = BTreeMap::new();
        loop {
            let servers = Vec::from_iter(attempts.iter().map(|(_, address)| (reach.replica_at(address), Role::Found)));
            let answers = self.ask(&mut earlier, &servers).await;
            for (((id, address), (database, _)), answer) in attempts.into_iter().zip(&servers).zip(answers) {
                let obstacle = match answer {
                    Err(error) => Some(Obstacle::Failed(error)),
                    Ok(answer) if answer.server_id != id => {
                        walk.survey.displaced.extend((known.get(&id) == Some(&address)).then_some(id));
                        Some(Obstacle::OtherServer(answer.server_id))
                    }
                    Ok(answer) => {
                        walk.survey.reached.entry(id).or_insert((address.clone(), answer.links));
                        walk.take_replicas(database, id, answer.replicas);
                        None
                    }
                };
                outcomes.insert((id, address), obstacle);
            }
            attempts = walk.next_attempts(&mut outcomes).await;
            if attempts.is_empty() {
                return walk.finish();
            }
        }
    }

    async fn ask(
        &mut self,
        earlier: &mut BTreeMap<(String, Role), (Session, u32)>,
        servers: &[(Database, Role)],
    ) -> Vec<Result<Answer>> {
        let asked = servers.iter().map(|(database, role)| {
            let name = (database.to_string(), *role);
            let session = earlier.remove(&name);
            async move {
                let no_answer = |_| Error::outage(format!("no answer within {} s", ANSWERS_WITHIN.as_secs()));
                let answer = timeout(ANSWERS_WITHIN, ask(database, *role, session)).await.map_err(no_answer);
                (name, answer.and_then(|answer| answer))
            }
        });
        let asked: Vec<_> = stream::iter(asked).buffered(SERVERS_AT_ONCE).collect().await;
        let keep_session = |(name, asked): (_, Result<(Session, Answer)>)| {
            let (session, answer) = asked?;
            self.sessions.insert(name, (session, answer.server_id));
            Ok(answer)
        };
        asked.into_iter().map(keep_session).collect()
    }
}

async fn ask(database: &Database, role: Role, earlier: Option<(Session, u32)>) -> Result<(Session, Answer)> {
    let ask_on = async |mut session: Session, server_id| {
        let links = if role == Role::Found { links(&mut session).await? } else { Vec::new() };
        match replicas_of(&mut session, &address_of(database).host).await {
            Err(lost @ Error::Server(ServerError::Disconnected(_))) => Err(lost),
            replicas => Ok((session, Answer { server_id, links, replicas })),
        }
    };
    // A connection keeps the global privileges that it began with, so only a new one shows a grant.
    if let Some((session, server_id)) = earlier
        && let Ok((session, answer)) = ask_on(session, server_id).await
        && answer.replicas.is_ok()
    {
        return Ok((session, answer));
    }
    let (mut session, ..) = database.connect_to_any().await?;
    let server_id = session.one("SELECT @@server_id").await?;
    ask_on(session, server_id).await
}

/// A walk that is under way.
struct Walk<'a> {
    reach: &'a Reach,
    survey: Survey,
    /// The replicas that each server lists.
    below: BTreeMap<u32, Vec<u32>>,
    /// Those that are listed and not yet settled, each with the address of the server that lists it.
    waiting: Vec<(Listed, String)>,
}

impl Walk<'_> {
    fn take_replicas(&mut self, server: &Database, server_id: u32, replicas: Result<Vec<Listed>>) {
        match replicas {
            Ok(_) if self.below.contains_key(&server_id) => {}
            Ok(replicas) => {
                self.below.insert(server_id, replicas.iter().map(|one| one.server_id).collect());
                self.waiting.extend(replicas.into_iter().map(|one| (one, server.to_string())));
            }
            Err(error) => self.survey.unlisted.push((server.to_string(), error)),
        }
    }

    /// Gives the next address to try for each waiting replica, and settles those that have none left.
    async fn next_attempts(
        &mut self,
        outcomes: &mut BTreeMap<(u32, Address), Option<Obstacle>>,
    ) -> Vec<(u32, Address)> {
        let (mut attempts, connected) = (Vec::<(u32, Address)>::new(), self.connected());
        'replicas: for (listed, below) in std::mem::take(&mut self.waiting) {
            let (id, port, survey) = (listed.server_id, listed.port, &mut self.survey);
            let reported = Vec::from_iter(listed.hosts.iter().map(|host| Address { host: host.clone(), port }));
            let is_ignored = self.reach.ignores(id, reported.first().filter(|_| reported.len() == 1));
            if is_ignored || survey.reached.contains_key(&id) || survey.declared.contains(&id) {
                continue;
            }
            // What is below a server that was once a replica may belong to another chain by now.
            if !connected.contains(&id) || attempts.iter().any(|(tried, _)| *tried == id) {
                self.waiting.push((listed, below));
                continue;
            }
            let (mut obstacle, mut tried) = (reported.is_empty().then_some(Obstacle::NoHost), Vec::new());
            if port == 0 {
                obstacle = Some(Obstacle::NoPort);
            }
            for reported in reported.iter().filter(|_| port != 0) {
                match self.reach.allowed(reported).await {
                    None => obstacle = Some(Obstacle::NotAllowed),
                    Some(address) if self.reach.ignores(id, Some(&address)) => continue 'replicas,
                    Some(address) if outcomes.contains_key(&(id, address.clone())) => tried.push((id, address)),
                    Some(_) if outcomes.len() + attempts.len() >= MOST_REPLICAS => obstacle = Some(Obstacle::TooMany),
                    Some(address) => {
                        attempts.push((id, address));
                        self.waiting.push((listed, below));
                        continue 'replicas;
                    }
                }
            }
            if let Some(obstacle) = obstacle.or_else(|| tried.iter().find_map(|one| outcomes.get_mut(one)?.take())) {
                survey.unreached.entry(id).or_insert(Unreached { below, hosts: listed.hosts, port, obstacle });
            }
        }
        attempts
    }

    fn connected(&self) -> BTreeSet<u32> {
        let (mut connected, mut next) = (BTreeSet::new(), Vec::from_iter(self.survey.sources.iter().copied()));
        next.extend(&self.survey.declared);
        // After a switchover, a source may follow one of its former replicas.
        let is_followed_by_a_source = |id: &&u32| self.below[id].iter().any(|one| self.survey.sources.contains(one));
        next.extend(self.below.keys().filter(is_followed_by_a_source));
        while let Some(id) = next.pop() {
            if connected.insert(id) {
                // A source goes on listing a replica that has left, until it next writes to it.
                let has_not_left = |replica: &&u32| {
                    let links = self.survey.reached.get(replica).map(|(_, links)| links);
                    links.is_none_or(|links| links.iter().any(|link| may_follow(link, |source| source == id)))
                };
                next.extend(self.below.get(&id).into_iter().flatten().filter(has_not_left));
            }
        }
        connected
    }

    fn finish(mut self) -> Survey {
        self.survey.connected = self.connected();
        let Survey { reached, unreached, .. } = &mut self.survey;
        unreached.retain(|id, _| !reached.contains_key(id));
        self.survey
    }
}
