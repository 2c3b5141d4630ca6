//! Keeps the leases by which two processes with the same file are active and standby.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_client::{AgentName, Backoff, Client};
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_local},
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};

use crate::output::printable;

/// The coordinator lets a lease lapse after 8 s.
const RENEW_EVERY: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_secs(1);
const ANSWERS_WITHIN: Duration = Duration::from_secs(5);
const RELEASES_WITHIN: Duration = Duration::from_secs(1);

/// What the coordinator has last said of a lease.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    /// It stays so while the coordinator is away, since a guard has work to do then too.
    pub is_held: bool,
    /// Whether the last call was answered.
    pub is_confirmed: bool,
}

/// A share in one lease. The process asks for the lease, or keeps it, for as long as it has a share, and then frees it.
#[derive(Clone)]
pub struct Lease(watch::Receiver<Standing>);

impl Lease {
    pub fn standing(&self) -> Standing {
        *self.0.borrow()
    }

    pub async fn until_held(&mut self) {
        self.until(|standing| standing.is_held && standing.is_confirmed).await;
    }

    pub async fn until_lost(&mut self) {
        self.until(|standing| !standing.is_held).await;
    }

    async fn until(&mut self, is_wanted: impl FnMut(&Standing) -> bool) {
        if self.0.wait_for(is_wanted).await.is_err() {
            std::future::pending().await
        }
    }
}

/// All the leases of this process.
pub struct Leases {
    client: Client,
    holder: String,
    /// Renewals are counted from here, so that they go out together.
    began: Instant,
    keepers: BTreeMap<[String; 3], (watch::Sender<Standing>, JoinHandle<()>)>,
}

impl Leases {
    pub fn new(client: Client) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let holder = format!("{}, process {} ({:08x})", host.trim(), std::process::id(), fastrand::u32(..));
        Self { client: client.with_patience(Duration::ZERO), holder, began: Instant::now(), keepers: BTreeMap::new() }
    }

    pub fn share_in(&mut self, name: &AgentName) -> Lease {
        self.keepers.retain(|_, (_, keeper)| !keeper.is_finished());
        let key = [name.feed.clone(), name.tier.clone(), name.agent.clone()];
        match self.keepers.remove(&key) {
            Some(keeper) if !keeper.0.is_closed() => Lease(self.keepers.entry(key).or_insert(keeper).0.subscribe()),
            ending => {
                let (standing, share) = watch::channel(Standing::default());
                let keeper = Keeper { client: self.client.clone(), name: name.clone(), holder: self.holder.clone() };
                let task = keeper.run(standing.clone(), self.began, ending.map(|(_, task)| task));
                self.keepers.insert(key, (standing, spawn_local(task)));
                Lease(share)
            }
        }
    }

    /// The tasks that keep the leases. Each ends once its lease has lost its last share, and has been freed.
    pub fn take_keepers(&mut self) -> impl Iterator<Item = JoinHandle<()>> {
        std::mem::take(&mut self.keepers).into_values().map(|(_, task)| task)
    }
}

struct Keeper {
    client: Client,
    name: AgentName,
    holder: String,
}

impl Keeper {
    /// `earlier` is a keeper of the same lease that is freeing it.
    async fn run(self, standing: watch::Sender<Standing>, began: Instant, earlier: Option<JoinHandle<()>>) {
        if let Some(earlier) = earlier {
            let _ = earlier.await;
        }
        tokio::select! {
            () = self.keep(&standing, began) => {}
            () = standing.closed() => {}
        }
        if standing.borrow().is_held {
            let _ = timeout(RELEASES_WITHIN, self.client.release_lease(&self.name, &self.holder)).await;
        }
    }

    async fn keep(&self, standing: &watch::Sender<Standing>, began: Instant) {
        let AgentName { feed, tier, .. } = &self.name;
        let (mut renewals, mut warnings, mut last_holder) = (interval_at(began, RENEW_EVERY), Backoff::new(), None);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let was_held = standing.borrow().is_held;
            let answer = match timeout(ANSWERS_WITHIN, self.client.hold_lease(&self.name, &self.holder, was_held)).await
            {
                Ok(answer) => answer.map_err(|error| error.to_string()),
                Err(_) => Err("the coordinator does not answer".into()),
            };
            let now = match answer {
                Ok(holder) => {
                    let is_held = holder.as_ref() == Some(&self.holder);
                    match holder.as_deref().filter(|_| holder != last_holder) {
                        Some(_) if is_held => tracing::info!(feed, tier, "this process is the active one"),
                        Some(active) => tracing::info!(feed, tier, active, "another process is active; standing by"),
                        None => {}
                    }
                    last_holder = holder.or(last_holder);
                    Standing { is_held, is_confirmed: true }
                }
                Err(error) => {
                    if warnings.is_news("") {
                        tracing::warn!(feed, tier, "cannot ask which process is active: {}", printable(&error));
                    }
                    Standing { is_held: was_held, is_confirmed: false }
                }
            };
            standing.send_if_modified(|before| std::mem::replace(before, now) != now);
            match now.is_held && now.is_confirmed {
                true => drop(renewals.tick().await),
                false => sleep(ASK_EVERY).await,
            }
        }
    }
}
