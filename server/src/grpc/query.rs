//! `QueryService`: the calls that only read.

use ddlgate_core::{
    AlterState, AuditView, DdlView, Error, ListAlters, ListDdls, ListPendingKeys, ListSnapshots, ListTables, Page, Pin,
    Position, SnapshotState, Status, Subject, TierMode, TierStatus, validate,
};
use ddlgate_proto::v1::{
    self as wire, get_status_response::HistoryPin, list_table_versions_request, query_service_server::QueryService,
    table_snapshot,
};
use tonic::Request;

use super::{
    Api, Reply,
    anchors::{resolve, transaction_in},
    convert::{
        alters_out, compatibility_out, dialect_out, gap_out, key_out, statement_out, summary_out, table_in, table_out,
    },
    errors::refuse,
    masking::Masked,
    paging::Pager,
    schemas::{projection_out, schema_out, unknown_tables_out, version_out},
};
use crate::{access::Principal, coordinator::QuotaStatus};

#[tonic::async_trait]
impl QueryService for Api {
    async fn list_feeds(&self, request: Request<wire::ListFeedsRequest>) -> Reply<wire::ListFeedsResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let pager = Pager::new("feeds");
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let page = self.0.list_feeds(&paging, |feed| principal.may_read(feed)).await?;
        let feeds = page.items.into_iter().map(String::from).collect();
        Ok(wire::ListFeedsResponse { feeds, next_page_token: pager.token(page.next) }.into())
    }

    async fn get_status(&self, request: Request<wire::GetStatusRequest>) -> Reply<wire::GetStatusResponse> {
        let feed = &request.get_ref().feed;
        let status = status_out(self.0.read(feed, |feed| Ok(feed.status())).await?, self.0.quota_status(feed));
        Ok(status.shown_to(&Principal::of(&request)).into())
    }

    type WatchStream = super::watch::States;

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Reply<Self::WatchStream> {
        self.begin_watch(Principal::of(&request), request.into_inner()).await
    }

    async fn list_ddls(&self, request: Request<wire::ListDdlsRequest>) -> Reply<wire::ListDdlsResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let pager = Pager::new(("ddls", &request.feed));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let query = ListDdls { from: Position(request.from_position), paging };
        let page = self.0.read(&request.feed, |feed| feed.list_ddls(&query)).await?;
        Ok(wire::ListDdlsResponse { ddls: ddls_out(&page), next_page_token: pager.token(page.next) }
            .shown_to(&principal)
            .into())
    }

    async fn list_alters(&self, request: Request<wire::ListAltersRequest>) -> Reply<wire::ListAltersResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let state = match request.state.try_into() {
            Ok(wire::AlterState::Unspecified) => None,
            Ok(wire::AlterState::Open) => Some(AlterState::Open),
            Ok(wire::AlterState::Committed) => Some(AlterState::Committed),
            Ok(wire::AlterState::RolledBack) => Some(AlterState::RolledBack),
            Ok(wire::AlterState::Orphaned) => Some(AlterState::Orphaned),
            _ => return Err(refuse(Error::invalid("state", "is no state that this server knows; leave it out"))),
        };
        let pager = Pager::new(("alters", &request.feed));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let query = ListAlters { from: Position(request.from_position), state, paging };
        let page = self.0.read(&request.feed, |feed| feed.list_alters(&query)).await?;
        Ok(wire::ListAltersResponse { alters: alters_out(&page), next_page_token: pager.token(page.next) }
            .shown_to(&principal)
            .into())
    }

    async fn list_pending_keys(
        &self,
        request: Request<wire::ListPendingKeysRequest>,
    ) -> Reply<wire::ListPendingKeysResponse> {
        let request = request.into_inner();
        let pager = Pager::new(("pending keys", &request.feed, &request.tier));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let query = ListPendingKeys { tier: request.tier.into(), consumer: request.consumer.into(), paging };
        let page = self.0.read(&request.feed, |feed| feed.list_pending_keys(&query)).await?;
        let keys = page.items.into_iter().map(key_out).collect();
        Ok(wire::ListPendingKeysResponse { keys, next_page_token: pager.token(page.next) }.into())
    }

    async fn list_snapshots(&self, request: Request<wire::ListSnapshotsRequest>) -> Reply<wire::ListSnapshotsResponse> {
        let request = request.into_inner();
        let pager = Pager::new(("snapshots", &request.feed, &request.tier));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let query = ListSnapshots { tier: request.tier.into(), only_requested: request.only_requested, paging };
        let page = self.0.read(&request.feed, |feed| feed.list_snapshots(&query)).await?;
        let snapshots = page.items.into_iter().map(|(table_uid, state)| wire::TableSnapshot {
            table_uid,
            state: Some(match state {
                SnapshotState::Complete(position) => table_snapshot::State::CompleteAt(position.0),
                SnapshotState::Requested => table_snapshot::State::Requested(true),
            }),
        });
        Ok(wire::ListSnapshotsResponse { snapshots: snapshots.collect(), next_page_token: pager.token(page.next) }
            .into())
    }

    async fn resolve_position(
        &self,
        request: Request<wire::ResolvePositionRequest>,
    ) -> Reply<wire::ResolvePositionResponse> {
        let request = request.into_inner();
        let transaction = transaction_in(&request.source_position).map_err(refuse)?;
        Ok(self.0.read(&request.feed, |feed| resolve(feed, &transaction)).await?.into())
    }

    async fn get_schema(&self, request: Request<wire::GetSchemaRequest>) -> Reply<wire::GetSchemaResponse> {
        let request = request.into_inner();
        let table = table_in(request.table.unwrap_or_default());
        let schema = self.0.read(&request.feed, |feed| feed.schema(&table, Position(request.position))).await?;
        Ok(wire::GetSchemaResponse { schema: Some(schema_out(schema)) }.into())
    }

    async fn get_projection(&self, request: Request<wire::GetProjectionRequest>) -> Reply<wire::GetProjectionResponse> {
        let request = request.into_inner();
        let table = table_in(request.table.unwrap_or_default());
        let (written, position) = (Position(request.written_schema_version), Position(request.position));
        Ok(projection_out(self.0.read(&request.feed, |feed| feed.projection(&table, written, position)).await?).into())
    }

    async fn list_tables(&self, request: Request<wire::ListTablesRequest>) -> Reply<wire::ListTablesResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let pager = Pager::new(("tables", &request.feed, &request.database));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let (position, with_views) = (Position(request.position), request.with_views);
        let query = ListTables { database: request.database.into(), position, with_views, paging };
        let (page, position) = self.0.read(&request.feed, |feed| feed.list_tables(&query)).await?;
        let tables = page.items.into_iter().map(version_out).collect();
        Ok(wire::ListTablesResponse { tables, next_page_token: pager.token(page.next), position: position.0 }
            .shown_to(&principal)
            .into())
    }

    async fn check_ddl(&self, request: Request<wire::CheckDdlRequest>) -> Reply<wire::CheckDdlResponse> {
        self.check(request.into_inner()).await
    }

    async fn list_unknown_tables(
        &self,
        request: Request<wire::ListUnknownTablesRequest>,
    ) -> Reply<wire::ListUnknownTablesResponse> {
        let request = request.into_inner();
        let pager = Pager::new(("unknown tables", &request.feed));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let (page, position) = self.0.read(&request.feed, |feed| feed.list_unknown_tables(&paging)).await?;
        let (tables, next_page_token) = (unknown_tables_out(page.items), pager.token(page.next));
        Ok(wire::ListUnknownTablesResponse { tables, next_page_token, position: position.0 }.into())
    }

    async fn list_table_versions(
        &self,
        request: Request<wire::ListTableVersionsRequest>,
    ) -> Reply<wire::ListTableVersionsResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let subject = match request.subject {
            Some(list_table_versions_request::Subject::Table(table)) => Subject::Name(table_in(table)),
            Some(list_table_versions_request::Subject::TableUid(uid)) => Subject::Uid(uid),
            Some(list_table_versions_request::Subject::AfterPosition(after)) => Subject::After(Position(after)),
            _ => return Err(refuse(Error::invalid("table", validate::REQUIRED))),
        };
        let pager = Pager::new(("versions", &request.feed, &subject));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let page = self.0.read(&request.feed, |feed| feed.list_versions(&subject, &paging)).await?;
        let versions = page.items.into_iter().map(version_out).collect();
        Ok(wire::ListTableVersionsResponse { versions, next_page_token: pager.token(page.next) }
            .shown_to(&principal)
            .into())
    }

    async fn list_audit_entries(
        &self,
        request: Request<wire::ListAuditEntriesRequest>,
    ) -> Reply<wire::ListAuditEntriesResponse> {
        let request = request.into_inner();
        let pager = Pager::new(("audit", &request.feed));
        let paging = pager.paging(request.page_size, &request.page_token).map_err(refuse)?;
        let page = match (request.of_groups, request.feed.is_empty()) {
            (false, _) => self.0.list_audit_entries(&request.feed, &paging).await?,
            (true, true) => self.0.read_groups(|groups| groups.list_audit_entries(&paging)).await?,
            (true, false) => return Err(refuse(Error::invalid("feed", "is set beside of_groups; give one of them"))),
        };
        let entries = page.items.into_iter().map(|AuditView { number, entry, subject }| wire::AuditEntry {
            number,
            time: Some(prost_types::Timestamp { seconds: entry.time.seconds, nanos: entry.time.nanos }),
            operator: entry.operator.into(),
            action: entry.action.into(),
            summary: entry.summary,
            reason: entry.reason,
            ddl: subject.as_ref().map(|one| wire::DdlKey { position: one.ddl.position.0, ordinal: one.ddl.ordinal }),
            tier: subject.map(|one| one.tier.into()).unwrap_or_default(),
        });
        Ok(wire::ListAuditEntriesResponse { entries: entries.collect(), next_page_token: pager.token(page.next) }
            .into())
    }
}

fn ddls_out(page: &Page<DdlView>) -> Vec<wire::Ddl> {
    let ddl_out = |ddl: &DdlView| wire::Ddl {
        position: ddl.id.position.0,
        ordinal: ddl.id.ordinal,
        statement: Some(statement_out(&ddl.statement)),
        start_position: ddl.commits.unwrap_or_default().0,
        not_understood: ddl.not_understood,
        gap: ddl.gap.clone().map(gap_out),
        summary: Some(summary_out(&ddl.summary)),
    };
    page.items.iter().map(ddl_out).collect()
}

pub(super) fn status_out(status: Status, quota: QuotaStatus) -> wire::GetStatusResponse {
    let dialect = dialect_out(status.dialect);
    let producers = status.producers.into_iter().map(|producer| wire::ProducerStatus {
        producer: producer.name.into(),
        watermark: producer.reached.0,
        parsed_source_position: wire::SourcePosition::parse(&producer.source_position),
        source_position: producer.source_position.into(),
    });
    let deferred_crashes = status.deferred_crashes.into_iter().map(|crash| wire::CrashReport {
        origin_server: crash.origin_server.into(),
        last_position: crash.last_position.0,
    });
    wire::GetStatusResponse {
        stable_watermark: status.stable_watermark.0,
        tiers: status.tiers.into_iter().map(tier_out).collect(),
        rewound_to: status.rewound_to.map(|position| position.0),
        incarnation: status.incarnation.into(),
        dialect: dialect.into(),
        ignore_name_case: status.ignore_name_case,
        initial_watermark: status.initial_watermark.0,
        producers: producers.collect(),
        unsettled_alters: alters_out(&status.unsettled_alters),
        deferred_crashes: deferred_crashes.collect(),
        ddls_not_understood: ddls_out(&status.ddls_not_understood),
        unknown_tables: unknown_tables_out(status.unknown_tables),
        unknown_table_count: status.unknown_table_count as u64,
        compacted_through: status.compacted_through.0,
        history_pin: status.history_pin.map(|pin| match pin {
            Pin::Tier(tier) => HistoryPin::PinningTier(tier.into()),
            Pin::NotUnderstood(id) => {
                HistoryPin::PinningDdl(wire::DdlKey { position: id.position.0, ordinal: id.ordinal })
            }
        }),
        stored_bytes: status.counted_bytes,
        quota_bytes: quota.quota_bytes,
        quota_reached: quota.is_reached,
        truncated: status.unsettled_alters.next.is_some() || status.ddls_not_understood.next.is_some(),
    }
}

fn tier_out(tier: TierStatus) -> wire::TierStatus {
    let mode = match tier.mode {
        TierMode::Gated => wire::TierMode::Gated,
        TierMode::Replica => wire::TierMode::Replica,
    };
    let consumers = tier.consumers.into_iter().map(|consumer| wire::ConsumerStatus {
        consumer: consumer.name.into(),
        seen_through: consumer.reached.0,
        parsed_source_position: wire::SourcePosition::parse(&consumer.source_position),
        source_position: consumer.source_position.into(),
    });
    let requested = (tier.requested_snapshots.into_iter())
        .map(|(table_uid, name)| wire::RequestedSnapshot { table_uid, table: name.and_then(table_out) });
    wire::TierStatus {
        tier: tier.name.into(),
        checkpoint: tier.checkpoint.0,
        mode: mode.into(),
        consumers: consumers.collect(),
        owed_aborts: tier.owed_aborts as u64,
        needs_approval: tier.policy.needs_approval,
        compatibility: compatibility_out(tier.policy.compatibility).into(),
        hold: tier.hold.map(|hold| wire::TierHold { rewound_to: hold.rewound_to.0, reached: hold.reached.0 }),
        server: tier.servers.own.into(),
        source_server: tier.servers.source.into(),
        requested_snapshots: requested.collect(),
        requested_snapshot_count: tier.requested_snapshot_count as u64,
        wants_row_counts: tier.wants_row_counts,
    }
}
