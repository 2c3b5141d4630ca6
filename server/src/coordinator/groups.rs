//! The groups' state machine, which is stored, replicated and backed up like a feed. No feed can have its name.

use std::sync::Arc;

use ddlgate_core::{Command, Error, Feed, Name, Outcome};

use super::{Coordinator, Refusal, Slot, key_prefix};
use crate::commit::Ticket;

const GROUPS: &str = "";

impl Coordinator {
    /// Runs a command on the groups. Only one that `may_create` a group makes their state machine.
    pub async fn execute_on_groups<C: Command>(&self, command: &C, may_create: bool) -> Result<C::Reply, Refusal> {
        self.ensure_running()?;
        let Some(slot) = self.groups_slot(may_create) else {
            self.confirm().await?;
            return Ok(Feed::of_groups().reply.execute(command)?.reply);
        };
        let _permit = slot.admit()?;
        self.reply_when_durable(slot.live.lock().await, |live| self.run(&slot, live, command)).await
    }

    pub async fn read_groups<T>(&self, query: impl FnOnce(&Feed) -> Result<T, Error>) -> Result<T, Refusal> {
        let Some(slot) = self.groups_slot(false) else {
            self.confirm().await?;
            return Ok(query(&Feed::of_groups().reply)?);
        };
        let _permit = slot.admit()?;
        self.reply_when_durable(slot.live.lock().await, |live| Ok(query(&live.feed)?)).await
    }

    fn groups_slot(&self, creates: bool) -> Option<Arc<Slot>> {
        if !creates {
            return self.feeds().get(GROUPS).cloned();
        }
        let mut feeds = self.feeds.write().expect("a panic ends the process");
        let slot = feeds.entry(Name::new(GROUPS)).or_insert_with_key(|name| {
            let Outcome { reply: groups, changes, .. } = Feed::of_groups();
            let created = self.log.append(changes.under(&key_prefix(name)), Ticket::default());
            Slot::new(name.clone(), groups, created, &self.admission, &self.quota)
        });
        Some(slot.clone())
    }
}
