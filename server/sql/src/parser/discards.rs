//! Whether a statement throws data away.

use super::head::{self, Object, Verb};
use crate::cursor::Cursor;

/// After DROP in an ALTER TABLE, these begin what holds no data. Any other word begins a column or a partition.
const HOLD_NO_DATA: &[&str] =
    &["INDEX", "KEY", "PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT", "CHECK", "DEFAULT", "PERIOD FOR", "PERIOD IF EXISTS"];

const DISCARDING_CLAUSES: &[&str] =
    &["TRUNCATE PARTITION", "DISCARD TABLESPACE", "DISCARD PARTITION", "FIRST PARTITION LESS"];

pub(crate) fn discards_data(mut cursor: Cursor) -> bool {
    let Ok(Some(head)) = head::read(&mut cursor) else { return true };
    match (head.verb, head.object) {
        _ if head.temporary => false,
        (Verb::Drop | Verb::Truncate | Verb::Restore, Object::Table | Object::Sequence | Object::Database) => true,
        (Verb::Create, Object::Table | Object::Sequence | Object::Database) => head.or_replace,
        (Verb::Alter, Object::Table) => has_discarding_clause(cursor),
        _ => false,
    }
}

fn has_discarding_clause(mut cursor: Cursor) -> bool {
    while !cursor.at_end() {
        if cursor.eat("DROP") {
            if !cursor.eat_one_of(HOLD_NO_DATA) {
                return true;
            }
        } else if cursor.eat_one_of(DISCARDING_CLAUSES) {
            return true;
        } else {
            cursor.skip_balanced();
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use crate::{Dialect, Session};

    #[test]
    fn only_what_loses_rows_or_columns_discards_data() {
        let session = Session { dialect: Dialect::MariaDb, database: "d", sql_mode: "" };
        let discarding = "DROP TABLE IF EXISTS t; /* c */ truncate t; DROP SCHEMA d; CREATE OR REPLACE TABLE t (a INT); \
            CREATE OR REPLACE DATABASE d; ALTER TABLE t DROP KEY k, DROP `key`; ALTER TABLE t DROP PARTITION p; \
            ALTER TABLE t TRUNCATE PARTITION ALL; ALTER TABLE t DISCARD TABLESPACE; ALTER TABLE t DROP period; \
            ALTER TABLE t DROP SYSTEM VERSIONING; /*!50001 DROP TABLE t */; DROP SEQUENCE s; FROBNICATE";
        let keeping = "DROP VIEW v; DROP INDEX i ON t; DROP TRIGGER g; DROP TEMPORARY TABLE t; RENAME TABLE a TO b; \
            CREATE OR REPLACE VIEW v AS SELECT 1; ALTER TABLE t DROP PRIMARY KEY, DROP FOREIGN KEY f; \
            ALTER TABLE t ALTER c DROP DEFAULT; ALTER TABLE `drop` ADD c INT AS (TRUNCATE(a, 0)) COMMENT 'DROP x'";
        for (statements, expected) in [(discarding, true), (keeping, false)] {
            for sql in statements.split("; ") {
                assert_eq!(crate::discards_data(sql, &session), expected, "{sql}");
            }
        }
    }
}
