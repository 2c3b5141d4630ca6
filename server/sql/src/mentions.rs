//! Questions that a statement's keywords answer. A string, a quoted name or a comment never counts as a keyword.

use crate::{Session, rows::CLOCK_WORDS, tokens};

/// Whether the statement has one of these phrases anywhere.
fn has_any(sql: &str, session: &Session, phrases: &[&str]) -> bool {
    let tokens = tokens(sql, session);
    phrases.iter().any(|phrase| {
        let words: Vec<&str> = phrase.split(' ').collect();
        tokens.windows(words.len()).any(|run| run.iter().zip(&words).all(|(token, word)| token.is(word)))
    })
}

/// Whether the statement may read the clock, as with `DEFAULT CURRENT_TIMESTAMP`.
pub fn reads_clock(sql: &str, session: &Session) -> bool {
    has_any(sql, session, CLOCK_WORDS)
}

/// Whether the statement defines a foreign key.
pub fn defines_foreign_key(sql: &str, session: &Session) -> bool {
    has_any(sql, session, &["REFERENCES"])
}

/// Whether the statement may give a TIMESTAMP column of an existing table a default. If not,
/// [`session_time_zone`](crate::write::session_time_zone) has no need of the table's columns.
pub fn may_default_a_timestamp(sql: &str, session: &Session) -> bool {
    ["ALTER", "TIMESTAMP", "DEFAULT"].iter().all(|word| has_any(sql, session, &[word]))
}

/// Whether a definition partitions by KEY or by a LINEAR hash, for which TiDB and MySQL place rows differently.
pub fn partitions_by_own_hash(sql: &str, session: &Session) -> bool {
    has_any(sql, session, &["PARTITION BY KEY", "PARTITION BY LINEAR"])
}

#[test]
fn only_keywords_count() {
    let session = &Session { dialect: crate::Dialect::MySql, database: "d", sql_mode: "" };
    assert!(reads_clock("ALTER TABLE t ADD c DATETIME DEFAULT now()", session));
    assert!(!reads_clock("ALTER TABLE t ADD `now` TEXT COMMENT 'NOW' /* CURDATE() */", session));
    assert!(defines_foreign_key("ALTER TABLE t ADD FOREIGN KEY (a) references p (id)", session));
    assert!(!defines_foreign_key("ALTER TABLE t ADD preferences TEXT", session));
    assert!(may_default_a_timestamp("ALTER TABLE t ADD c TIMESTAMP DEFAULT '2031-04-09'", session));
    assert!(!may_default_a_timestamp("ALTER TABLE t ADD c INT DEFAULT 1 COMMENT 'timestamp'", session));
    assert!(partitions_by_own_hash("CREATE TABLE t (a INT) /*!50100 PARTITION BY KEY (a) */", session));
    assert!(!partitions_by_own_hash(
        "CREATE TABLE t (a INT COMMENT 'PARTITION BY KEY') PARTITION BY HASH (a)",
        session
    ));
}
