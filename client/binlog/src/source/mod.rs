//! The connection to the primary, and where its binary log begins and ends.

mod position;
mod prefetch;
mod stream;
mod system_zone;

use std::collections::BTreeMap;

use ddlgate_change::{Dialect, for_parser};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{
    Database, Session,
    charsets::{Charsets, collations},
    literal,
    log_filters::LogFilters,
    unexpected_answer,
    wire::Wire,
};
use mysql_async::Row;

pub(crate) use self::position::parsed_position;
use self::prefetch::Prefetch;
pub use self::{
    position::{end_of_log, end_of_log_by, gtid_position},
    stream::Stream,
    system_zone::SystemZone,
};
use crate::{
    Error, GtidPosition, Result,
    event::{Event, kind},
    gtid::{FileOffset, GtidSet},
};

/// A server whose log is about to be read. It answers questions about that log, and then opens a [`Stream`] of it.
pub struct Source {
    database: Database,
    session: Session,
    server_id: u32,
    /// Whether it is MySQL or MariaDB.
    pub dialect: Dialect,
    /// Where the log ended when we connected. To ask whether it has a position, use [`Self::reaches`].
    pub end: GtidPosition,
    /// MySQL sends a transaction before it counts it as executed. This is `end` with those that were in between.
    sent: GtidPosition,
    /// Whether it ignores the case of table names.
    pub ignores_name_case: bool,
    /// Its collations.
    pub charsets: Charsets,
}

impl Source {
    /// Connects as a reader with an id of its own, which displaces no other reader.
    pub async fn connect(database: &Database) -> Result<Self> {
        Self::connect_as(database, random_server_id()).await
    }

    /// Connects as the reader with this id. The server drops any other stream with the same one.
    pub async fn connect_as(database: &Database, server_id: u32) -> Result<Self> {
        let (mut session, dialect, _) = database.connect_to_any().await?;
        let ignores_name_case = session.ignores_name_case().await?;
        if !session.one::<bool>("SELECT @@log_bin").await? {
            return Err(Error::Server(ServerError::Setting(format!(
                "{database} keeps no binary log; start it with --log-bin"
            ))));
        }
        let mut in_flight = if dialect == Dialect::Mysql { in_flight(&mut session).await? } else { GtidSet::default() };
        let end = end_of_log(&mut session).await?;
        end.as_set().inspect(|executed| in_flight.add(executed));
        let sent = in_flight.try_into().ok().filter(|sent: &GtidPosition| sent.contains_all(&end));
        let sent = sent.unwrap_or_else(|| end.clone());
        let charsets = Charsets::new(collations(&mut session).await?);
        let database = database.clone();
        Ok(Self { database, session, server_id, dialect, end, sent, ignores_name_case, charsets })
    }

    /// Only MySQL has one.
    pub async fn uuid(&mut self) -> Result<String> {
        Ok(self.session.one("SELECT @@server_uuid").await?)
    }

    /// The time zone of its machine.
    pub async fn system_zone(&mut self) -> Result<SystemZone> {
        SystemZone::of(&mut self.session).await
    }

    /// The numbers among the server's status variables of these names. It shows them to any user.
    pub async fn counters<const N: usize>(&mut self, names: [&str; N]) -> Result<[u64; N]> {
        let sql = format!("SHOW GLOBAL STATUS WHERE variable_name IN ({})", names.map(literal).join(", "));
        let rows: BTreeMap<String, u64> = self.session.rows(&sql).await?.into_iter().collect();
        let found: Vec<u64> = names.iter().filter_map(|name| rows.get(*name).copied()).collect();
        Ok(found.try_into().map_err(|_| unexpected_answer(&sql))?)
    }

    /// Its `server_id`.
    pub async fn id(&mut self) -> Result<u32> {
        Ok(self.session.one("SELECT @@server_id").await?)
    }

    /// Those that differ from what the catalog assumes.
    pub async fn unlogged_defaults(&mut self) -> Result<BTreeMap<String, String>> {
        let sql = "SHOW GLOBAL VARIABLES \
                   WHERE variable_name IN ('default_storage_engine', 'old_mode', 'character_set_collations')";
        let is_assumed = |(_, value): &(String, String)| value == "InnoDB" || value == "UTF8_IS_UTF8MB3";
        Ok(self.session.rows(sql).await?.into_iter().filter(|setting| !is_assumed(setting)).collect())
    }

    /// Refuses a filter that keeps some of a table's DDLs out of the log and lets its rows in, unless the table maps
    /// name every column. A user who may not see the filter is not held up.
    pub async fn ensure_logs_every_ddl(&mut self) -> Result<()> {
        let Some(filter) = LogFilters::of(&mut self.session).await?.filter(LogFilters::can_hide_a_ddl) else {
            return Ok(());
        };
        let metadata =
            self.session.rows::<(String, String)>("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'").await?;
        if metadata.iter().any(|(_, value)| value == "FULL") {
            return Ok(());
        }
        Err(Error::Server(ServerError::Setting(format!(
            "{} has {filter}, which logs a DDL by its session's default database and a row by its table's. So an ALTER \
             can be missing from the log, and later rows be read with the wrong columns. Remove the filter, or set \
             binlog_row_metadata=FULL; a feed that serves only to heal replicas can have --no-import instead",
            self.database
        ))))
    }

    /// Whether its log has all that lies at or before this position.
    pub fn reaches(&self, position: &GtidPosition) -> bool {
        self.sent.contains_all(position)
    }

    /// The same, as an error that says what to check.
    pub fn ensure_reaches(&self, position: &GtidPosition) -> Result<()> {
        self.ensure_same_spelling(position)?;
        if self.reaches(position) {
            return Ok(());
        }
        Err(Error::OtherLog(format!(
            "the source's log ends at {:?}, before {position}. It lost transactions, was reset, or is another server; \
             check --source and --from",
            self.end.to_string()
        )))
    }

    /// A feed counts in one way for all its life.
    pub fn ensure_same_spelling(&self, position: &GtidPosition) -> Result<()> {
        let (is_mysql, text) = (self.dialect == Dialect::Mysql, position.to_string());
        let problem = match (position.as_offset(), self.end.as_offset()) {
            _ if is_mysql != position.is_of_mysql() && !text.is_empty() => {
                let [own, other] = if is_mysql { ["MySQL", "MariaDB"] } else { ["MariaDB", "MySQL"] };
                format!("the source is {own}, and {text} is a position of {other}; check --source and --from")
            }
            (Some(_), None) => {
                format!("the source has gtid_mode=ON, and {text} is a file and offset; give --from a GTID set")
            }
            (None, Some(_)) => format!(
                "the source's gtid_mode is not ON, and {text:?} is a GTID set; check --source and --from, or set \
                 gtid_mode=ON again. If the source has logged transactions without GTIDs since, start a new feed"
            ),
            _ => return Ok(()),
        };
        Err(Error::OtherLog(problem))
    }

    /// The position before the oldest event that the server still has.
    pub async fn beginning(mut self) -> Result<GtidPosition> {
        if self.end.as_offset().is_some() {
            let sql = "SHOW BINARY LOGS";
            let oldest = self.session.rows::<Row>(sql).await?.first().and_then(|row| row.get_opt::<String, _>(0)?.ok());
            let beginning = oldest.and_then(|name| FileOffset::beginning_of(&name).ok());
            return Ok(beginning.ok_or_else(|| unexpected_answer(sql))?.into());
        }
        if self.dialect == Dialect::Mysql {
            return gtid_position(&mut self.session, "gtid_purged").await;
        }
        let mut stream = Stream::of_mariadb(self.wire().await?, self.server_id, None).await?;
        loop {
            match Event::decode(&stream.next().await?) {
                Ok(Event::FileBegins(position)) => return Ok(position),
                Ok(_) => {}
                Err(problem) => return Err(problem.after(&"")),
            }
        }
    }

    /// Whether it logs a replicated transaction under the time at which that first ran.
    pub async fn keeps_times(&mut self) -> Result<bool> {
        Ok(self.dialect == Dialect::Mariadb && self.session.one("SELECT @@secure_timestamp <> 'YES'").await?)
    }

    pub(crate) async fn end_of_file(&mut self, file: FileOffset) -> Result<Option<FileOffset>> {
        let files = self.session.rows::<Row>("SHOW BINARY LOGS").await?;
        let row = files.iter().find(|row| row.get_opt(0) == Some(Ok(file.file_name())));
        Ok(row.and_then(|row| row.get_opt(1)?.ok()).map(|size| file.at(size)))
    }

    /// From a place in the server's own files, even if its log has GTIDs.
    pub async fn stream_at(&mut self, place: FileOffset) -> Result<Stream> {
        let purged = self.purged().await?;
        let (dialect, by_offsets) = (for_parser(self.dialect), self.end.as_offset().is_some());
        let mut stream = Stream::at(self.wire().await?, self.server_id, dialect, place, by_offsets, purged).await?;
        stream.prefetch = Prefetch::new(self.database.clone(), self.charsets.clone());
        Ok(stream)
    }

    /// What the log holds up to a place in the server's own files. `None` if no transaction ends there.
    pub async fn position_at(mut self, place: FileOffset) -> Result<Option<GtidPosition>> {
        let mut stream = match self.stream_at(place.beginning_of_file_at(place.position())).await {
            Err(error) if error.is_unavailable() => return Ok(None),
            stream => stream?,
        };
        let mut at = None;
        loop {
            let raw = stream.next().await?;
            let (header, event) = (raw.header(), Event::decode(&raw).map_err(|problem| problem.after(&place))?);
            let may_end = !matches!(event, Event::TransactionBegins(_) | Event::Content(_));
            let is_past_the_end = matches!(header.event_type_raw(), kind::HEARTBEAT | kind::HEARTBEAT_V2);
            match (event, &mut at) {
                (Event::FileBegins(before), None) => at = Some(before),
                (Event::FileBegins(_), Some(_)) => return Ok(None),
                (Event::TransactionBegins(begun), Some(at)) => _ = at.raise_to(begun.gtid),
                _ => {}
            }
            if is_past_the_end || header.log_pos() >= place.offset {
                let at = if self.end.as_offset().is_some() { Some(place.into()) } else { at };
                return Ok(at.filter(|_| may_end && !is_past_the_end && header.log_pos() == place.offset));
            }
        }
    }

    /// The log from just after a position on. The stream then waits for new events.
    pub async fn stream_after(mut self, position: &GtidPosition) -> Result<Stream> {
        self.ensure_same_spelling(position)?;
        let mut stream = match self.dialect {
            Dialect::Mariadb => Stream::of_mariadb(self.wire().await?, self.server_id, Some(position)).await?,
            _ => self.mysql_stream_after(position).await?,
        };
        stream.prefetch = Prefetch::new(self.database, self.charsets);
        Ok(stream)
    }

    async fn mysql_stream_after(&mut self, position: &GtidPosition) -> Result<Stream> {
        let purged = self.purged().await?;
        let mut stream = Stream::of_mysql(self.wire().await?, self.server_id, position, purged).await?;
        if position.as_offset().is_some() && *position != self.end && !stream.begins_between_transactions().await? {
            return Err(Error::OtherLog(format!(
                "{position} is not between two transactions in the source's log. It was reset, or is another server; \
                 check --source and --from against SHOW BINLOG EVENTS"
            )));
        }
        Ok(stream)
    }

    async fn purged(&mut self) -> Result<GtidSet> {
        if self.dialect == Dialect::Mariadb {
            return Ok(GtidSet::default());
        }
        Ok(gtid_position(&mut self.session, "gtid_purged").await?.as_set().cloned().unwrap_or_default())
    }

    /// All that the session has found must hold for it. A session that still answers shows that there was no restart.
    async fn wire(&mut self) -> Result<Wire> {
        let mut wire = self.database.connect_for_log().await?;
        if wire.server_id().await? != self.id().await? {
            return Err(Error::Server(ServerError::Disconnected("the address leads to more than one server".into())));
        }
        Ok(wire)
    }
}

/// An id under which to read a log. Real servers rarely have ids in the upper half.
pub fn random_server_id() -> u32 {
    fastrand::u32(1 << 31..)
}

/// The server lists each with its thread, as in `UUID:7#12:8#13`.
async fn in_flight(session: &mut Session) -> Result<GtidSet> {
    let owned: String = session.one("SELECT @@global.gtid_owned").await?;
    let mut after_threads = owned.split('#');
    let first = after_threads.next().unwrap_or_default().to_owned();
    let text = after_threads.fold(first, |text, rest| text + rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    Ok(text.parse().unwrap_or_default())
}
