//! Anchors on the wire, and the answer to `ResolvePosition`. The core searches, and what their text means is decided here.

use ddlgate_core::{Anchor, DdlId, Error, Feed, Position, Unresolved, limits, validate};
use ddlgate_proto::{
    Placement, Transaction,
    v1::{self as wire, SourcePosition, source_position::Kind},
};

const FIELD: &str = "source_position";

pub(super) fn anchor_in(anchor: wire::Anchor) -> Result<Anchor, Error> {
    validate::text("anchors", &anchor.source_position, limits::BOOKMARK_BYTES)?;
    if let Some(Kind::SchemaFile(_) | Kind::Other(_)) = kind_of(&anchor.source_position) {
        return Err(Error::invalid(
            "anchors",
            "has one that is neither GTIDs nor FILE:OFFSET; correct it or send none",
        ));
    }
    Ok(Anchor { position: Position(anchor.position), source_position: anchor.source_position.into() })
}

fn anchor_out(Anchor { position, source_position }: Anchor) -> wire::Anchor {
    let parsed_source_position = SourcePosition::parse(&source_position);
    wire::Anchor { position: position.0, source_position: source_position.into(), parsed_source_position }
}

pub(super) fn transaction_in(text: &str) -> Result<Transaction, Error> {
    validate::text(FIELD, text, limits::OFFSET_BYTES)?;
    let problem = "does not name one transaction; give one GTID, such as 0-1-47 or UUID:17, or FILE:OFFSET";
    Transaction::parse(text).ok_or(Error::invalid(FIELD, problem))
}

pub(super) fn resolve(feed: &Feed, transaction: &Transaction) -> Result<wire::ResolvePositionResponse, Error> {
    let interval =
        feed.resolve_position(|logged| match transaction.place_in(SourcePosition::parse(logged).as_ref()) {
            Placement::Within | Placement::Displaced => Ok(true),
            Placement::Beyond => Ok(false),
            Placement::OtherForm => Err(other_form(logged)),
        })?;
    let key_out = |id: DdlId| wire::DdlKey { position: id.position.0, ordinal: id.ordinal };
    let response = wire::ResolvePositionResponse {
        position: interval.position.0,
        previous_ddl: interval.previous_ddl.map(key_out),
        next_ddl: interval.next_ddl.map(key_out),
        after: Some(anchor_out(interval.after)),
        through: Some(anchor_out(interval.through)),
        incarnation: interval.incarnation.into(),
    };
    if response.covers(transaction) { Ok(response) } else { Err(Unresolved::Displaced.into()) }
}

fn kind_of(text: &str) -> Option<Kind> {
    SourcePosition::parse(text)?.kind
}

fn other_form(logged: &str) -> Error {
    let problem = match kind_of(logged) {
        Some(Kind::MariadbGtids(_)) => {
            "is no MariaDB GTID, and the feed goes by those, since a file and offset hold on one server only; give the \
             transaction's GTID, such as 0-1-47"
        }
        Some(Kind::MysqlGtids(_)) => {
            "is no MySQL GTID, and the feed goes by those, since a file and offset hold on one server only; give the \
             transaction's GTID, such as UUID:17"
        }
        _ => {
            "is no offset in the files of the producer's source, and the feed goes by those; give FILE:OFFSET, with a \
             file of the name that the feed's status shows"
        }
    };
    Error::invalid(FIELD, problem)
}
