//! An operator's calls, and compaction. A repair answers with its summary.

use std::time::Duration;

use ddlgate_core::schema::compatibility::Compatibility;
use ddlgate_core::*;

use super::{Player, pages, print, step::Step};

fn seconds(count: Position) -> Timestamp {
    Timestamp { seconds: count.0 as i64, nanos: 0 }
}

impl Player {
    pub fn repair_of(&self, call: &str) -> Repair<Fix> {
        let step = Step::parse(call);
        repair(&step, fix(&step).unwrap())
    }

    pub(super) fn answer_on_repairs(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let at = |n| Position(step.argument(n).parse().unwrap());
        if let Some(fix) = fix(step) {
            let once = Once { id: step.name("call"), command: repair(step, fix) };
            let Repaired { changed, summary, .. } = self.run(once)?;
            return Ok(vec![if changed { summary } else { format!("unchanged: {summary}") }]);
        }
        match step.verb {
            "rewind" | "lost-tail" => {
                let (resume_token, new_incarnation) = (step.name("token"), format!("after {}", at(0)).into());
                let spared_replicas = step.names("spare");
                let to = RewindPoint {
                    position: at(0),
                    resume_token,
                    spared_replicas,
                    new_incarnation,
                    ..Default::default()
                };
                let rewound = if step.verb == "rewind" {
                    let rewound = self.run(repair(step, Rewind { to, incarnation: step.name("of") }))?.reply;
                    Rewound { is_done: !step.has("dry"), ..rewound }
                } else {
                    let (may_rewind, dead_replicas) = (step.has("may-rewind"), step.names("dead"));
                    self.run(ReportLostTail { producer: self.producer(step), to, may_rewind, dead_replicas })?
                };
                Ok(vec![print::rewound(&rewound)])
            }
            "reset" => {
                let checkpoint = step.option("at").map(|_| step.position("at"));
                let (tier, request_id) = (step.argument(0).into(), step.name("id"));
                let reset = ResetTier { tier, checkpoint, request_id, ..Default::default() };
                Ok(vec![format!("checkpoint {}", self.run(repair(step, reset))?.reply)])
            }
            "restore" => {
                let restore = Restore { new_incarnation: "restored".into(), now: seconds(step.position("now")) };
                Ok(vec![self.run(repair(step, restore))?.summary])
            }
            "audit" => {
                let entry = |AuditView { number, entry, .. }: &AuditView| {
                    format!("{number} {} by {}", entry.action, entry.operator)
                };
                let summary = |AuditView { entry, .. }: &AuditView| format!("{}: {}", entry.action, entry.summary);
                let print = |one: &_| if step.has("summaries") { summary(one) } else { entry(one) };
                pages(step, |paging| self.feed().list_audit_entries(&paging), print)
            }
            "sweep" => {
                let retention = step.option("keep").map(|_| Duration::from_secs(step.position("keep").0));
                while self.run(CompactionStep { retention, now: seconds(step.position("now")) })? {}
                let Status { compacted_through, history_pin, .. } = self.feed().status();
                let pin = history_pin.map(|pin| match pin {
                    Pin::Tier(tier) => format!(", pinned by {tier}"),
                    Pin::NotUnderstood(id) => format!(", pinned by ddl {}", id.position),
                });
                Ok(vec![format!("through {compacted_through}{}", pin.unwrap_or_default())])
            }
            "give-up" => {
                let has_some = self.feed().has_history_to_give_up();
                assert_eq!(self.run(GiveUpHistory)?, has_some);
                Ok(vec![if has_some {
                    format!("through {}", self.feed().status().compacted_through)
                } else {
                    "nothing".into()
                }])
            }
            "quota" => {
                self.fullness =
                    Some(Share { quota_bytes: 100, own_bytes: at(0).0, others_bytes: 0, feeds: 1 }.fullness());
                Ok(Vec::new())
            }
            _ => self.answer_on_catalog(step),
        }
    }
}

pub fn repair<A>(step: &Step, action: A) -> Repair<A> {
    let reason = step.option("reason").unwrap_or("why").into();
    Repair { action, operator: "me".into(), reason, dry_run: step.has("dry"), now: Timestamp::default() }
}

fn fix(step: &Step) -> Option<Fix> {
    let at = |n| Position(step.argument(n).parse().unwrap());
    let id = |n| DdlId { position: at(n), ordinal: 0 };
    let names = || step.argument(0).split_once('/').unwrap_or((step.argument(0), ""));
    let (tier, consumer) = (|| Name::from(names().0), || Name::from(names().1));
    Some(match step.verb {
        "skip" => Fix::SkipDdl { tier: tier(), id: id(1) },
        "replace" => Fix::ReplaceDdl { tier: tier(), id: id(1), sql: step.text.into() },
        "approve" => Fix::ApproveDdl { tier: tier(), id: id(1) },
        "revert" => Fix::RevertDdl { tier: tier(), id: id(1) },
        "policy" => Fix::SetTierPolicy { tier: tier(), needs_approval: Some(step.has("on")), compatibility: None },
        "demand" => {
            let compatibility = Compatibility::ALL.into_iter().find(|level| level.to_string() == step.argument(1));
            Fix::SetTierPolicy { tier: tier(), needs_approval: None, compatibility }
        }
        "name" => Fix::NameDdlTables { id: id(0), tables: step.tables() },
        "pass-event" => Fix::PassEvent { producer: step.name("by"), watermark: at(0), tables: step.tables() },
        "abort-alter" => Fix::AbortAlter { start: at(0) },
        "dismiss" => Fix::DismissKey { tier: tier(), consumer: consumer(), key: step.keys().remove(0) },
        "add-producer" => Fix::AddProducer { producer: step.argument(0).into() },
        "retire-producer" => Fix::RetireProducer { producer: step.argument(0).into() },
        "add" => Fix::AddConsumer { tier: tier(), consumer: consumer() },
        "retire" => Fix::RetireConsumer(Retirement {
            tier: tier(),
            consumer: consumer(),
            successor: step.name("to"),
            dismiss_pending: step.has("dismiss"),
            now: Timestamp::default(),
        }),
        "request-snapshots" => Fix::RequestSnapshots { tier: tier(), tables: step.tables() },
        "delete-tier" => Fix::DeleteTier { tier: tier() },
        "delete-feed" => Fix::DeleteFeed,
        "compact" => Fix::Compact { through: step.position("through") },
        _ => return None,
    })
}
