//! Three hosts on a bridge, and what befalls them.

use std::time::Duration;

use ddlgate_tests::*;
use fastrand::Rng;

const ELECTION_TIMEOUT_MS: u64 = 400;

#[derive(Debug, Clone, Copy)]
pub enum Victim {
    Leader,
    Follower,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill(Victim),
    KillAll,
    Pause(Victim),
    /// Callers still reach it.
    Isolate(Victim),
    /// It sends, and hears nothing from the other nodes.
    Deafen(Victim),
    /// It hears, and the other nodes hear nothing from it.
    Mute(Victim),
    /// Between the leader and one follower, who both reach the third.
    CutLink,
    /// Its connections to the other nodes fail, while theirs to it work.
    RefuseCalls(Victim),
}

pub const FAULTS: [Fault; 14] = {
    use self::{Fault::*, Victim::*};
    [
        Kill(Leader),
        Pause(Leader),
        Isolate(Leader),
        Deafen(Leader),
        Kill(Follower),
        Mute(Leader),
        Pause(Follower),
        RefuseCalls(Leader),
        Isolate(Follower),
        KillAll,
        Deafen(Follower),
        CutLink,
        Mute(Follower),
        RefuseCalls(Follower),
    ]
};

pub struct Hosts {
    pub cluster: Cluster,
}

impl Hosts {
    pub async fn start() -> Self {
        shell("ip link add name hub type bridge; ip address add 10.9.0.254/24 dev hub; ip link set hub up");
        let mut cluster = Cluster::at((1..=3).map(|id| (id, format!("10.9.0.{id}:7450"))).collect());
        for id in 1..=3 {
            shell(&format!(
                "ip netns add n{id}; ip link add name port{id} type veth peer name eth0 netns n{id}
                 ip link set port{id} master hub up
                 nsenter --net=/run/netns/n{id} sh -ec 'ip address add 10.9.0.{id}/24 dev eth0; ip link set eth0 up'"
            ));
            let timeout = format!("--election-timeout={ELECTION_TIMEOUT_MS}ms");
            let flags = cluster.flags_of(id, &["--allow-unauthenticated", &timeout]);
            let gate =
                Gate::launch(&cluster.addresses[&id], &["nsenter", &format!("--net=/run/netns/n{id}")], flags).await;
            cluster.nodes.insert(id, gate);
        }
        cluster.until_whole().await;
        Self { cluster }
    }

    /// The next fault may come before a node has caught up from this one.
    pub async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let leader = self.cluster.leader().await;
        let follower = (leader + random.u64(..2)) % 3 + 1;
        let id_of = |victim| if matches!(victim, Victim::Leader) { leader } else { follower };
        let lasting =
            tokio::time::sleep(Duration::from_millis(random.u64(ELECTION_TIMEOUT_MS..4 * ELECTION_TIMEOUT_MS)));
        let nodes = "10.9.0.1-10.9.0.3";
        let (id, rules) = match fault {
            Fault::Kill(_) | Fault::KillAll => {
                let ids = if let Fault::Kill(victim) = fault { vec![id_of(victim)] } else { vec![1, 2, 3] };
                ids.iter().for_each(|id| self.cluster.node(*id).server.kill());
                lasting.await;
                for id in ids {
                    self.cluster.node(id).restart().await;
                }
                return;
            }
            Fault::Pause(victim) => {
                self.cluster.node(id_of(victim)).server.signal("STOP");
                lasting.await;
                return self.cluster.node(id_of(victim)).server.signal("CONT");
            }
            Fault::Isolate(victim) => {
                (id_of(victim), [format!("ip saddr {nodes} drop"), format!("ip daddr {nodes} drop")])
            }
            Fault::Deafen(victim) => (id_of(victim), [format!("ip saddr {nodes} drop"), String::new()]),
            Fault::Mute(victim) => (id_of(victim), [String::new(), format!("ip daddr {nodes} drop")]),
            Fault::CutLink => (leader, ["saddr", "daddr"].map(|field| format!("ip {field} 10.9.0.{follower} drop"))),
            Fault::RefuseCalls(victim) => (id_of(victim), [String::new(), "tcp dport 7450 drop".into()]),
        };
        let nft = |commands: &str| shell(&format!("echo '{commands}' | nsenter --net=/run/netns/n{id} nft -f -"));
        let chain = |hook, rule| format!("chain {hook} {{\ntype filter hook {hook} priority 0\n{rule}\n}}");
        nft(&format!("table inet faults {{\n{}\n{}\n}}", chain("input", &rules[0]), chain("output", &rules[1])));
        lasting.await;
        nft("delete table inet faults");
        assert!(self.cluster.nodes.values_mut().all(|node| node.server.is_running()), "a node ended in {fault:?}");
    }
}
