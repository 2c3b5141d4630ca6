//! What a token's roles and limits allow.

use std::collections::BTreeSet;

use super::{Denial, methods::Need, target::Target};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Reader,
    Producer,
    Consumer,
    Admin,
    Peer,
}

/// What one token of the access file may do. The access layer asks it when a call begins, and for each message.
#[derive(Debug)]
pub struct Grant {
    pub name: String,
    pub roles: Vec<Role>,
    /// `None`: all of them.
    pub feeds: Option<BTreeSet<String>>,
    pub tiers: Option<BTreeSet<String>>,
}

impl Grant {
    pub fn covers_feed(&self, feed: &str) -> bool {
        self.feeds.as_ref().is_none_or(|feeds| feeds.contains(feed))
    }

    /// Whether it is one of those that report or run statements.
    pub fn needs_passwords(&self) -> bool {
        self.permit_role(Need::ProduceOrConsume, false).is_ok()
    }

    /// What can be told before the request's message has come.
    pub fn permit_method(&self, need: Need) -> Result<(), Denial> {
        self.permit_role(need, true)
    }

    pub fn permit(&self, need: Need, target: &Target) -> Result<(), Denial> {
        let need = match need {
            Need::SpeakForAgent if target.tier.is_empty() => Need::Produce,
            Need::SpeakForAgent => Need::Consume,
            other => other,
        };
        self.permit_role(need, target.dry_run)?;
        if need == Need::AnyToken {
            return Ok(());
        }
        if let Some(feeds) = self.feeds.as_ref().filter(|feeds| !feeds.contains(&target.feed)) {
            return Err(self.denial(format!("is limited to calls that name one of the feeds {feeds:?}")));
        }
        let may_concern_whole_feed = match need {
            Need::Read | Need::ProduceOrConsume => true,
            // An admin of some tiers must not write what all tiers depend on.
            Need::Produce => self.roles.contains(&Role::Producer),
            _ => false,
        };
        match &self.tiers {
            Some(_) if target.tier.is_empty() && may_concern_whole_feed => Ok(()),
            Some(tiers) if !tiers.contains(&target.tier) => {
                Err(self.denial(format!("is limited to calls that name one of the tiers {tiers:?}")))
            }
            _ => Ok(()),
        }
    }

    fn permit_role(&self, need: Need, is_dry_run: bool) -> Result<(), Denial> {
        let (enough, wanted): (&[Role], _) = match need {
            Need::Nothing | Need::AnyToken | Need::Read => return Ok(()),
            Need::ConsumeOrDryRun if is_dry_run => return Ok(()),
            Need::Produce => (&[Role::Producer], "producer"),
            Need::Consume | Need::ConsumeOrDryRun => (&[Role::Consumer], "consumer"),
            Need::ProduceOrConsume | Need::SpeakForAgent => (&[Role::Producer, Role::Consumer], "producer or consumer"),
            Need::Administer => (&[], "admin"),
            // An admin may do anything to the feeds, but a node's word can split the cluster's history.
            Need::Peer if self.roles.contains(&Role::Peer) => return Ok(()),
            Need::Peer => return Err(self.denial("lacks the role peer, which only a cluster's nodes have".into())),
            Need::Closed => return Err(Denial::WrongRole("no role may call this method; report it as a bug".into())),
        };
        if self.roles.iter().any(|role| *role == Role::Admin || enough.contains(role)) {
            return Ok(());
        }
        Err(self.denial(format!("lacks the role {wanted}, which this call needs")))
    }

    fn denial(&self, problem: String) -> Denial {
        Denial::WrongRole(format!("token {:?} {problem}; use another token, or change the access file", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_without_a_role_is_closed_even_to_an_admin() {
        let admin = Grant { name: "root".into(), roles: vec![Role::Admin], feeds: None, tiers: None };
        let need = Need::of("ddlgate.v1.QueryService", "AddedLater");
        assert!(admin.permit_method(need).is_err());
        assert!(admin.permit(need, &Target::default()).is_err());
    }
}
