//! `ProducerService`: producers register what they read upstream, and advance their watermarks.

use ddlgate_core::{
    AdvanceWatermark, CommitAlter, DdlId, Epoch, ImportSchema, JoinProducer, Once, Position, ProducerId, RefreshSchema,
    RegisterDdl, RegisterGap, ReportCrash, ReportLostTail, ReportUnknownTables, RollbackAlter, SourceDefinition,
    StartAlter, StartOlderAlter,
};
use ddlgate_proto::v1::{self as wire, producer_service_server::ProducerService};
use tonic::Request;

use super::{
    Api, Reply,
    anchors::anchor_in,
    convert::{
        alters_out, call_id_of, gap_in, now, rewind_point_in, rewound_out, statement_in, statements_in, table_in,
        table_out,
    },
    errors::refuse,
};

pub(super) fn producer_id(name: String, epoch: u64) -> ProducerId {
    ProducerId { name: name.into(), epoch: Epoch(epoch) }
}

#[tonic::async_trait]
impl ProducerService for Api {
    async fn join_producer(&self, request: Request<wire::JoinProducerRequest>) -> Reply<wire::JoinProducerResponse> {
        let wire::JoinProducerRequest { feed, producer } = request.into_inner();
        let joined = self.0.execute(&feed, &JoinProducer { producer: producer.as_str().into(), now: now() }).await?;
        tracing::info!(?feed, ?producer, watermark = joined.watermark.0, "producer joined");
        let response = wire::JoinProducerResponse {
            epoch: joined.epoch.0,
            watermark: joined.watermark.0,
            resume_token: joined.resume_token.into(),
            incarnation: joined.incarnation.into(),
        };
        Ok(response.into())
    }

    async fn register_ddl(&self, request: Request<wire::RegisterDdlRequest>) -> Reply<wire::RegisterDdlResponse> {
        let request = request.into_inner();
        let command = RegisterDdl {
            producer: producer_id(request.producer, request.epoch),
            id: DdlId { position: Position(request.position), ordinal: request.ordinal },
            statement: statement_in(request.statement).map_err(refuse)?,
            also_changes: request.also_changes.into_iter().map(table_in).collect(),
        };
        let already_registered = self.0.execute(&request.feed, &command).await?;
        Ok(wire::RegisterDdlResponse { already_registered }.into())
    }

    async fn register_gap(&self, request: Request<wire::RegisterGapRequest>) -> Reply<wire::RegisterGapResponse> {
        let request = request.into_inner();
        let command = RegisterGap {
            producer: producer_id(request.producer, request.epoch),
            id: DdlId { position: Position(request.position), ordinal: request.ordinal },
            gap: gap_in(request.gap).map_err(refuse)?,
            source_position: request.source_position.into(),
        };
        self.0.execute(&request.feed, &command).await?;
        tracing::warn!(feed = ?request.feed, position = request.position, kind = ?command.gap.cause.kind, "gap registered");
        Ok(wire::RegisterGapResponse {}.into())
    }

    async fn start_alter(&self, request: Request<wire::StartAlterRequest>) -> Reply<wire::StartAlterResponse> {
        let request = request.into_inner();
        let command = StartAlter {
            producer: producer_id(request.producer, request.epoch),
            position: Position(request.position),
            statement: statement_in(request.statement).map_err(refuse)?,
            origin_server: request.origin_server.into(),
        };
        if request.predates_feed {
            self.0.execute(&request.feed, &StartOlderAlter(command)).await?;
        } else {
            self.0.execute(&request.feed, &command).await?;
        }
        Ok(wire::StartAlterResponse {}.into())
    }

    async fn commit_alter(&self, request: Request<wire::CommitAlterRequest>) -> Reply<wire::CommitAlterResponse> {
        let request = request.into_inner();
        let command = CommitAlter {
            producer: producer_id(request.producer, request.epoch),
            position: Position(request.position),
            start: Position(request.start_position),
            statement: statement_in(request.statement).map_err(refuse)?,
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::CommitAlterResponse {}.into())
    }

    async fn rollback_alter(&self, request: Request<wire::RollbackAlterRequest>) -> Reply<wire::RollbackAlterResponse> {
        let request = request.into_inner();
        let command = RollbackAlter {
            producer: producer_id(request.producer, request.epoch),
            position: Position(request.position),
            start: Position(request.start_position),
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::RollbackAlterResponse {}.into())
    }

    async fn report_crash(&self, request: Request<wire::ReportCrashRequest>) -> Reply<wire::ReportCrashResponse> {
        let wire::ReportCrashRequest { feed, origin_server, last_position } = request.into_inner();
        let command =
            ReportCrash { origin_server: origin_server.as_str().into(), last_position: Position(last_position) };
        let report = self.0.execute(&feed, &command).await?;
        let (orphaned, deferred) = (report.orphaned.items.len(), report.deferred);
        tracing::info!(?feed, ?origin_server, last_position, orphaned, deferred, "crash reported");
        let response = wire::ReportCrashResponse {
            orphaned: alters_out(&report.orphaned),
            deferred,
            still_open: alters_out(&report.still_open),
            truncated: report.orphaned.next.is_some() || report.still_open.next.is_some(),
        };
        Ok(response.into())
    }

    async fn import_schema(&self, request: Request<wire::ImportSchemaRequest>) -> Reply<wire::ImportSchemaResponse> {
        let request = request.into_inner();
        let command = ImportSchema {
            producer: producer_id(request.producer, request.epoch),
            position: Position(request.position),
            statements: statements_in(request.statements),
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::ImportSchemaResponse {}.into())
    }

    async fn report_unknown_tables(
        &self,
        request: Request<wire::ReportUnknownTablesRequest>,
    ) -> Reply<wire::ReportUnknownTablesResponse> {
        let request = request.into_inner();
        let command = ReportUnknownTables {
            producer: producer_id(request.producer, request.epoch),
            position: Position(request.position),
            tables: request.tables.into_iter().map(table_in).collect(),
            why: request.why.into(),
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::ReportUnknownTablesResponse {}.into())
    }

    async fn refresh_schema(&self, request: Request<wire::RefreshSchemaRequest>) -> Reply<wire::RefreshSchemaResponse> {
        let request = request.into_inner();
        let definition_in = |wire::SourceDefinition { statement, replaces, gap_cause }| {
            Ok(SourceDefinition { statement: statement_in(statement)?, replaces, gap_cause: gap_cause.into() })
        };
        let command = RefreshSchema {
            producer: producer_id(request.producer, request.epoch),
            read_after: Position(request.read_after),
            read_through: Position(request.read_through),
            position: Position(request.position),
            definitions: request
                .definitions
                .into_iter()
                .map(definition_in)
                .collect::<Result<_, _>>()
                .map_err(refuse)?,
        };
        let changed = self.0.execute(&request.feed, &command).await?;
        Ok(wire::RefreshSchemaResponse { changed_meanwhile: changed.into_iter().filter_map(table_out).collect() }
            .into())
    }

    async fn report_lost_tail(
        &self,
        request: Request<wire::ReportLostTailRequest>,
    ) -> Reply<wire::ReportLostTailResponse> {
        let (id, request) = (call_id_of(&request), request.into_inner());
        let command = ReportLostTail {
            producer: producer_id(request.producer, request.epoch),
            to: rewind_point_in(
                request.position,
                request.resume_token,
                request.source_position,
                request.spared_replicas,
            ),
            may_rewind: request.may_rewind,
            dead_replicas: request.dead_replicas.into_iter().map(Into::into).collect(),
        };
        let result = self.0.execute_once(&request.feed, &Once { id, command }).await?;
        tracing::warn!(feed = ?request.feed, position = request.position, rewound = result.is_done, "lost tail reported");
        Ok(wire::ReportLostTailResponse { result: rewound_out(result) }.into())
    }

    async fn advance_watermark(
        &self,
        request: Request<wire::AdvanceWatermarkRequest>,
    ) -> Reply<wire::AdvanceWatermarkResponse> {
        let request = request.into_inner();
        let command = AdvanceWatermark {
            producer: producer_id(request.producer, request.epoch),
            watermark: Position(request.watermark),
            resume_token: request.resume_token.into(),
            source_position: request.source_position.into(),
            anchors: request.anchors.into_iter().map(anchor_in).collect::<Result<_, _>>().map_err(refuse)?,
        };
        let stable = self.0.execute(&request.feed, &command).await?;
        Ok(wire::AdvanceWatermarkResponse { stable_watermark: stable.0 }.into())
    }
}
