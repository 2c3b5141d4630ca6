//! What the catalog keeps beside a table's columns and keys: its engine, checks, partitions and the directions of its
//! indexes. `verify` reads these with the catalog's own parser, so they are held against SHOW CREATE TABLE without it here.

use std::collections::BTreeSet;

use ddlgate_client::{Table, proto::TableSchema};
use mysql_async::{Conn, prelude::Queryable};

use super::rows::sql_name;

/// Statements that the generator seldom or never makes. Each server takes most of them.
pub const SCRIPT: &str = "\
CREATE TABLE t (a INT CHECK (a > 0), b INT, c INT, j JSON, CHECK (b > 0), CONSTRAINT own CHECK (b < c), CHECK (c > 0))
ALTER TABLE t ADD CHECK (c < 99), ADD KEY k (a, b DESC, c DESC)
ALTER TABLE t DROP CONSTRAINT own
ALTER TABLE t DROP CONSTRAINT CONSTRAINT_1, ADD CHECK (c < 98)
ALTER TABLE t DROP CHECK t_chk_4, ADD CHECK (c < 97)
ALTER TABLE t ALTER CHECK t_chk_3 NOT ENFORCED
ALTER TABLE t ADD CONSTRAINT IF NOT EXISTS CONSTRAINT_2 CHECK (c < 5)
ALTER TABLE t RENAME COLUMN a TO `a a`, CHANGE c e INT
ALTER TABLE t DROP b
ALTER TABLE t MODIFY `a a` BIGINT
ALTER TABLE t ADD f INT CHECK (f > 1), ENGINE=MyISAM
CREATE TABLE u LIKE t
ALTER TABLE t DROP e, DROP f
ALTER TABLE u RENAME v, ADD g INT CHECK (g > 1)
RENAME TABLE v TO u
CREATE TABLE p (id INT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN (20))
ALTER TABLE p ADD PARTITION (PARTITION c VALUES LESS THAN (30), PARTITION d VALUES LESS THAN (40))
ALTER TABLE p ADD PARTITION IF NOT EXISTS (PARTITION d VALUES LESS THAN (50), PARTITION e VALUES LESS THAN (60))
ALTER TABLE p REORGANIZE PARTITION b, c INTO (PARTITION x VALUES LESS THAN (15), PARTITION y VALUES LESS THAN (30))
ALTER TABLE p DROP PARTITION a, x
ALTER TABLE p CONVERT PARTITION d TO TABLE q
ALTER TABLE p CONVERT TABLE q TO PARTITION z VALUES LESS THAN (90)
ALTER TABLE p PARTITION BY LINEAR HASH (id) PARTITIONS 3
ALTER TABLE p ADD PARTITION (PARTITION own)
ALTER TABLE p ADD PARTITION PARTITIONS 2
ALTER TABLE p COALESCE PARTITION 3
CREATE TABLE q LIKE p
ALTER TABLE q PARTITION BY LIST (id) SUBPARTITION BY HASH (id) SUBPARTITIONS 2 (PARTITION a VALUES IN (1, NULL))
ALTER TABLE p REMOVE PARTITIONING";

/// The session must have the default `sql_mode`, under which the server shows all.
pub async fn compare(session: &mut Conn, table: &Table, schema: &TableSchema) -> Result<(), String> {
    if schema.sequence {
        return Ok(());
    }
    if !(schema.checks_known && schema.partitioning_known && schema.directions_known) {
        return Err("its checks, partitions or directions are not known".into());
    }
    let shown = session.query_first(format!("SHOW CREATE TABLE {}", sql_name(table))).await.unwrap();
    let (_, definition): (Vec<u8>, Vec<u8>) = shown.unwrap();
    let definition = String::from_utf8_lossy(&definition);
    let engine = definition
        .split_once("\n)")
        .and_then(|(_, options)| options.split_once(" ENGINE=")?.1.split_whitespace().next());
    let ours = if schema.engine.is_empty() { "innodb" } else { &schema.engine };
    same("engine", Some(ours.to_owned()), engine.map(str::to_lowercase))?;

    let lines = || definition.lines().map(str::trim_start);
    let name_in = |line: &str| line.replace("``", "\0").split('`').nth(1).unwrap_or_default().replace('\0', "`");
    let shown = lines().filter(|line| line.contains(" CHECK (")).map(|line| {
        let reads = |name: &&String| line.split_once(" CHECK (").unwrap().1.contains(&format!("`{name}`"));
        let read = schema.columns.iter().map(|column| &column.name).filter(reads).count();
        (name_in(line), line.starts_with('`'), !line.contains("NOT ENFORCED"), read)
    });
    let ours = schema.checks.iter().map(|check| {
        let words: Vec<_> = check.condition.split(|letter: char| " ()`".contains(letter)).collect();
        let reads = |name: &&String| words.contains(&name.as_str()) || check.condition.contains(&format!("`{name}`"));
        let read = schema.columns.iter().map(|column| &column.name).filter(reads).count();
        (check.name.clone(), !check.column.is_empty(), check.enforced, read)
    });
    same("checks", BTreeSet::from_iter(ours), BTreeSet::from_iter(shown))?;

    let keys = lines().filter(|line| ["KEY", "UNIQUE KEY", "PRIMARY KEY"].iter().any(|word| line.starts_with(word)));
    let shown = keys.flat_map(|line| line.split(',').filter(|part| part.contains(" DESC"))).count();
    let ours = schema.indexes.iter().flat_map(|index| &index.parts).filter(|part| part.descending).count();
    same("descending parts", ours, shown)?;

    let mut partitions: Vec<(String, String)> = Vec::new();
    if definition.contains("PARTITION BY") {
        let sql = "SELECT partition_method, partition_name FROM information_schema.partitions \
                   WHERE table_schema = ? AND table_name = ? ORDER BY partition_ordinal_position";
        partitions = session.exec(sql, (&table.database, &table.name)).await.unwrap();
        partitions.dedup();
    }
    let ours = (schema.partitioning.iter())
        .flat_map(|scheme| scheme.partitions.iter().map(|one| (scheme.method.clone(), one.name.clone())));
    same("partitions", Vec::from_iter(ours), partitions)
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, ours: T, shown: T) -> Result<(), String> {
    if ours == shown { Ok(()) } else { Err(format!("{what}: the catalog has {ours:?}, and the server {shown:?}")) }
}
