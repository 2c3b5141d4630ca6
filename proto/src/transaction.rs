//! Where one transaction lies in a log. The coordinator and a client's cache both decide that here, and so agree.

use crate::v1::{
    Anchor, BinlogOffset, MariadbGtid, MysqlGtidSource, ResolvePositionResponse, SourcePosition, source_position::Kind,
};

/// One transaction of a binary log, named by its GTID or by the file and offset at which one of its events begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transaction(Name);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Name {
    Mariadb(MariadbGtid),
    Mysql { server_uuid: String, tag: String, number: u64 },
    Offset(BinlogOffset),
}

/// How a transaction relates to all that a log has up to some point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// It is part of that.
    Within,
    /// It comes later, if it comes at all.
    Beyond,
    /// The log has passed its MariaDB sequence number, and another server's transaction has that number.
    Displaced,
    /// The log names its transactions in another way, or its files have another name.
    OtherForm,
}

impl Transaction {
    /// Reads `0-1-47`, `UUID:17`, `UUID:TAG:17` or `bin.000007:1234`. Returns `None` for any other text, such as a set.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(match SourcePosition::parse(text)?.kind? {
            Kind::MariadbGtids(all) => Name::Mariadb(only(all.gtids).filter(|gtid| gtid.sequence > 0)?),
            Kind::MysqlGtids(all) => {
                let MysqlGtidSource { server_uuid, tag, intervals } = only(all.sources)?;
                let number = only(intervals).filter(|interval| interval.first == interval.last)?.first;
                Name::Mysql { server_uuid, tag, number }
            }
            Kind::BinlogOffset(offset) => Name::Offset(offset),
            Kind::SchemaFile(_) | Kind::Other(_) => return None,
        }))
    }

    /// Holds it against all that a log has up to some point. `None` stands for an empty log.
    pub fn place_in(&self, logged: Option<&SourcePosition>) -> Placement {
        let Some(logged) = logged else { return Placement::Beyond };
        let is_within = match (&self.0, &logged.kind) {
            (Name::Mariadb(gtid), Some(Kind::MariadbGtids(last))) => return place_among(gtid, &last.gtids),
            (Name::Mysql { server_uuid, tag, number }, Some(Kind::MysqlGtids(set))) => (set.sources.iter())
                .filter(|source| source.server_uuid == *server_uuid && source.tag == *tag)
                .flat_map(|source| &source.intervals)
                .any(|interval| (interval.first..=interval.last).contains(number)),
            (Name::Offset(event), Some(Kind::BinlogOffset(end))) => match (in_order(event), in_order(end)) {
                (Some(event), Some(end)) if event.0 == end.0 => event < end,
                _ => return Placement::OtherForm,
            },
            _ => return Placement::OtherForm,
        };
        if is_within { Placement::Within } else { Placement::Beyond }
    }

    /// The same for an anchor of a reply.
    fn place_at(&self, anchor: &Option<Anchor>) -> Placement {
        self.place_in(anchor.as_ref().and_then(|anchor| anchor.parsed_source_position.as_ref()))
    }
}

impl ResolvePositionResponse {
    /// Whether this answer holds for the transaction too, as long as the feed keeps its incarnation.
    pub fn covers(&self, transaction: &Transaction) -> bool {
        transaction.place_at(&self.after) == Placement::Beyond
            && transaction.place_at(&self.through) == Placement::Within
    }
}

fn only<T>(items: Vec<T>) -> Option<T> {
    <[T; 1]>::try_from(items).ok().map(|[item]| item)
}

/// `last` has the last GTID of each domain, and may have that of each earlier server there too.
fn place_among(gtid: &MariadbGtid, last: &[MariadbGtid]) -> Placement {
    let in_domain = || last.iter().filter(|last| last.domain == gtid.domain);
    let rules_it_out = |last: &MariadbGtid| match last.server == gtid.server {
        true => last.sequence < gtid.sequence,
        false => last.sequence == gtid.sequence,
    };
    if in_domain().all(|last| last.sequence < gtid.sequence) {
        Placement::Beyond
    } else if in_domain().any(rules_it_out) {
        Placement::Displaced
    } else {
        Placement::Within
    }
}

/// Files go by their number, since `bin.1000000` follows `bin.999999`.
fn in_order(place: &BinlogOffset) -> Option<(&str, u32, u32)> {
    let (stem, number) = place.file.rsplit_once('.')?;
    Some((stem, number.parse().ok()?, place.offset))
}

#[cfg(test)]
mod tests {
    use super::{Placement::*, *};

    fn spelled(text: &str) -> String {
        text.replace('A', "3e11fa47-71ca-11e1-9e33-c80aa9429562").replace('B', "11111111-2222-3333-4444-555555555555")
    }

    #[test]
    fn only_one_transaction_is_taken() {
        for text in ["", "17", "0-1-0", "0-1-4,1-1-2", "A:1-4", "A:4:6", "A:4,B:4", "A:4:t:4", "d/schema_5_1.json"] {
            assert_eq!(Transaction::parse(&spelled(text)), None, "{text}");
        }
    }

    #[test]
    fn a_transaction_is_placed_by_its_own_sequence() {
        for (transaction, logged, expected) in [
            ("0-1-1", "", Beyond),
            ("0-1-7", "0-1-7,1-1-3", Within),
            ("1-1-4", "0-1-7,1-1-3", Beyond),
            ("2-1-1", "0-1-7,1-1-3", Beyond),
            ("0-1-5", "0-2-9", Within),
            ("0-1-9", "0-2-9", Displaced),
            ("0-1-5", "0-1-5,0-2-9", Within),
            ("0-1-6", "0-1-5,0-2-9", Displaced),
            ("0-2-6", "0-1-5,0-2-9", Within),
            ("0-1-10", "0-1-5,0-2-9", Beyond),
            ("A:7", "A:1-5:7,B:1-9", Within),
            ("A:6", "A:1-5:7,B:1-9", Beyond),
            ("A:Tag:2", "A:1:tag:1-2", Within),
            ("A:2", "A:1:tag:1-2", Beyond),
            ("bin.999999:900", "bin.1000000:157", Within),
            ("bin.000002:156", "bin.000002:157", Within),
            ("bin.000002:157", "bin.000002:157", Beyond),
            ("other.000001:4", "bin.000002:157", OtherForm),
            ("bin.000001:4", "0-1-7", OtherForm),
            ("A:1", "bin.000002:157", OtherForm),
        ] {
            let (given, log) = (Transaction::parse(&spelled(transaction)), SourcePosition::parse(&spelled(logged)));
            assert_eq!(given.unwrap().place_in(log.as_ref()), expected, "{transaction} in {logged}");
        }
    }
}
