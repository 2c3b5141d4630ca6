//! Takes a transaction's rows to the sink.

use std::{collections::BTreeSet, sync::Arc};

use ddlgate_binlog::{
    Unreadable,
    event::kind,
    gtid::Gtid,
    rows::{self, RowsEvent},
    transaction::{Ended, Outcome, Record, Work},
};
use ddlgate_change::{Origin, Sink};
use ddlgate_client::Table;
use ddlgate_mysql::Error as ServerError;

use super::{Dispatcher, Flow, cascades::Cascades};
use crate::{
    Error,
    error::Result,
    pipeline::{
        copies::Copy,
        decoder::{TransactionAt, Undecodable, stuck},
        delivery::failed,
        feed::Feed,
        hindrances::Patience,
        holds::Lane,
        key::KeyColumns,
        place::all_of,
        reader::Reader,
    },
};

/// The tables of one transaction.
#[derive(Default)]
struct Touched {
    /// Those that it has rows of. They are listed only while a snapshot is read.
    written: BTreeSet<Table>,
    /// Those from which it may cascade.
    parents: BTreeSet<Table>,
    /// Those whose rows cannot be decoded, and are left to a snapshot.
    undecodable: BTreeSet<Table>,
}

impl<S: Sink> Dispatcher<'_, S> {
    pub(super) async fn take_rows(&mut self, reader: &mut Reader<'_>, lane: Lane, ended: &mut Ended) -> Result<Flow> {
        let (gtid, position, before) = (ended.gtid, ended.after.position(), all_of(ended.before.position()));
        // The DDL of a `CREATE TABLE … SELECT` lies between the transaction before and these rows.
        let before = before.max(self.delivery.point(lane));
        let work = match &mut ended.outcome {
            Outcome::Commits(work) => work,
            Outcome::CommitsNothing => return Ok(Flow::Go),
            Outcome::CommitsUnknownXa => {
                return Err(stuck(
                    gtid,
                    position,
                    "it commits an XA transaction whose rows are no longer in the source's log",
                ));
            }
        };
        if self.hold_refused(&reader.feed, (lane, position), (before, Some(&ended.before))).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }

        let at = TransactionAt { gtid, position, schemas_at: work.schemas_at(reader.feed.beginning) };
        let Touched { mut written, parents, undecodable } = self.prepare(reader, lane, work, at).await?;
        if !self.delivery.holds.is_empty() || self.snapshots.is_reading() {
            match self.join_cascades(&reader.feed, (lane, position), &parents, before) {
                Some(reached) => written.extend(reached),
                None => return Ok(Flow::Stop),
            }
        }
        if lane == Lane::Main && self.snapshots.is_reading() {
            self.snapshots.deliver_before(&written, &ended.before, &mut reader.feed, &mut self.delivery).await?;
        }

        let _writing = self.delivery.begin_transaction().await;
        match self.deliver(reader, lane, work, (at, ended.xid), &undecodable).await {
            Ok(()) => self.delivery.commit(lane, all_of(position), Some(&ended.after)).await.map(|()| Flow::Go),
            Err(error @ Error::Sink(_)) => Err(error),
            Err(error) => match (self.delivery.sink.roll_back().await.map_err(failed::<S>), error) {
                (Err(fault), Error::Server(ServerError::Disconnected(_))) => Err(fault),
                (_, error) => Err(error),
            },
        }
    }

    /// Whether this reader is to decode the table's rows for the table's own sake.
    fn takes_rows_of(&self, table: &Table, lane: Lane, position: u64, feed: &Feed) -> bool {
        // The rows of a table that the catalog lacks get an error.
        let is_wanted =
            || self.delivery.copies.has(table) || self.snapshots.reads(table) || feed.catalog.uid(table).is_none();
        lane.has(&self.delivery.holds, table, (position, 0)) && feed.filter.admits(table) && is_wanted()
    }

    /// Does all that may wait or fail for want of a schema, so that no transaction is delivered in part.
    async fn prepare(
        &mut self,
        reader: &mut Reader<'_>,
        lane: Lane,
        work: &mut Work,
        at: TransactionAt,
    ) -> Result<Touched> {
        let (mut touched, Reader { feed, decoder, end, .. }) = (Touched::default(), reader);
        decoder.forget_outdated_maps(feed);
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, body, .. } = record.map_err(Error::Spool)?;
            if kind == kind::TABLE_MAP {
                decoder.see_map(body, at, feed)?;
                continue;
            }
            let id = rows::table_id(&body).map_err(|problem| at.unreadable(&problem))?;
            let Some(table) = decoder.table(id, at).filter(|table| !touched.undecodable.contains(&**table)) else {
                continue;
            };
            if self.snapshots.is_reading() && !touched.written.contains(&*table) {
                touched.written.insert(Table::clone(&table));
            }
            let may_cascade = may_cascade(&table, kind, &body, feed);
            if may_cascade && !touched.parents.contains(&*table) {
                touched.parents.insert(Table::clone(&table));
            }
            let mut patience = None;
            while (may_cascade || self.takes_rows_of(&table, lane, at.position, feed))
                && let Err(undecodable) = decoder.layout(id, at, feed).await
            {
                let Undecodable::Unknown { is_outdated, .. } = undecodable else { return Err(undecodable.into()) };
                self.delivery.flush().await?;
                if patience.get_or_insert_with(Patience::new).lasts(is_outdated, feed, end.as_ref()).await? {
                    continue;
                }
                if !self.delivery.copies.takes_snapshots() || feed.catalog.uid(&table).is_none() {
                    return Err(undecodable.into());
                }
                for lost in feed.catalog.descendants(&table).iter().chain([&*table]).filter(|it| feed.filter.admits(it))
                {
                    self.snapshots.forget(lost);
                    self.delivery
                        .copies
                        .void(lost, &format!("the rows of {table} at {} cannot be decoded", at.position));
                }
                touched.undecodable.insert(Table::clone(&table));
                break;
            }
        }
        Ok(touched)
    }

    /// Writes the rows of a transaction that [`Self::prepare`] has passed.
    async fn deliver(
        &mut self,
        Reader { feed, decoder, .. }: &mut Reader<'_>,
        lane: Lane,
        work: &mut Work,
        (at, xid): (TransactionAt, Option<u64>),
        undecodable: &BTreeSet<Table>,
    ) -> Result<()> {
        let gtid = (!matches!(at.gtid, Gtid::Anonymous(_))).then(|| at.gtid.to_string());
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, seconds, body } = record.map_err(Error::Spool)?;
            if kind == kind::TABLE_MAP {
                decoder.see_map(body, at, feed)?;
                continue;
            }
            let id = rows::table_id(&body).map_err(|problem| at.unreadable(&problem))?;
            let Some(name): Option<Arc<Table>> = decoder.table(id, at) else {
                // A statement that changed no row may end with an event for no table.
                match RowsEvent::decode(kind, &body) {
                    Ok(event) if event.is_empty() => continue,
                    _ => return Err(at.unreadable(&Unreadable::Misplaced("rows have no table map"))),
                }
            };
            let (is_taken, may_cascade) =
                (self.takes_rows_of(&name, lane, at.position, feed), may_cascade(&name, kind, &body, feed));
            if !(is_taken || may_cascade) || undecodable.contains(&*name) {
                continue;
            }
            let layout = decoder.layout(id, at, feed).await?;
            let event = RowsEvent::decode(kind, &body).map_err(|problem| at.unreadable(&problem))?;
            let (table, schema, columns) = (&layout.table, &layout.schema, &layout.columns[..]);
            let origin = Origin { table, schema, columns, seconds, position: at.position, gtid: gtid.as_deref(), xid };
            let is_complete = *self.delivery.copies.of(&name) == Copy::Complete;
            let key = if is_complete { None } else { KeyColumns::of(schema) };
            let mut cascades = may_cascade.then(|| Cascades::new(&name, schema, &feed.catalog));
            for change in event.changes(&layout.fields) {
                let change = change.map_err(|problem| at.misfit(table, &problem.to_string(), feed))?;
                let caused = cascades.as_ref().map(|cascades| cascades.of(&change)).unwrap_or_default();
                let change = match is_complete {
                    // A cascade may have voided it.
                    true => Some(change).filter(|_| is_taken && (!may_cascade || self.delivery.copies.has(&name))),
                    false if !is_taken => None,
                    false => {
                        let (copies, source) = (&mut self.delivery.copies, &decoder.decoders.source);
                        self.snapshots.sift((&name, schema, key.as_ref()), change, at.gtid, copies, source).await?
                    }
                };
                if let Some(change) = change {
                    self.delivery.sink.write(&origin, change).await.map_err(failed::<S>)?;
                }
                if let Some(cascades) = cascades.as_mut().filter(|_| !caused.is_empty()) {
                    self.cascade(cascades, caused, lane, (&origin, Some(at.gtid)), feed).await?;
                }
            }
        }
        Ok(())
    }
}

/// Whether foreign keys may have changed a table of the sink's for the rows of an event.
fn may_cascade(table: &Table, kind: u8, body: &[u8], Feed { catalog, filter, .. }: &Feed) -> bool {
    let children = catalog.references_to(table);
    let reaches_the_sink = || {
        children.iter().any(|child| filter.admits(&child.table))
            || catalog.descendants(table).iter().any(|it| filter.admits(it))
    };
    !children.is_empty() && RowsEvent::decode(kind, body).is_ok_and(|event| event.may_cascade()) && reaches_the_sink()
}
