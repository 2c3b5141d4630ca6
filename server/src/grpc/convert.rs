//! The types that several services share, between their wire form and the core's.

use std::sync::Arc;

use ddlgate_core::{
    AlterState, AlterView, DdlId, DdlKind, DdlSummary, Dialect, Error, FileKey, Gap, GapKind, Key, Name, Page,
    Position, RewindPoint, Rewound, RowsKey, Statement, TableName, Timestamp, schema::compatibility::Compatibility,
    validate,
};
use ddlgate_proto::{
    CALL_ID_HEADER,
    v1::{self as wire, key::Kind},
};
use ring::digest::{SHA256, digest};

pub use crate::clock::{new_incarnation, now};

/// Empty if the caller gave none. It covers the message too, so that an id which is used again hides no other repair.
pub fn call_id_of<M: prost::Message>(request: &tonic::Request<M>) -> Name {
    let Some(id) = request.metadata().get(CALL_ID_HEADER).filter(|id| !id.is_empty()) else { return Name::default() };
    // Unlike its path, the last part of the type's name is the method's, and so the same in every release.
    let method = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let call = [method.as_bytes(), b"\0", id.as_bytes(), b"\0", &request.get_ref().encode_to_vec()].concat();
    hex::encode(&digest(&SHA256, &call).as_ref()[..16]).into()
}

pub fn rewind_point_in(
    position: u64,
    resume_token: String,
    source_position: String,
    spared: Vec<String>,
) -> RewindPoint {
    let (resume_token, source_position) = (resume_token.into(), source_position.into());
    RewindPoint {
        position: Position(position),
        resume_token,
        source_position,
        spared_replicas: names_in(spared),
        new_incarnation: new_incarnation(),
        now: now(),
    }
}

pub fn rewound_out(rewound: Rewound) -> Option<wire::RewindResult> {
    let tiers =
        rewound.tiers_past.into_iter().map(|(tier, reached)| wire::TierPast { tier: tier.into(), reached: reached.0 });
    Some(wire::RewindResult {
        rewound: rewound.is_done,
        incarnation: rewound.incarnation.into(),
        tiers_past: tiers.collect(),
        void_ddls: rewound.void_ddls as u64,
    })
}

pub fn names_in(names: Vec<String>) -> Vec<Name> {
    names.into_iter().map(Name::from).collect()
}

/// `None` if it is unspecified.
pub fn dialect_in(dialect: wire::Dialect) -> Option<Dialect> {
    [Dialect::MySql, Dialect::MariaDb, Dialect::TiDb].into_iter().find(|known| dialect_out(*known) == dialect)
}

pub fn dialect_out(dialect: Dialect) -> wire::Dialect {
    match dialect {
        Dialect::MySql => wire::Dialect::Mysql,
        Dialect::MariaDb => wire::Dialect::Mariadb,
        Dialect::TiDb => wire::Dialect::Tidb,
    }
}

pub fn table_in(table: wire::TableName) -> TableName {
    TableName { database: table.database.into(), name: table.name.into() }
}

pub fn table_out(table: TableName) -> Option<wire::TableName> {
    Some(wire::TableName { database: table.database.into(), name: table.name.into() })
}

pub fn statement_in(statement: Option<wire::Statement>) -> Result<Arc<Statement>, Error> {
    statement.map(given_statement_in).ok_or_else(|| Error::invalid("statement", validate::REQUIRED))
}

pub fn statements_in(statements: Vec<wire::Statement>) -> Vec<Arc<Statement>> {
    statements.into_iter().map(given_statement_in).collect()
}

fn given_statement_in(statement: wire::Statement) -> Arc<Statement> {
    Arc::new(Statement {
        sql: statement.sql,
        database: statement.database.into(),
        sql_mode: statement.sql_mode.into(),
        execute_time: statement.execute_time.map(|time| Timestamp { seconds: time.seconds, nanos: time.nanos }),
        time_zone: statement.time_zone.into(),
        source_position: statement.source_position.into(),
        variables: statement.variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
    })
}

pub fn statement_out(statement: &Statement) -> wire::Statement {
    wire::Statement {
        sql: statement.sql.clone(),
        database: statement.database.to_string(),
        sql_mode: statement.sql_mode.to_string(),
        execute_time: statement
            .execute_time
            .map(|Timestamp { seconds, nanos }| prost_types::Timestamp { seconds, nanos }),
        time_zone: statement.time_zone.to_string(),
        source_position: statement.source_position.to_string(),
        parsed_source_position: wire::SourcePosition::parse(&statement.source_position),
        variables: statement.variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
    }
}

pub fn compatibility_out(level: Compatibility) -> wire::Compatibility {
    match level {
        Compatibility::None => wire::Compatibility::None,
        Compatibility::Backward => wire::Compatibility::Backward,
        Compatibility::Forward => wire::Compatibility::Forward,
        Compatibility::Full => wire::Compatibility::Full,
    }
}

/// `None` if it is unspecified.
pub fn compatibility_in(level: i32) -> Result<Option<Compatibility>, Error> {
    match Compatibility::ALL.into_iter().find(|known| i32::from(compatibility_out(*known)) == level) {
        None if level != 0 => Err(Error::invalid("compatibility", "is no level that this server knows; give another")),
        known => Ok(known),
    }
}

pub fn summary_out(summary: &DdlSummary) -> wire::DdlSummary {
    let kind = match summary.kind {
        None => wire::DdlKind::Unspecified,
        Some(DdlKind::CreateTable) => wire::DdlKind::CreateTable,
        Some(DdlKind::AlterTable) => wire::DdlKind::AlterTable,
        Some(DdlKind::RenameTable) => wire::DdlKind::RenameTable,
        Some(DdlKind::TruncateTable) => wire::DdlKind::TruncateTable,
        Some(DdlKind::DropTable) => wire::DdlKind::DropTable,
        Some(DdlKind::MaintainTable) => wire::DdlKind::MaintainTable,
        Some(DdlKind::CreateDatabase) => wire::DdlKind::CreateDatabase,
        Some(DdlKind::AlterDatabase) => wire::DdlKind::AlterDatabase,
        Some(DdlKind::DropDatabase) => wire::DdlKind::DropDatabase,
        Some(DdlKind::Restore) => wire::DdlKind::Restore,
        Some(DdlKind::View) => wire::DdlKind::View,
        Some(DdlKind::Sequence) => wire::DdlKind::Sequence,
        Some(DdlKind::StoredProgram) => wire::DdlKind::StoredProgram,
        Some(DdlKind::Temporary) => wire::DdlKind::Temporary,
        Some(DdlKind::ServerObject) => wire::DdlKind::ServerObject,
    };
    wire::DdlSummary {
        kind: kind.into(),
        tables: summary.tables().cloned().filter_map(table_out).collect(),
        databases: summary.databases().map(Name::to_string).collect(),
        all_tables: summary.changes_all_tables(),
        discards_data: summary.discards_data(),
    }
}

pub fn gap_in(gap: Option<wire::Gap>) -> Result<Gap, Error> {
    let gap = gap.ok_or_else(|| Error::invalid("gap", validate::REQUIRED))?;
    let kind = match gap.kind() {
        wire::GapKind::PassedEvent => GapKind::PassedEvent,
        wire::GapKind::StatementNotKept => GapKind::StatementNotKept,
        wire::GapKind::SchemaContradicted => GapKind::SchemaContradicted,
        _ => return Err(Error::invalid("gap.kind", validate::REQUIRED)),
    };
    Ok(Gap::new(kind, gap.cause, (!gap.all_tables).then(|| gap.tables.into_iter().map(table_in).collect())))
}

pub fn gap_out(Gap { cause, tables }: Gap) -> wire::Gap {
    let kind = match cause.kind {
        GapKind::PassedEvent => wire::GapKind::PassedEvent,
        GapKind::StatementNotKept => wire::GapKind::StatementNotKept,
        GapKind::SchemaContradicted => wire::GapKind::SchemaContradicted,
    };
    let (all_tables, tables) = (tables.is_none(), tables.into_iter().flatten().filter_map(table_out).collect());
    wire::Gap { kind: kind.into(), cause: cause.text.to_string(), tables, all_tables }
}

/// A missing one is at position zero, which the core refuses.
pub fn ddl_id_in(ddl: Option<wire::DdlKey>) -> DdlId {
    let wire::DdlKey { position, ordinal } = ddl.unwrap_or_default();
    DdlId { position: Position(position), ordinal }
}

/// A missing table becomes an empty one, which the core refuses by name.
pub fn key_in(kind: &Kind) -> Option<Key> {
    let named = |table: &Option<wire::TableName>| {
        let (database, name) = table.as_ref().map_or(("", ""), |table| (&table.database, &table.name));
        TableName { database: Name::new(database), name: Name::new(name) }
    };
    Some(match kind {
        Kind::Ddl(ddl) => Key::Ddl(ddl_id_in(Some(*ddl))),
        Kind::Rows(rows) => Key::Rows(RowsKey {
            table: named(&rows.table),
            first: Position(rows.first_position),
            last: Position(rows.last_position),
            lane: Name::new(&rows.lane),
        }),
        Kind::File(file) => Key::File(FileKey {
            table: named(&file.table),
            version: Position(file.schema_version),
            lane: Name::new(&file.lane),
            sequence: file.sequence,
        }),
        Kind::AlterStart(alter) => Key::AlterStart(Position(alter.start_position)),
        Kind::AlterAbort(alter) => Key::AlterAbort(Position(alter.start_position)),
        _ => return None,
    })
}

pub fn keys_in(keys: Vec<wire::Key>) -> Result<Vec<Key>, Error> {
    validate::key_count(keys.len())?;
    let mut converted = Vec::with_capacity(keys.len());
    for (n, key) in keys.iter().enumerate() {
        let no_kind = || Error::invalid(format!("keys[{n}]"), "has no kind that this server knows; set one");
        converted.push(key.kind.as_ref().and_then(key_in).ok_or_else(no_kind)?);
    }
    Ok(converted)
}

pub fn key_out(key: Key) -> wire::Key {
    let kind = match key {
        Key::Ddl(id) => Kind::Ddl(wire::DdlKey { position: id.position.0, ordinal: id.ordinal }),
        Key::Rows(rows) => Kind::Rows(rows_out(rows)),
        Key::File(file) => Kind::File(wire::FileKey {
            table: table_out(file.table),
            schema_version: file.version.0,
            lane: file.lane.into(),
            sequence: file.sequence,
        }),
        Key::AlterStart(start) => Kind::AlterStart(wire::AlterKey { start_position: start.0 }),
        Key::AlterAbort(start) => Kind::AlterAbort(wire::AlterKey { start_position: start.0 }),
    };
    wire::Key { kind: Some(kind) }
}

pub fn rows_out(rows: RowsKey) -> wire::RowsKey {
    let RowsKey { table, first, last, lane } = rows;
    wire::RowsKey { table: table_out(table), first_position: first.0, last_position: last.0, lane: lane.into() }
}

pub fn alters_out(page: &Page<AlterView>) -> Vec<wire::Alter> {
    let alter_out = |alter: &AlterView| wire::Alter {
        start_position: alter.start.0,
        origin_server: alter.origin_server.to_string(),
        statement: Some(statement_out(&alter.statement)),
        state: match alter.state {
            AlterState::Open => wire::AlterState::Open,
            AlterState::Committed => wire::AlterState::Committed,
            AlterState::RolledBack => wire::AlterState::RolledBack,
            AlterState::Orphaned => wire::AlterState::Orphaned,
        }
        .into(),
        tiers_owing_abort: alter.tiers_owing_abort.iter().map(Name::to_string).collect(),
    };
    page.items.iter().map(alter_out).collect()
}
