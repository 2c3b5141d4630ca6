//! The calls on a feed's catalog. Wherever a position is asked for, zero means the stable watermark.

use ddlgate_proto::v1::{self as proto, list_table_versions_request::Subject};

use crate::{Client, Error, Projection, Result, Statement, Table, client::all_pages, connection::call};

/// Well within the coordinator's limits, so that an import does not hold up the feed's other calls for long.
const STATEMENTS_PER_CALL: usize = 1_000;
const SQL_BYTES_PER_CALL: usize = 2 << 20;

impl Client {
    /// The schema after every DDL at or below a position, so a row at P asks for P − 1.
    pub async fn schema(&self, feed: &str, table: &Table, position: u64) -> Result<proto::TableSchema> {
        let request = proto::GetSchemaRequest { feed: feed.into(), table: Some(table.to_wire()), position };
        let reply = call!(self.connection, query.get_schema, request).await?;
        reply.schema.ok_or_else(|| Error::Unexpected("a reply without a schema".into()))
    }

    /// From the shape that the table had at `written_schema_version` to the one that it has at `position`, where it
    /// has this name.
    pub async fn projection(
        &self,
        feed: &str,
        table: &Table,
        written_schema_version: u64,
        position: u64,
    ) -> Result<Projection> {
        let table = Some(table.to_wire());
        let request = proto::GetProjectionRequest { feed: feed.into(), table, written_schema_version, position };
        Projection::from_wire(call!(self.connection, query.get_projection, request).await?)
    }

    /// The tables that exist at a position, by name. An empty database means all.
    pub async fn tables(&self, feed: &str, database: &str, position: u64) -> Result<Vec<proto::TableVersion>> {
        let (feed, database) = (feed.into(), database.into());
        self.list_tables(proto::ListTablesRequest { feed, database, position, ..Default::default() }).await
    }

    /// The tables and the views of all databases at a position, by name.
    pub async fn tables_and_views(&self, feed: &str, position: u64) -> Result<Vec<proto::TableVersion>> {
        let feed = feed.into();
        self.list_tables(proto::ListTablesRequest { feed, position, with_views: true, ..Default::default() }).await
    }

    /// What these DDLs would do to the catalog and to each tier, if they ran one after another. It changes nothing.
    pub async fn check_ddl(&self, feed: &str, statements: &[Statement]) -> Result<proto::CheckDdlResponse> {
        let statements = statements.iter().map(Statement::to_wire).collect();
        call!(self.connection, query.check_ddl, proto::CheckDdlRequest { feed: feed.into(), statements }).await
    }

    async fn list_tables(&self, mut request: proto::ListTablesRequest) -> Result<Vec<proto::TableVersion>> {
        let mut tables = Vec::new();
        loop {
            let page = call!(self.connection, query.list_tables, request.clone()).await?;
            tables.extend(page.tables);
            if page.next_page_token.is_empty() {
                return Ok(tables);
            }
            (request.page_token, request.position) = (page.next_page_token, page.position);
        }
    }

    /// The tables whose columns are unknown at the stable watermark.
    pub async fn unknown_tables(&self, feed: &str) -> Result<Vec<proto::UnknownTable>> {
        let request = proto::ListUnknownTablesRequest { feed: feed.into(), ..Default::default() };
        all_pages!(self, list_unknown_tables, request, tables)
    }

    /// The versions of every table that had this name, oldest first.
    pub async fn table_history(&self, feed: &str, table: &Table) -> Result<Vec<proto::TableVersion>> {
        self.versions(feed, Subject::Table(table.to_wire())).await
    }

    /// The versions of one table under each of its names, oldest first.
    pub async fn table_history_by_uid(&self, feed: &str, table_uid: u64) -> Result<Vec<proto::TableVersion>> {
        self.versions(feed, Subject::TableUid(table_uid)).await
    }

    /// The versions of all tables that begin above a position, oldest first.
    pub async fn table_versions_after(&self, feed: &str, position: u64) -> Result<Vec<proto::TableVersion>> {
        self.versions(feed, Subject::AfterPosition(position)).await
    }

    async fn versions(&self, feed: &str, subject: Subject) -> Result<Vec<proto::TableVersion>> {
        let request =
            proto::ListTableVersionsRequest { feed: feed.into(), subject: Some(subject), ..Default::default() };
        all_pages!(self, list_table_versions, request, versions)
    }
}

pub(crate) fn in_calls(statements: &[Statement]) -> Vec<Vec<proto::Statement>> {
    let (mut calls, mut bytes): (Vec<Vec<_>>, _) = (Vec::new(), 0);
    for statement in statements {
        match calls.last_mut() {
            Some(call) if call.len() < STATEMENTS_PER_CALL && bytes < SQL_BYTES_PER_CALL => {
                call.push(statement.to_wire())
            }
            _ => {
                calls.push(vec![statement.to_wire()]);
                bytes = 0;
            }
        }
        bytes += statement.sql.len();
    }
    calls
}
