//! Which of several processes runs an agent. Leases live in memory, and no verdict depends on them: epochs do the fencing.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use ddlgate_core::Name;

use crate::refusal::Refusal;

/// A lease that is not renewed for so long is free.
const LIFE: Duration = Duration::from_secs(8);
const MOST_LEASES: usize = 16_384;

/// The feed, the tier and the agent. None of them has to exist.
pub type LeaseName = (Name, Name, Name);

/// The leases that one coordinator has given. `HoldLease` is its only caller.
pub struct Leases {
    began: Instant,
    /// Each with its holder, and the time of its last renewal.
    held: Mutex<BTreeMap<LeaseName, (Name, Instant)>>,
}

impl Leases {
    pub fn new(began: Instant) -> Self {
        Self { began, held: Mutex::default() }
    }

    /// Whether a lease that an earlier start or leader gave may still be in force.
    pub fn may_miss_some(&self, now: Instant) -> bool {
        now < self.began + LIFE
    }

    /// Renews the caller's lease, or gives it a free one if `may_take` says so. Returns who holds it then.
    pub fn hold(&self, name: LeaseName, caller: Name, may_take: bool, now: Instant) -> Result<Option<Name>, Refusal> {
        let mut held = self.held.lock().expect("a panic ends the process");
        let is_alive = |renewed: &Instant| now < *renewed + LIFE;
        match held.get(&name).filter(|(_, renewed)| is_alive(renewed)) {
            Some((holder, _)) if *holder != caller => return Ok(Some(holder.clone())),
            Some(_) => {}
            None if !may_take => return Ok(None),
            None if held.len() < MOST_LEASES => {}
            None => {
                held.retain(|_, (_, renewed)| is_alive(renewed));
                if held.len() >= MOST_LEASES {
                    return Err(Refusal::Overloaded("it keeps no more leases"));
                }
            }
        }
        held.insert(name, (caller.clone(), now));
        Ok(Some(caller))
    }

    /// Does nothing unless the caller holds the lease.
    pub fn release(&self, name: &LeaseName, caller: &str) {
        let mut held = self.held.lock().expect("a panic ends the process");
        if held.get(name).is_some_and(|(holder, _)| holder == caller) {
            held.remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_changes_hands_only_when_it_lapses_or_is_released() {
        let (began, name) = (Instant::now(), LeaseName::default());
        let leases = Leases::new(began);
        let hold = |caller: &str, may_take, second| {
            let holder = leases.hold(name.clone(), caller.into(), may_take, began + Duration::from_secs(second));
            holder.unwrap().unwrap_or_default()
        };
        assert_eq!([hold("b", false, 0), hold("a", true, 1), hold("b", true, 8)], ["", "a", "a"]);
        assert_eq!([hold("a", false, 8), hold("b", true, 15), hold("b", true, 16)], ["a", "a", "b"]);
        leases.release(&name, "a");
        assert_eq!(hold("a", true, 17), "b");
        leases.release(&name, "b");
        assert_eq!(hold("a", true, 17), "a");
    }
}
