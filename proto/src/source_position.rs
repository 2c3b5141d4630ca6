//! The one reader of positions as the upstreams print them.

use uuid::Uuid;

use crate::v1::{
    BinlogOffset, MariadbGtid, MariadbGtids, MysqlGtidInterval, MysqlGtidSource, MysqlGtids, SourcePosition,
    source_position::Kind,
};

impl SourcePosition {
    /// Takes a `source_position` apart. Returns `None` for the empty text, which is how both MySQL and MariaDB print
    /// the position of an empty log. Text of no known form becomes [`Kind::Other`].
    pub fn parse(text: &str) -> Option<Self> {
        let trimmed = text.trim();
        if trimmed.is_empty() {
            return None;
        }
        let kind = (text.ends_with(".json").then(|| Kind::SchemaFile(text.into())))
            .or_else(|| binlog_offset(trimmed).map(Kind::BinlogOffset))
            .or_else(|| mysql_gtids(trimmed).map(Kind::MysqlGtids))
            .or_else(|| mariadb_gtids(trimmed).map(Kind::MariadbGtids));
        Some(Self { kind: kind.or_else(|| Some(Kind::Other(text.into()))) })
    }
}

/// `NAME.NUMBER:OFFSET`.
fn binlog_offset(text: &str) -> Option<BinlogOffset> {
    let (file, offset) = text.rsplit_once(':')?;
    file.rsplit_once('.')?.1.parse::<u32>().ok()?;
    Some(BinlogOffset { file: file.into(), offset: offset.parse().ok()? })
}

/// `DOMAIN-SERVER-SEQUENCE,…`.
fn mariadb_gtids(text: &str) -> Option<MariadbGtids> {
    let gtid = |text: &str| {
        let mut parts = text.trim().splitn(3, '-');
        let (domain, server) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(MariadbGtid { domain, server, sequence: parts.next()?.parse().ok()? })
    };
    Some(MariadbGtids { gtids: text.split_terminator(',').map(gtid).collect::<Option<_>>()? })
}

/// `UUID:1-5:7:TAG:1-2,UUID:…`. A tag holds for the intervals that follow it.
fn mysql_gtids(text: &str) -> Option<MysqlGtids> {
    let mut sources = Vec::new();
    for of_server in text.split_terminator(',') {
        let mut parts = of_server.split(':').map(str::trim);
        let server_uuid = Uuid::try_parse(parts.next()?).ok()?.to_string();
        let mut source = MysqlGtidSource { server_uuid, ..Default::default() };
        for part in parts {
            if is_tag(part) {
                let (server_uuid, tag) = (source.server_uuid.clone(), part.to_ascii_lowercase());
                let earlier =
                    std::mem::replace(&mut source, MysqlGtidSource { server_uuid, tag, intervals: Vec::new() });
                sources.extend((!earlier.intervals.is_empty()).then_some(earlier));
            } else {
                source.intervals.push(interval(part)?);
            }
        }
        sources.push(Some(source).filter(|last| !last.intervals.is_empty())?);
    }
    Some(MysqlGtids { sources })
}

fn is_tag(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn interval(text: &str) -> Option<MysqlGtidInterval> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (1..=last).contains(&first).then_some(MysqlGtidInterval { first, last })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_text_has_its_kind() {
        let kind = |text: &str| SourcePosition::parse(text).map(|position| position.kind.unwrap());
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let source = |tag: &str, first, last| MysqlGtidSource {
            server_uuid: uuid.into(),
            tag: tag.into(),
            intervals: vec![MysqlGtidInterval { first, last }],
        };
        let sources = vec![source("", 1, 5), source("t", 7, 7)];
        let gtids = [(0, 1, 7), (2, 3, 4)].map(|(domain, server, sequence)| MariadbGtid { domain, server, sequence });
        for (text, expected) in [
            (&*format!("{}:1-5:T:7", uuid.to_uppercase()), Kind::MysqlGtids(MysqlGtids { sources })),
            ("0-1-7,\n2-3-4", Kind::MariadbGtids(MariadbGtids { gtids: gtids.into() })),
            ("a:b.000007:1234", Kind::BinlogOffset(BinlogOffset { file: "a:b.000007".into(), offset: 1234 })),
            ("d/t/meta/schema_5_1.json", Kind::SchemaFile("d/t/meta/schema_5_1.json".into())),
        ] {
            assert_eq!(kind(text), Some(expected));
        }
        for text in ["12", ",", "0-1", "0/16B3748", "bin:4", uuid, &format!("{uuid}:0"), &format!("{uuid}:1:t")] {
            assert_eq!(kind(text), Some(Kind::Other(text.into())));
        }
        assert_eq!(kind(""), None);
    }
}
