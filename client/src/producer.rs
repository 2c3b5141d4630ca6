//! The producer's side: registering what it reads upstream, and advancing its watermark.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use ddlgate_proto::v1 as proto;
use tokio::time::Instant;

use crate::{
    Client, Error, Gap, Reason, Result, RewindPoint, Statement, Table,
    connection::{call, call_once},
    schemas::in_calls,
};

/// Well within the minute after which the coordinator counts an agent as silent.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(15);

/// With anchors of at most 1 MiB each, a call that has little more than this stays within the coordinator's limits.
const ANCHOR_BYTES_PER_CALL: usize = 1 << 20;
const ANCHORS_PER_CALL: usize = 1_000;

/// An agent that reads a feed and registers its DDLs.
///
/// After the join, read on from [`Producer::resume_token`] and report everything above [`Producer::watermark`] again:
/// the join took back what was registered there.
#[derive(Debug)]
pub struct Producer {
    client: Client,
    feed: String,
    name: String,
    joined: proto::JoinProducerResponse,
    /// Reports that were refused, got no answer, or were cancelled. The watermark must not pass them.
    unconfirmed: BTreeSet<(u64, Report)>,
    /// Those that wait for the watermark, by position.
    anchors: BTreeMap<u64, String>,
    last_advanced: Instant,
}

/// What a source showed for one name, for [`Producer::refresh_schema`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceDefinition {
    /// A CREATE as for an import, or a `DROP TABLE` if the source has no such table.
    pub statement: Statement,
    /// It differs from what the catalog knows, and is to replace that. Otherwise it only fills in what is unknown.
    pub replaces: bool,
    /// If the replacement changes how rows are read: how, for a person. The feed then gets a gap on the table.
    pub gap_cause: String,
}

impl SourceDefinition {
    /// A definition that only fills in what is unknown.
    pub fn new(statement: Statement) -> Self {
        Self { statement, replaces: false, gap_cause: String::new() }
    }
}

/// Tells apart the reports at one position.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Report {
    Ddl { ordinal: u32 },
    Import,
    UnknownTables,
    Start,
    Rollback { start_position: u64 },
    Crash { origin_server: String },
}

/// A request that names this producer and its epoch.
macro_rules! request {
    ($producer:expr, $request:ident { $($fields:tt)* }) => {
        proto::$request {
            feed: $producer.feed.clone(),
            producer: $producer.name.clone(),
            epoch: $producer.joined.epoch,
            $($fields)*
        }
    };
}

impl Client {
    /// Joins as a producer of the feed, and so fences whoever did before. An empty name means its only producer.
    pub async fn join_producer(&self, feed: &str, producer: &str) -> Result<Producer> {
        let request = proto::JoinProducerRequest { feed: feed.into(), producer: producer.into() };
        let joined = call!(self.connection, producer.join_producer, request).await?;
        Ok(Producer {
            client: self.clone(),
            feed: feed.into(),
            name: producer.into(),
            joined,
            unconfirmed: BTreeSet::new(),
            anchors: BTreeMap::new(),
            last_advanced: Instant::now(),
        })
    }
}

impl Producer {
    /// This producer has reported everything at or below it.
    pub fn watermark(&self) -> u64 {
        self.joined.watermark
    }

    /// The token that was stored with the watermark, from which the producer reads on.
    pub fn resume_token(&self) -> &str {
        &self.joined.resume_token
    }

    /// Changes when the feed is rewound or made anew: whatever was cached is then void.
    pub fn incarnation(&self) -> &str {
        &self.joined.incarnation
    }

    /// Registers the only DDL at a position. Returns whether it was registered already.
    pub async fn register_ddl(&mut self, position: u64, statement: &Statement) -> Result<bool> {
        self.register_ddl_with(position, 0, statement, &[]).await
    }

    /// Registers one of several DDLs at a position, or one that changes tables which its text does not name.
    pub async fn register_ddl_with(
        &mut self,
        position: u64,
        ordinal: u32,
        statement: &Statement,
        also_changes: &[Table],
    ) -> Result<bool> {
        let (statement, also_changes) = (Some(statement.to_wire()), also_changes.iter().map(Table::to_wire).collect());
        let request = request!(self, RegisterDdlRequest { position, ordinal, statement, also_changes });
        let sent = call!(self.client.connection, producer.register_ddl, request);
        Ok(confirm(&mut self.unconfirmed, position, Report::Ddl { ordinal }, sent).await?.already_registered)
    }

    /// Registers a change for which there is no statement to give. It takes the place of a DDL with this ordinal, even
    /// of one that was refused. `source_position` is that DDL's, or empty.
    pub async fn register_gap(&mut self, position: u64, ordinal: u32, gap: &Gap, source_position: &str) -> Result<()> {
        let (gap, source_position) = (Some(gap.to_wire()), source_position.into());
        let request = request!(self, RegisterGapRequest { position, ordinal, gap, source_position });
        let sent = call!(self.client.connection, producer.register_gap, request);
        confirm(&mut self.unconfirmed, position, Report::Ddl { ordinal }, sent).await.map(drop)
    }

    /// Says that these tables exist after the DDLs of a position, and that the log does not settle their schemas.
    pub async fn report_unknown_tables(&mut self, position: u64, tables: &[Table], why: &str) -> Result<()> {
        let (tables, why) = (tables.iter().map(Table::to_wire).collect(), why.into());
        let request = request!(self, ReportUnknownTablesRequest { position, tables, why });
        let sent = call!(self.client.connection, producer.report_unknown_tables, request);
        confirm(&mut self.unconfirmed, position, Report::UnknownTables, sent).await.map(drop)
    }

    /// Mends the catalog with definitions that were read from the source while its log went from one stable position
    /// to another. Replacements take effect at `position`, above the watermark. Returns the tables that a DDL changed
    /// meanwhile, which have to be read again.
    pub async fn refresh_schema(
        &self,
        read: RangeInclusive<u64>,
        position: u64,
        definitions: &[SourceDefinition],
    ) -> Result<Vec<Table>> {
        let to_wire = |one: &SourceDefinition| proto::SourceDefinition {
            statement: Some(one.statement.to_wire()),
            replaces: one.replaces,
            gap_cause: one.gap_cause.clone(),
        };
        let ((read_after, read_through), definitions) = (read.into_inner(), definitions.iter().map(to_wire).collect());
        let request = request!(self, RefreshSchemaRequest { read_after, read_through, position, definitions });
        let reply = call!(self.client.connection, producer.refresh_schema, request).await?;
        Ok(reply.changed_meanwhile.into_iter().map(|table| Table::new(table.database, table.name)).collect())
    }

    /// Describes databases and tables as they are after the DDLs of a position, by their CREATE statements. The position
    /// lies above the watermark, or is the feed's initial one while the feed is still there. Takes any number.
    pub async fn import_schema(&mut self, position: u64, statements: &[Statement]) -> Result<()> {
        let requests = in_calls(statements).into_iter();
        let requests: Vec<_> =
            requests.map(|statements| request!(self, ImportSchemaRequest { position, statements })).collect();
        let sent = async {
            for request in requests {
                call!(self.client.connection, producer.import_schema, request).await?;
            }
            Ok(())
        };
        confirm(&mut self.unconfirmed, position, Report::Import, sent).await
    }

    /// Registers the start of a two-phase ALTER. `origin_server` is the `@@server_id` of the server on which the ALTER
    /// runs first.
    pub async fn start_alter(&mut self, position: u64, statement: &Statement, origin_server: &str) -> Result<()> {
        let (statement, origin_server) = (Some(statement.to_wire()), origin_server.into());
        let request = request!(self, StartAlterRequest { position, statement, origin_server, predates_feed: false });
        let sent = call!(self.client.connection, producer.start_alter, request);
        confirm(&mut self.unconfirmed, position, Report::Start, sent).await.map(drop)
    }

    /// Registers an ALTER that was running when the feed began, and has not ended. The watermark need not wait for
    /// this. A crash that came after its start has to be reported again.
    pub async fn start_older_alter(&self, position: u64, statement: &Statement, origin_server: &str) -> Result<()> {
        let (statement, origin_server) = (Some(statement.to_wire()), origin_server.into());
        let request = request!(self, StartAlterRequest { position, statement, origin_server, predates_feed: true });
        call!(self.client.connection, producer.start_alter, request).await.map(drop)
    }

    /// Registers the commit of the two-phase ALTER that started at `start_position`.
    pub async fn commit_alter(&mut self, position: u64, start_position: u64, statement: &Statement) -> Result<()> {
        let request =
            request!(self, CommitAlterRequest { position, start_position, statement: Some(statement.to_wire()) });
        let sent = call!(self.client.connection, producer.commit_alter, request);
        confirm(&mut self.unconfirmed, position, Report::Ddl { ordinal: 0 }, sent).await.map(drop)
    }

    /// Registers the rollback of the two-phase ALTER that started at `start_position`.
    pub async fn rollback_alter(&mut self, position: u64, start_position: u64) -> Result<()> {
        let request = request!(self, RollbackAlterRequest { position, start_position });
        let sent = call!(self.client.connection, producer.rollback_alter, request);
        confirm(&mut self.unconfirmed, position, Report::Rollback { start_position }, sent).await.map(drop)
    }

    /// Says that a server crashed, which orphans the ALTERs that it had open. `last_position` is the last surviving
    /// position that the crashed run of the server wrote.
    pub async fn report_crash(
        &mut self,
        origin_server: &str,
        last_position: u64,
    ) -> Result<proto::ReportCrashResponse> {
        let sent = self.client.report_crash(&self.feed, origin_server, last_position);
        confirm(&mut self.unconfirmed, last_position, Report::Crash { origin_server: origin_server.into() }, sent).await
    }

    /// For a source that lacks what the feed has above a position: says which tiers went past it. With `may_rewind`
    /// the feed is rewound if none did but dead ones, and this producer must then join again.
    pub async fn report_lost_tail(&mut self, to: &RewindPoint, may_rewind: bool) -> Result<proto::RewindResult> {
        let RewindPoint { position, resume_token, source_position, spared_replicas, dead_replicas } = to.clone();
        let request = request!(
            self,
            ReportLostTailRequest {
                position,
                resume_token,
                source_position,
                may_rewind,
                spared_replicas,
                dead_replicas
            }
        );
        Ok(call_once!(self.client.connection, producer.report_lost_tail, request).await?.result.unwrap_or_default())
    }

    /// Notes all that a binary log has at or below a position, as the upstream prints it. It is sent with the watermark
    /// that reaches it. [`Client::resolve_position`] needs one at each DDL, gap, import and watermark.
    pub fn anchor(&mut self, position: u64, source_position: String) {
        self.anchors.insert(position, source_position);
    }

    /// Whether so many anchors wait that the watermark should be advanced now, while they still fit in one call.
    pub fn has_many_anchors(&self) -> bool {
        self.anchors.len() >= ANCHORS_PER_CALL
            || self.anchors.values().map(String::len).sum::<usize>() >= ANCHOR_BYTES_PER_CALL
    }

    /// Promises that everything at or below `watermark` is reported. Returns the feed's stable watermark.
    pub async fn advance_watermark(&mut self, watermark: u64, resume_token: &str) -> Result<u64> {
        self.advance_watermark_to(watermark, resume_token, "").await
    }

    /// The same, with the watermark as the upstream prints it, which the feed's status then shows.
    pub async fn advance_watermark_to(
        &mut self,
        watermark: u64,
        resume_token: &str,
        source_position: &str,
    ) -> Result<u64> {
        let is_passed = |position: &u64| self.joined.watermark < *position && *position <= watermark;
        if let Some(position) = self.unconfirmed.iter().map(|(position, _)| *position).find(is_passed) {
            return Err(Error::Unconfirmed(position));
        }
        let (token, source_position) = (resume_token.into(), source_position.into());
        let anchor = |(&position, text): (_, &String)| proto::Anchor {
            position,
            source_position: text.clone(),
            ..Default::default()
        };
        let anchors = self.anchors.range(..=watermark).map(anchor).collect();
        let request =
            request!(self, AdvanceWatermarkRequest { watermark, resume_token: token, source_position, anchors });
        let stable_watermark =
            call!(self.client.connection, producer.advance_watermark, request).await?.stable_watermark;
        if watermark > self.joined.watermark || (watermark == self.joined.watermark && !resume_token.is_empty()) {
            (self.joined.watermark, self.joined.resume_token) = (watermark, resume_token.into());
        }
        self.anchors.retain(|position, _| *position > watermark);
        self.last_advanced = Instant::now();
        Ok(stable_watermark)
    }

    /// The handle by which it reports row counts, for the tiers whose status says that they want them.
    pub fn row_count_reporter(&self) -> crate::RowCountReporter {
        let (tier, marks, offsets) = Default::default();
        let request = request!(self, ReportRowCountsRequest { tier, marks, offsets });
        crate::RowCountReporter { client: self.client.clone(), request }
    }

    /// Shows the coordinator that this producer is alive while its source is idle. Call it whenever the source has
    /// answered: it repeats the watermark only if none has been sent for a while, or if an anchor waits for that.
    pub async fn heartbeat(&mut self) -> Result<()> {
        if self.last_advanced.elapsed() >= HEARTBEAT || self.anchors.contains_key(&self.watermark()) {
            self.advance_watermark(self.watermark(), "").await?;
        }
        Ok(())
    }
}

/// What turns out to be no DDL needed no report.
async fn confirm<T>(
    unconfirmed: &mut BTreeSet<(u64, Report)>,
    position: u64,
    report: Report,
    sent: impl Future<Output = Result<T>>,
) -> Result<T> {
    let entry = (position, report);
    unconfirmed.insert(entry.clone());
    let result = sent.await;
    if matches!(result, Ok(_) | Err(Error::Refused { reason: Reason::NotDdl, .. })) {
        unconfirmed.remove(&entry);
    }
    result
}
