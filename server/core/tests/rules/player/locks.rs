//! The calls on DDL locks. The first argument names the caller.

use std::collections::HashMap;

use ddlgate_core::*;

use super::{Player, catalog, print, step::Step};

#[derive(Default)]
pub struct Locks {
    queue: LockQueue,
    requests: u64,
    callers: HashMap<String, (LockTicket, LockClaim)>,
}

impl Player {
    pub(super) fn answer_on_locks(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let (request_id, attempt) = (step.name("id"), step.position("attempt").0);
        match step.verb {
            "lock" => {
                let (statement, holder) = (step.statement(step.text), step.argument(0).into());
                self.locks.requests += 1;
                let id = self.locks.requests;
                let request = LockRequest { id, statement, also_changes: Vec::new(), request_id, holder, attempt };
                let Some(claim) = self.feed().claim_lock(&request)? else { return Ok(vec!["done".into()]) };
                let ticket = self.locks.queue.enter(claim.clone()).unwrap();
                self.locks.callers.insert(step.argument(0).into(), (ticket, claim));
                self.grant(step)
            }
            "grant" => self.grant(step),
            "finish" => self.run(FinishDdl { request_id, attempt, ran: step.has("ran") }).map(|()| Vec::new()),
            "unlock" => {
                let (ticket, claim) = self.locks.callers.remove(step.argument(0)).unwrap();
                self.locks.queue.leave(ticket);
                self.run(claim.release()).map(|()| Vec::new())
            }
            "stored-locks" => Ok(vec![self.feed().held_locks().count().to_string()]),
            "same" => {
                let [one, other] = [0, 1].map(|n| &self.locks.callers[step.argument(n)].1);
                Ok(vec![one.is_same_attempt(other).to_string()])
            }
            _ => Ok(vec![holders(&self.locks.queue.list())]),
        }
    }

    fn grant(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let (ticket, claim) = self.locks.callers[step.argument(0)].clone();
        let (ahead, _) = self.locks.queue.ahead_of(ticket);
        if !ahead.is_empty() {
            return Ok(vec![format!("behind {}", holders(&ahead))]);
        }
        Ok(vec![self.run(claim)?.map_or("done".into(), |grant| {
            let tables = print::list(grant.tables.iter().map(catalog::version));
            format!("granted{}: {tables}", if grant.in_doubt { " in doubt" } else { "" })
        })])
    }
}

fn holders(locks: &[LockView]) -> String {
    print::list(locks.iter().map(|lock| format!("{}{}", lock.holder, if lock.held { " (held)" } else { "" })))
}
