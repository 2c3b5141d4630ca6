//! Which of several servers to read. It does no I/O.
//!
//! The *leader* is the server whose log was read last. It is left only for one that was promoted, and never for a
//! relay: a relay's log shows none of the leader's restarts, and a stray write on it must not become part of the feed.

use ddlgate_mysql::replication::LinkState;

use super::{
    Progress,
    executed::{ExecutedGtids, Writer},
    server::Server,
};

/// Why a server is not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Passed {
    #[error("has not begun to write")]
    Idle,
    #[error("is read_only")]
    ReadOnly,
    #[error("is read_only, and lacks part of the feed")]
    Behind,
    #[error("has none of this feed's transactions; check --source")]
    Unrelated,
    #[error("does not log what it replicates, so it cannot take over; start it with --log-slave-updates")]
    LogsNothing,
    #[error(
        "has transactions of its own, but is set to replicate; if it is the primary now, run STOP REPLICA and RESET \
         REPLICA ALL on it"
    )]
    Attached,
    #[error("has the server id of another source; give each server once, and an id of its own")]
    SameId,
    #[error("takes writes, and so does another; make the one that is not the primary read_only, or stop it")]
    Rival,
    #[error(
        "wrote part of the feed, and lacks what followed; to go back to it and lose that, give it as the only --source"
    )]
    LeftBehind,
}

pub(super) struct Choice {
    pub chosen: Option<usize>,
    /// For each of the servers. It says nothing about the chosen one.
    pub passed: Vec<Passed>,
}

pub(super) fn choose(servers: &[&Server], progress: &Progress, all_answered: bool) -> Choice {
    let view = View { servers, feed: progress.executed(), progress };
    let leader = match progress.failover.source {
        Some(id) => servers.iter().position(|server| server.id == id),
        None => view.first_leader(all_answered),
    };
    let verdicts: Vec<_> = servers.iter().map(|server| view.judge(server, leader.map(|n| servers[n]))).collect();
    let promoted: Vec<usize> = (0..servers.len()).filter(|n| verdicts[*n].is_ok()).collect();
    // A leader that crashed may have come back read_only, with its tail cut, for another to be promoted.
    let can_lead = |n: &usize| !servers[*n].is_read_only || servers[*n].executed.has_all_of(&view.feed);
    let chosen = if promoted.is_empty() { leader.filter(can_lead) } else { view.furthest(&promoted) };
    let passed = verdicts.iter().enumerate().map(|(n, verdict)| match verdict {
        _ if Some(n) == leader && !can_lead(&n) => Passed::Behind,
        _ if Some(n) == leader => Passed::Rival,
        verdict => verdict.err().unwrap_or(Passed::Rival),
    });
    Choice { chosen, passed: passed.collect() }
}

struct View<'a> {
    servers: &'a [&'a Server],
    progress: &'a Progress,
    feed: ExecutedGtids,
}

impl View<'_> {
    fn is_related(&self, server: &Server) -> bool {
        self.feed.end.position() == 0 || server.executed.common_with(&self.feed).position() > 0
    }

    /// The first one that has all that the others have.
    fn furthest(&self, among: &[usize]) -> Option<usize> {
        let executed = |n: &usize| &self.servers[*n].executed;
        among.iter().copied().find(|one| among.iter().all(|other| executed(one).has_all_of(executed(other))))
    }

    /// For a feed that is new or was rewound.
    fn first_leader(&self, all_answered: bool) -> Option<usize> {
        let those = |holds: &dyn Fn(&Server) -> bool| -> Vec<usize> {
            (0..self.servers.len()).filter(|n| self.is_related(self.servers[*n]) && holds(self.servers[*n])).collect()
        };
        let wrote_last = |server: &Server| server.executed.end.gtids().any(|gtid| gtid.server == server.id);
        let primaries = those(&|server| !server.is_read_only && server.replicates_from_nothing());
        if !primaries.is_empty() {
            return self.furthest(&primaries);
        }
        // They replicate from each other, or from a server that is not listed.
        let is_on_top = |server: &Server| !self.servers.iter().any(|other| server.receives_from(other));
        let may_be_primary = |server: &Server| all_answered || self.link(server) != Some(LinkState::Connected);
        let mut ranked = those(&|server| !server.is_read_only && wrote_last(server) && may_be_primary(server));
        if all_answered {
            ranked.extend(those(&|server| is_on_top(server)));
            ranked.extend(those(&|server| !server.is_read_only));
        }
        ranked.first().copied()
    }

    /// The state of the connection that brings the feed, if it has any connection.
    fn link(&self, server: &Server) -> Option<LinkState> {
        let is_in_line = |id| {
            self.progress.failover.source == Some(id)
                || self.servers.iter().any(|other| other.id == id)
                || self.feed.gtids().any(|gtid| gtid.server == id)
        };
        let states = server.links.iter().flatten().map(|link| {
            let brings_another_feed = !link.name.is_empty() && link.source_id != 0 && !is_in_line(link.source_id);
            if brings_another_feed { LinkState::Stopped } else { link.state }
        });
        states.max()
    }

    /// Whether the leader is only a relay of this one, as when it was the only source before.
    fn is_above(&self, server: &Server, leader: &Server) -> bool {
        let is_primary = server.replicates_from_nothing() && !server.is_read_only;
        let has_all = server.executed.has_all_of(&leader.executed) && server.executed.has_all_of(&self.feed);
        let wrote_the_feed = self.feed.has_more_by(server.writer, &ExecutedGtids::default());
        is_primary && has_all && wrote_the_feed && self.link(leader) == Some(LinkState::Connected)
    }

    /// Whether it was promoted. The more it still looks like a replica, the more it takes.
    fn judge(&self, server: &Server, leader: Option<&Server>) -> Result<(), Passed> {
        // The feed may have its transactions already, by way of the leader.
        let is_promoted = self.progress.failover.promoted == Some(server.id) && server.executed.has_all_of(&self.feed);
        if leader.is_some_and(|leader| leader.id == server.id) {
            return Err(Passed::SameId);
        } else if leader.is_some_and(|leader| self.is_above(server, leader)) {
            return Ok(());
        } else if !server.logs_what_it_applies && !server.replicates_from_nothing() {
            return Err(Passed::LogsNothing);
        } else if !self.is_related(server) {
            return Err(if server.executed.end.position() == 0 { Passed::Idle } else { Passed::Unrelated });
        } else if server.is_read_only {
            return Err(Passed::ReadOnly);
        } else if !is_promoted && !server.has_written_beyond(&self.feed) {
            return Err(Passed::Idle);
        } else if server.executed.was_left_behind(server.writer, &self.feed) {
            return Err(Passed::LeftBehind);
        }

        let is_mysql = matches!(server.writer, Writer::Uuid(_));
        let took_over = is_promoted || server.executed.shows_takeover_by(server.id, &self.feed);
        let leader_is_out = leader.is_none_or(|leader| leader.is_read_only);
        let leader_follows = took_over && leader.is_some_and(|leader| leader.receives_from(server));
        let has_all_of_leader = leader.is_some_and(|leader| server.executed.has_all_of(&leader.executed));
        let (has_its_place, otherwise) = match self.link(server) {
            None => (leader_is_out || leader_follows || has_all_of_leader, Passed::Rival),
            Some(LinkState::Stopped) => (leader_follows || leader_is_out && (took_over || is_mysql), Passed::Attached),
            Some(LinkState::Retrying) => (leader_follows || leader_is_out && took_over, Passed::Attached),
            // Two MySQL servers that follow each other may both write for good.
            Some(LinkState::Connected) => (leader_follows && (leader_is_out || !is_mysql), Passed::Attached),
        };
        if has_its_place { Ok(()) } else { Err(otherwise) }
    }
}
