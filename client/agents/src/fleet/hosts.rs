//! Which hosts may be connected to. A replica can report any address, and whoever answers there is sent a login.

use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use tokio::{net::lookup_host, time::timeout};

const RESOLVES_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_NAME: usize = 253;

/// A host and a port. An IPv6 address has no brackets here, and gets them when it is written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host.escape_debug(), self.port),
            false => write!(f, "{}:{}", self.host.escape_debug(), self.port),
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host_in(host)?, port.parse().ok()?)));
        parts.map(|(host, port)| Self { host, port }).ok_or("it is not HOST:PORT")
    }
}

/// An IP address or a host's name in one spelling. `None` if the text is neither.
pub(super) fn host_in(text: &str) -> Option<String> {
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"-_".contains(&letter))
    };
    (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then(|| name.to_ascii_lowercase())
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// One entry of `allow-host`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostPattern {
    /// This name, and the addresses that it has.
    Name(String),
    /// The names that end so. It begins with a dot.
    Domain(String),
    /// These addresses, and the names that have one of them.
    Network(IpNet),
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        // A name cannot end in a number, so such a text is a mistyped address.
        let is_name = |name: &String| name.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_err());
        let pattern = match (text.parse(), text.strip_prefix("*.")) {
            (Ok(network), _) => Some(Self::Network(network)),
            (_, Some(domain)) => host_in(domain).filter(is_name).map(|domain| Self::Domain(format!(".{domain}"))),
            (_, None) => host_in(text).and_then(|host| match host.parse::<IpAddr>() {
                Ok(address) => Some(Self::Network(address.into())),
                Err(_) => Some(host).filter(is_name).map(Self::Name),
            }),
        };
        pattern.ok_or("give a host's name or address without a port, *.DOMAIN, or a network such as 10.0.0.0/16")
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Domain(domain) => write!(f, "*{domain}"),
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => network.addr().fmt(f),
            Self::Network(network) => network.fmt(f),
        }
    }
}

/// The host to connect to for one that a replica has reported, or `None` if the patterns do not allow it.
///
/// A name that is allowed only for its address is replaced by that address, since the next look-up could give another.
pub(super) async fn allowed_host(patterns: &[HostPattern], reported: &str) -> Option<String> {
    let host = host_in(reported)?;
    let names_it = |pattern: &HostPattern| match pattern {
        HostPattern::Name(name) => *name == host,
        HostPattern::Domain(domain) => host.ends_with(domain),
        HostPattern::Network(network) => host.parse().is_ok_and(|address: IpAddr| network.contains(&address)),
    };
    if patterns.iter().any(names_it) {
        return Some(host);
    }
    let mut addresses = None;
    for pattern in patterns.iter().filter(|pattern| !matches!(pattern, HostPattern::Domain(_))) {
        let addresses = match &addresses {
            Some(known) => known,
            None => addresses.insert(addresses_of(&host).await),
        };
        match pattern {
            HostPattern::Network(network) => {
                if let Some(address) = addresses.iter().find(|address| network.contains(*address)) {
                    return Some(address.to_string());
                }
            }
            HostPattern::Name(name) if addresses_of(name).await.iter().any(|one| addresses.contains(one)) => {
                return Some(name.clone());
            }
            _ => {}
        }
    }
    None
}

async fn addresses_of(host: &str) -> Vec<IpAddr> {
    let found = timeout(RESOLVES_WITHIN, lookup_host((host, 0))).await.ok().and_then(Result::ok);
    found.into_iter().flatten().map(|address| address.ip().to_canonical()).collect()
}

/// One entry of `ignore-replica`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ignored {
    ServerId(u32),
    Address(Address),
}

impl FromStr for Ignored {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.parse().map(Self::ServerId).or_else(|_| text.parse().map(Self::Address));
        parsed.map_err(|_| "give a server id, or HOST:PORT")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_what_a_pattern_names_is_allowed() {
        for (pattern, reported, allowed) in [
            ("DB1.example", "db1.EXAMPLE.", Some("db1.example")),
            ("*.db.example", "a.b.db.example", Some("a.b.db.example")),
            ("*.db.example", "db.example", None),
            ("*.db.example", "notdb.example", None),
            ("*.db.example", "other/?x=.db.example", None),
            ("127.0.0.0/30", "127.0.0.3", Some("127.0.0.3")),
            ("127.0.0.0/30", "::ffff:127.0.0.3", Some("127.0.0.3")),
            ("127.0.0.0/30", "127.0.0.4", None),
            ("127.0.0.1", "localhost", Some("127.0.0.1")),
            ("localhost", "127.0.0.1", Some("localhost")),
            ("localhost", "127.0.0.2", None),
            ("[::1]", "::1", Some("::1")),
            ("127.0.0.0/8", "", None),
        ] {
            let found = allowed_host(&[pattern.parse().unwrap()], reported).await;
            assert_eq!(found.as_deref(), allowed, "{reported} under {pattern}");
        }
        for wrong in ["", "*", "10.0.0.*", "*.1", "10.0.0", "10.0.0.0/33", "db:3306", "mysql://db"] {
            assert!(wrong.parse::<HostPattern>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn an_address_is_read_as_it_is_written() {
        for text in ["db-1.example:3306", "[::1]:3307"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }
}
