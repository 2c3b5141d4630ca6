//! The file of `ddlgate run`. Its keys are the flags' own names, and the flags' own definitions read them.

mod agent;
mod chain;
mod section;

use std::{fs, io::Read, net::SocketAddr, path::Path, time::Duration};

use ddlgate_agents::fleet::Chain;
use ddlgate_client::{AgentName, ConsumerName};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::{
    agent::{Agent, Work},
    chain::Access,
};
use self::{
    chain::{Discovery, Keys, Servers, Verification},
    section::{File, Section, flags_of},
};
use crate::{Result, apply, binlog, connect::Connect, login::Login, publish, replica, storage};

const TIER_KINDS: [&str; 4] = ["replica", "apply", "publish", "storage"];
/// The coordinator's limit.
const NAME_BYTES: usize = 256;
/// A file of a thousand feeds is far smaller.
const FILE_BYTES: u64 = 16 << 20;

/// What holds for the whole process. A flag or its variable overrides the file's key.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Process {
    /// Serve /health, /live and /metrics at this address, without authentication
    #[arg(long, env = "DDLGATE_RUN_HTTP_LISTEN", value_name = "IP:PORT")]
    pub http_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub login: Login,
}

/// A file without a mistake. Every file that it names could be read, and nothing has been connected to.
pub struct Config {
    pub connect: Connect,
    pub http_listen: Option<SocketAddr>,
    pub agents: Vec<Agent>,
}

/// The file's text, without a byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    let decode = |file: fs::File| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    match fs::File::open(path).and_then(|file| decode(file).take(FILE_BYTES).read_to_string(&mut text)) {
        Ok(bytes) if (bytes as u64) < FILE_BYTES => Ok(text),
        Ok(_) => Err(format!("{path:?} is too large to be such a file; check --config").into()),
        Err(error) => {
            Err(format!("cannot read {path:?}: {error}; give a file in UTF-8, as `ddlgate init` writes it").into())
        }
    }
}

/// The names of the feeds in a text that may have none.
pub fn feeds_in(path: &Path, text: &str) -> Result<Vec<String>> {
    let file = File { path, text };
    let top = file.top()?;
    Ok(feeds_of(&Section::top(file, top.get_ref()))?.iter().map(|feed| feed.name.into()).collect())
}

fn feeds_of<'a>(top: &Section<'a>) -> Result<Vec<Section<'a>>> {
    top.tables("feed", "[feed.NAME]")
}

impl Config {
    pub fn load(path: &Path, connect: &Connect, flags: &Process) -> Result<Self> {
        Self::parse(path, &read(path)?, connect, flags)
    }

    /// Paths in the text count from the folder of `path`.
    pub fn parse(path: &Path, text: &str, connect: &Connect, flags: &Process) -> Result<Self> {
        let file = File { path, text };
        let top = file.top()?;
        let top = Section::top(file, top.get_ref());
        top.allow_only(&[&flags_of::<Connect>(), &flags_of::<Process>()], &["feed"])?;
        let (connect, process) = (connect.clone().or(top.flags(&[])?), top.flags::<Process>(&[])?);
        connect.clone().client().map_err(|error| top.mistake_in(&flags_of::<Connect>(), error))?;
        let login = flags.login.clone().or(&process.login);
        let mut agents = Vec::new();
        for feed in feeds_of(&top)? {
            agents.extend(agents_of(&feed, &login)?);
        }
        if agents.is_empty() {
            return Err(format!("{} has no feed; add one with `ddlgate init`", path.display()).into());
        }
        Ok(Self { connect, http_listen: flags.http_listen.or(process.http_listen), agents })
    }
}

fn agents_of(feed: &Section, login: &Login) -> Result<Vec<Agent>> {
    let (of_producer, of_chain) = (flags_of::<binlog::Args>(), flags_of::<Keys>());
    feed.allow_only(&[&of_producer, &of_chain, &flags_of::<Login>()], &TIER_KINDS)?;
    check_name(feed)?;
    let login = feed.flags::<Login>(&[])?.or(login);
    let has_producer = feed.has_any_of(&of_producer) || feed.has_any_of(&of_chain);
    let producer = has_producer.then(|| feed.flags::<binlog::Args>(&[("feed", feed.name)])).transpose()?;
    let sources = producer.as_ref().map_or(&[][..], |producer| &producer.source);

    let mut agents: Vec<Agent> = Vec::new();
    for kind in TIER_KINDS {
        for tier in feed.tables(kind, &format!("[feed.NAME.{kind}.TIER]"))? {
            if agents.iter().any(|other| other.tier == tier.name) {
                return Err(tier.mistake(format!("the feed has another tier {:?}; rename one", tier.name)));
            }
            if kind == "storage" && has_producer {
                return Err(tier.mistake("a changefeed cannot share a feed with a source; give it a feed of its own"));
            }
            agents.push(checked(&tier, tier_agent(feed.name, kind, &tier, sources, &login)?)?);
        }
    }
    match producer {
        Some(producer) => agents.extend(producer_and_helpers(feed, producer, login, &agents)?),
        None if agents.is_empty() => return Err(feed.mistake("this feed has no agent; give it a source or a tier")),
        None => {}
    }
    Ok(agents)
}

fn tier_agent(feed: &str, kind: &str, tier: &Section, sources: &[String], login: &Login) -> Result<Agent> {
    fn read<A: clap::Args>(tier: &Section, defaults: &[(&str, &str)]) -> Result<A> {
        tier.allow_only(&[&flags_of::<A>(), &flags_of::<Login>()], &[])?;
        tier.flags(defaults)
    }
    check_name(tier)?;
    let mut defaults = vec![("feed", feed), ("tier", tier.name)];
    defaults.extend(sources.iter().map(|url| ("source", url.as_str())));
    let login = tier.flags::<Login>(&[])?.or(login);
    let work = match kind {
        "replica" => Work::Replica(read(tier, &defaults)?, login),
        "apply" => Work::Apply(read::<apply::Args>(tier, &defaults)?, login),
        "publish" => Work::Publish(read::<publish::Args>(tier, &defaults)?, login),
        _ => Work::Storage(read::<storage::Args>(tier, &defaults)?, login),
    };
    Ok(Agent { feed: feed.into(), tier: tier.name.into(), lease: ConsumerName::new(feed, tier.name).into(), work })
}

fn producer_and_helpers(feed: &Section, args: binlog::Args, login: Login, tiers: &[Agent]) -> Result<Vec<Agent>> {
    let keys: Keys = feed.flags(&[])?;
    let declared = tiers.iter().filter_map(|agent| match &agent.work {
        Work::Replica(replica::Args { replica, .. }, login) => {
            Some((agent.tier.clone(), replica.clone(), login.clone()))
        }
        _ => None,
    });
    let servers = Servers::new(&args.source, &login, &keys, declared.collect()).map_err(|error| feed.mistake(error))?;
    let lease = AgentName::producer(feed.name, args.producer.clone().unwrap_or_default());
    let mut works = vec![Work::Binlog(args, login)];
    if let Some(every) = keys.verify_every.map(Duration::from_secs) {
        works.push(Work::Verify(Verification {
            servers: servers.clone(),
            every,
            databases: keys.verify_database.clone(),
        }));
    }
    if !keys.no_discovery {
        let taken_tiers = tiers.iter().map(|agent| agent.tier.clone()).collect();
        works.push(Work::Discovery(Discovery { servers, keys, taken_tiers }));
    }
    let agent = |work| checked(feed, Agent { feed: feed.name.into(), tier: String::new(), lease: lease.clone(), work });
    works.into_iter().map(agent).collect()
}

fn checked(section: &Section, agent: Agent) -> Result<Agent> {
    agent.prepare(&Chain::default()).map_err(|error| section.mistake(error))?;
    Ok(agent)
}

fn check_name(section: &Section) -> Result<()> {
    match section.name.len() {
        1..=NAME_BYTES => Ok(()),
        _ => Err(section.mistake(format!("this name will not do; give one of 1 to {NAME_BYTES} bytes"))),
    }
}
