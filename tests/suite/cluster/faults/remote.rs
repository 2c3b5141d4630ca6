//! The simulation's commands as calls to any of the nodes.

use std::{any::Any, collections::BTreeMap, time::Duration};

use ddlgate_core::*;
use ddlgate_proto::v1::{self as wire, key::Kind, repair_service_client::RepairServiceClient, watch_response::State};
use fastrand::Rng;
use tokio::{runtime::Handle, time::timeout};
use tonic::{Response, Status};
use tonic_types::StatusExt;

use super::model::{Answer, Progress, Remote};
use crate::raw::Raw;

/// Shorter than most faults, so that calls which were given up arrive late.
const GIVE_UP_AFTER: Duration = Duration::from_millis(700);

pub struct Nodes {
    runtime: Handle,
    nodes: Vec<Raw>,
    current: usize,
    feed: String,
    random: Rng,
}

/// A request for the feed, with defaults for what is not given.
macro_rules! request {
    ($nodes:expr, $request:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "only some requests have further fields")]
        let request = wire::$request { feed: $nodes.feed.clone(), $($field: $value.into(),)* ..Default::default() };
        request
    }};
}

/// Makes the call, and gives the core's reply for its answer.
macro_rules! call {
    ($nodes:expr, $service:ident.$method:ident($($request:tt)*), $reply:expr) => {{
        let (request, node) = (request!($nodes, $($request)*), $nodes.any());
        $nodes.answer(async { node.$service().$method(request).await }).map(|answer| answer.map($reply))
    }};
}

impl Raw {
    fn repair(&self) -> RepairServiceClient<tonic::transport::Channel> {
        RepairServiceClient::new(self.0.clone())
    }
}

impl Nodes {
    pub fn new(runtime: &Handle, addresses: &BTreeMap<u64, String>, seed: u64) -> Self {
        let _inside = runtime.enter();
        let nodes = addresses.values().map(|address| Raw::at(address)).collect();
        Self { runtime: runtime.clone(), nodes, current: 0, feed: format!("seed-{seed}"), random: Rng::with_seed(seed) }
    }

    fn any(&mut self) -> Raw {
        self.current += usize::from(self.random.u8(..50) == 0);
        self.nodes[self.current % self.nodes.len()].clone()
    }

    fn answer<T>(&mut self, call: impl Future<Output = Result<Response<T>, Status>>) -> Answer<T> {
        let status = match self.runtime.block_on(async { timeout(GIVE_UP_AFTER, call).await }) {
            Ok(Ok(reply)) => return Some(Ok(reply.into_inner())),
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded(""),
        };
        let (position, text) = (Position::ZERO, status.message().to_owned());
        Some(Err(match status.get_details_error_info().map(|info| info.reason).as_deref() {
            None | Some("NO_LEADER" | "STOPPING") => {
                self.current += 1;
                std::thread::sleep(Duration::from_millis(5));
                return None;
            }
            Some("FENCED") => Error::Fenced { role: "agent", name: text.into() },
            Some("NOT_RELEASED") => Error::NotReleased { key: String::new(), why: text },
            Some("NOT_STABLE" | "SCHEMA_UNKNOWN") => Error::NotStable { field: "position", position, stable: position },
            Some(_) => Error::invalid(text, ""),
        }))
    }

    fn produce(&mut self, command: &dyn Any) -> Option<Answer<Box<dyn Any>>> {
        Some(if let Some(JoinProducer { producer, .. }) = command.downcast_ref() {
            call!(self, producer.join_producer(JoinProducerRequest { producer: producer.as_str() }), |joined| {
                let (epoch, watermark) = (Epoch(joined.epoch), Position(joined.watermark));
                boxed(JoinedProducer {
                    epoch,
                    watermark,
                    resume_token: "".into(),
                    incarnation: joined.incarnation.into(),
                })
            })
        } else if let Some(AdvanceWatermark { producer: by, watermark, .. }) = command.downcast_ref() {
            call!(
                self,
                producer.advance_watermark(AdvanceWatermarkRequest {
                    producer: by.name.as_str(),
                    epoch: by.epoch.0,
                    watermark: watermark.0
                }),
                |reply| boxed(Position(reply.stable_watermark))
            )
        } else if let Some(RegisterDdl { producer: by, id, statement, .. }) = command.downcast_ref() {
            call!(
                self,
                producer.register_ddl(RegisterDdlRequest {
                    producer: by.name.as_str(),
                    epoch: by.epoch.0,
                    position: id.position.0,
                    statement: statement_out(statement)
                }),
                |reply| boxed(reply.already_registered)
            )
        } else if let Some(StartAlter { producer: by, position, statement, origin_server }) = command.downcast_ref() {
            call!(
                self,
                producer.start_alter(StartAlterRequest {
                    producer: by.name.as_str(),
                    epoch: by.epoch.0,
                    position: position.0,
                    statement: statement_out(statement),
                    origin_server: origin_server.as_str()
                }),
                |_| boxed(())
            )
        } else if let Some(CommitAlter { producer: by, position, start, statement }) = command.downcast_ref() {
            call!(
                self,
                producer.commit_alter(CommitAlterRequest {
                    producer: by.name.as_str(),
                    epoch: by.epoch.0,
                    position: position.0,
                    start_position: start.0,
                    statement: statement_out(statement)
                }),
                |_| boxed(())
            )
        } else if let Some(RollbackAlter { producer: by, position, start }) = command.downcast_ref() {
            call!(
                self,
                producer.rollback_alter(RollbackAlterRequest {
                    producer: by.name.as_str(),
                    epoch: by.epoch.0,
                    position: position.0,
                    start_position: start.0
                }),
                |_| boxed(())
            )
        } else {
            let ReportCrash { origin_server, last_position } = command.downcast_ref()?;
            let unread = || Page { items: Vec::new(), next: None };
            call!(
                self,
                producer.report_crash(ReportCrashRequest {
                    origin_server: origin_server.as_str(),
                    last_position: last_position.0
                }),
                |reply| boxed(CrashReported { orphaned: unread(), deferred: reply.deferred, still_open: unread() })
            )
        })
    }

    fn consume(&mut self, command: &dyn Any) -> Option<Answer<Box<dyn Any>>> {
        Some(if let Some(JoinConsumer { tier, consumer, .. }) = command.downcast_ref() {
            call!(
                self,
                consumer.join_consumer(JoinConsumerRequest { tier: tier.as_str(), consumer: consumer.as_str() }),
                |joined| {
                    let (epoch, seen_through) = (Epoch(joined.epoch), Position(joined.seen_through));
                    boxed(JoinedConsumer { epoch, seen_through, incarnation: joined.incarnation.into() })
                }
            )
        } else if let Some(CheckKeys { consumer: by, keys, seen_through, .. }) = command.downcast_ref() {
            call!(
                self,
                consumer.check_keys(CheckKeysRequest {
                    tier: by.tier.as_str(),
                    consumer: by.name.as_str(),
                    epoch: by.epoch.0,
                    keys: keys_out(keys),
                    seen_through: seen_through.0
                }),
                |reply| {
                    let decisions = reply.decisions.into_iter().map(decision_in).collect();
                    boxed(Checked {
                        decisions,
                        stable_watermark: Position(reply.stable_watermark),
                        awaited: Vec::new(),
                    })
                }
            )
        } else {
            let MarkApplied { consumer: by, keys } = command.downcast_ref()?;
            call!(
                self,
                consumer.mark_applied(MarkAppliedRequest {
                    tier: by.tier.as_str(),
                    consumer: by.name.as_str(),
                    epoch: by.epoch.0,
                    keys: keys_out(keys)
                }),
                |reply| boxed(Position(reply.checkpoint))
            )
        })
    }

    fn operate(&mut self, command: &dyn Any) -> Option<Answer<Box<dyn Any>>> {
        if let Some(CreateFeed { settings, .. }) = command.downcast_ref() {
            return Some(call!(
                self,
                admin.create_feed(CreateFeedRequest {
                    dialect: wire::Dialect::Mariadb,
                    producers: names_out(&settings.producers)
                }),
                |_| boxed(())
            ));
        }
        if let Some(CreateTier { tier, mode, consumers, initial_checkpoint }) = command.downcast_ref() {
            let mode = if *mode == TierMode::Gated { wire::TierMode::Gated } else { wire::TierMode::Replica };
            return Some(call!(
                self,
                admin.create_tier(CreateTierRequest {
                    tier: tier.as_str(),
                    mode: mode,
                    consumers: names_out(consumers),
                    initial_checkpoint: initial_checkpoint.0
                }),
                |_| boxed(())
            ));
        }
        let Repair::<Fix> { action, reason, .. } = command.downcast_ref()?;
        let ddl = |id: &DdlId| Some(wire::DdlKey { position: id.position.0, ordinal: id.ordinal });
        let repaired = || boxed(Repaired { changed: true, summary: String::new(), reply: String::new() });
        Some(match action {
            Fix::ApproveDdl { tier, id } => call!(
                self,
                repair.approve_ddl(ApproveDdlRequest { tier: tier.as_str(), ddl: ddl(id), reason: reason.as_str() }),
                |_| repaired()
            ),
            Fix::SetTierPolicy { tier, needs_approval, .. } => call!(
                self,
                repair.set_tier_policy(SetTierPolicyRequest {
                    tier: tier.as_str(),
                    needs_approval: *needs_approval == Some(true),
                    reason: reason.as_str()
                }),
                |_| repaired()
            ),
            Fix::NameDdlTables { id, tables } => call!(
                self,
                repair.name_ddl_tables(NameDdlTablesRequest {
                    ddl: ddl(id),
                    tables: Vec::from_iter(tables.iter().filter_map(table_out)),
                    reason: reason.as_str()
                }),
                |_| repaired()
            ),
            _ => return None,
        })
    }
}

impl Remote for Nodes {
    fn execute(&mut self, command: &dyn Any) -> Answer<Box<dyn Any>> {
        let answer = self.produce(command).or_else(|| self.consume(command)).or_else(|| self.operate(command));
        answer.expect("the command has a call")
    }

    fn pending_keys(&mut self, list: &ListPendingKeys) -> Answer<Vec<Key>> {
        call!(
            self,
            query.list_pending_keys(ListPendingKeysRequest {
                tier: list.tier.as_str(),
                consumer: list.consumer.as_str(),
                page_size: list.paging.size as i32
            }),
            |page| page.keys.into_iter().map(key_in).collect()
        )
    }

    fn tier_state(&mut self, tier: &Name) -> Answer<(Position, Clearance)> {
        let (request, node) = (request!(self, WatchRequest { tier: tier.as_str() }), self.any());
        let first = async { node.query().watch(request).await?.into_inner().message().await.map(Response::new) };
        let state = |first: Option<wire::WatchResponse>| {
            let Some(State::Tier(state)) = first.and_then(|first| first.state) else { panic!("a tier has a state") };
            let held = |table: wire::HeldTable| {
                (TableName { database: table.database.into(), name: table.name.into() }, Position(table.clear_through))
            };
            let held_tables = state.held_tables.into_iter().map(held).collect();
            (Position(state.checkpoint), Clearance { clear_through: Position(state.clear_through), held_tables })
        };
        self.answer(first).map(|answer| answer.map(state))
    }

    fn progress(&mut self) -> Answer<Progress> {
        call!(self, query.get_status(GetStatusRequest {}), |status| Progress {
            compacted_through: Position(status.compacted_through),
            stable_watermark: Position(status.stable_watermark),
            tiers: status.tiers.iter().map(|tier| (Position(tier.checkpoint), tier.owed_aborts as usize)).collect(),
        })
    }

    fn columns(&mut self, table: &TableName, position: Position) -> Answer<Vec<String>> {
        call!(self, query.get_schema(GetSchemaRequest { table: table_out(table), position: position.0 }), |reply| {
            reply.schema.unwrap().columns.into_iter().map(|column| column.name).collect()
        })
    }
}

fn boxed(reply: impl Any) -> Box<dyn Any> {
    Box::new(reply)
}

fn names_out(names: &[Name]) -> Vec<String> {
    names.iter().map(Name::to_string).collect()
}

fn statement_out(statement: &Statement) -> Option<wire::Statement> {
    let execute_time =
        statement.execute_time.map(|Timestamp { seconds, nanos }| prost_types::Timestamp { seconds, nanos });
    Some(wire::Statement { sql: statement.sql.clone(), execute_time, ..Default::default() })
}

fn table_out(table: &TableName) -> Option<wire::TableName> {
    Some(wire::TableName { database: table.database.to_string(), name: table.name.to_string() })
}

fn table_in(table: Option<wire::TableName>) -> TableName {
    table.map(|table| TableName { database: table.database.into(), name: table.name.into() }).unwrap()
}

fn keys_out(keys: &[Key]) -> Vec<wire::Key> {
    let kind = |key: &Key| match key {
        Key::Ddl(id) => Kind::Ddl(wire::DdlKey { position: id.position.0, ordinal: id.ordinal }),
        Key::Rows(RowsKey { table, first, last, lane }) => Kind::Rows(wire::RowsKey {
            table: table_out(table),
            first_position: first.0,
            last_position: last.0,
            lane: lane.to_string(),
        }),
        Key::File(FileKey { table, version, lane, sequence }) => Kind::File(wire::FileKey {
            table: table_out(table),
            schema_version: version.0,
            lane: lane.to_string(),
            sequence: *sequence,
        }),
        Key::AlterStart(start) => Kind::AlterStart(wire::AlterKey { start_position: start.0 }),
        Key::AlterAbort(start) => Kind::AlterAbort(wire::AlterKey { start_position: start.0 }),
    };
    keys.iter().map(|key| wire::Key { kind: Some(kind(key)) }).collect()
}

fn rows_in(rows: wire::RowsKey) -> RowsKey {
    let (first, last) = (Position(rows.first_position), Position(rows.last_position));
    RowsKey { table: table_in(rows.table), first, last, lane: rows.lane.into() }
}

fn key_in(key: wire::Key) -> Key {
    match key.kind.unwrap() {
        Kind::Ddl(ddl) => Key::Ddl(DdlId { position: Position(ddl.position), ordinal: ddl.ordinal }),
        Kind::Rows(rows) => Key::Rows(rows_in(rows)),
        Kind::File(wire::FileKey { table, schema_version, lane, sequence }) => Key::File(FileKey {
            table: table_in(table),
            version: Position(schema_version),
            lane: lane.into(),
            sequence,
        }),
        Kind::AlterStart(alter) => Key::AlterStart(Position(alter.start_position)),
        Kind::AlterAbort(alter) => Key::AlterAbort(Position(alter.start_position)),
        other => panic!("{other:?}"),
    }
}

/// With what the simulation's consumers act on.
fn decision_in(decision: wire::Decision) -> Decision {
    let verdict = match decision.verdict() {
        wire::Verdict::Safe => Verdict::Safe,
        wire::Verdict::PartlySafe => Verdict::PartlySafe,
        wire::Verdict::Wait => Verdict::Wait,
        wire::Verdict::AlreadyApplied => Verdict::AlreadyApplied,
        wire::Verdict::Stale => Verdict::Stale,
        wire::Verdict::Skip => Verdict::Skip,
        wire::Verdict::InDoubt => Verdict::InDoubt,
        _ => Verdict::UnknownKey,
    };
    Decision {
        apply: decision.apply.map(rows_in),
        finishes_started_alter: decision.finishes_started_alter,
        ..verdict.into()
    }
}
