//! The workload's choice of events, and the DDLs that change a table in place. They are spelled as TiDB prints them.

use super::{
    Action, Column, Draw,
    column_types::{TYPES, is_binary},
    qualified, quoted,
    spelling::either,
    upstream::Upstream,
    workload_rows::IDS_PER_PARTITION,
};

const PARTITIONS: &str = "(PARTITION `p0` VALUES LESS THAN (10),PARTITION `p1` VALUES LESS THAN (20),\
    PARTITION `p2` VALUES LESS THAN (MAXVALUE))";
/// As TiDB prints them, and as MariaDB has the same.
const KEYS_AND_CHECKS: &[(&str, &str)] = &[
    (",CONSTRAINT `large` CHECK(`id`>5) ENFORCED", ""),
    (",INDEX((`id`+1))", ""),
    (",INDEX `hidden`(`id` DESC) USING HASH INVISIBLE", ",INDEX `hidden`(`id`) IGNORED"),
];
const TABLE_OPTIONS: &[(&str, &str)] = &[
    (" ENGINE = MyISAM ROW_FORMAT = FIXED", ""),
    (" /*T! SHARD_ROW_ID_BITS = 4 */ AUTO_ID_CACHE = 1", ""),
    (" /*T![placement] PLACEMENT POLICY = `east` */", ""),
];
const COLLATIONS: &[(&str, &str)] = &[
    ("", ""),
    (" DEFAULT CHARACTER SET = UTF8MB4", " COLLATE utf8mb4_bin"),
    (" DEFAULT COLLATE = UTF8MB4_0900_BIN", " COLLATE utf8mb4_nopad_bin"),
    (" DEFAULT COLLATE = UTF8MB4_0900_AI_CI", " COLLATE utf8mb4_uca1400_nopad_ai_ci"),
];
const MOST_TABLES: usize = 6;
const COLUMN_NAMES: &[&str] = &["c", "C", "c", "select ", "a,\"b", "é`?", "x<y:z"];

impl Upstream {
    pub(super) async fn event(&mut self) {
        if self.tables.len() < 2 {
            return self.create_table().await;
        }
        let at = self.some_table();
        let (database, partitioned) = (self.tables[at].key().0, self.tables[at].parts.len() > 1);
        match self.rng.u8(..100) {
            0..9 if self.tables.len() > MOST_TABLES => self.drop_table(at).await,
            0..4 => self.create_table().await,
            4..6 => self.create_like(at).await,
            6..9 => self.drop_table(at).await,
            9..19 => self.some_rename(at).await,
            19..22 => self.create_or_drop_view(at).await,
            // TiCDC would not write these.
            22 | 23 if self.history.options.by_table_id => self.transaction(at).await,
            22 => {
                let query = format!("DROP DATABASE {}", self.in_any_case(&quoted(&database)));
                self.database_ddl(&database, Action::DropDatabase, &query).await;
            }
            23 => {
                let query = format!("ALTER DATABASE {} COLLATE = utf8mb4_unicode_ci", either("", &quoted(&database)));
                self.database_ddl(&database, Action::DatabaseCharset, &query).await;
            }
            24..28 => self.alter(at, Action::Truncate, "").await,
            28..40 => self.change_columns(at).await,
            40..47 => self.change_other(at).await,
            47..57 if partitioned => self.exchange(at).await,
            _ => self.transaction(at).await,
        }
    }

    /// With async commit, a transaction can have the commit-ts of the DDL that follows it.
    pub(super) async fn tick_for_ddl(&mut self, at: usize) {
        if self.rng.percent(30) { self.transaction(at).await } else { self.tick().await }
    }

    /// A name with or without its database, which becomes the session's.
    pub(super) async fn spelled(&mut self, database: &str, table: &str) -> String {
        self.must(&format!("USE {}", quoted(database))).await;
        if self.rng.bool() { quoted(table) } else { qualified(database, table) }
    }

    fn column_name(&mut self) -> String {
        quoted(&format!("{}{}", self.rng.one_of(COLUMN_NAMES), self.rng.u32(..1 << 24)))
    }

    fn column_definition(&mut self) -> String {
        let name = self.column_name();
        let binary = self.history.options.allows_binary();
        let types: Vec<_> = TYPES.iter().filter(|(kind, _)| binary || !is_binary(kind)).collect();
        let (kind, _) = self.rng.one_of(&types);
        let definition = match self.rng.u8(..20) {
            0 => "TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3)",
            1 => "DATETIME DEFAULT CURRENT_TIMESTAMP()",
            2 => "VARCHAR(40) DEFAULT _UTF8MB4'a<b; ''é?'",
            3 => "INT(11) DEFAULT 7",
            4 => &format!("BIGINT(20) GENERATED ALWAYS AS(`id`*2) VIRTUAL{}", self.sometimes(&[(" NOT NULL", "")])),
            5 => "BIGINT(20) GENERATED ALWAYS AS(`id`+1) STORED",
            6..9 if *kind != "JSON" => &format!("{kind} NOT NULL"),
            _ => &format!("{kind} NULL"),
        };
        format!("{name} {definition}")
    }

    pub(super) fn table_definition(&mut self, clustered: bool, partitioned: bool) -> String {
        let mut items: Vec<String> = (0..self.rng.usize(1..8)).map(|_| self.column_definition()).collect();
        // MariaDB lets no generated column read an AUTO_INCREMENT one.
        let counts = self.rng.percent(30) && !items.iter().any(|item| item.contains("GENERATED"));
        let mut storage = format!("{}CLUSTERED", if clustered { "" } else { "NON" });
        if self.spelling_rng.percent(70) {
            storage = format!("/*T![clustered_index] {storage} */");
        }
        let storage = either(&storage, "");
        let mut id = "`id` INT(11) NOT NULL".to_owned();
        let keys = match self.rng.u8(..10) {
            0..3 if self.history.options.allows_keyless() => self.rng.bool().then(|| "INDEX `by_id`(`id`)".into()),
            3 => Some("UNIQUE `by_id`(`id`)".into()),
            4 | 5 => {
                let binary = self.history.options.allows_binary() && self.rng.bool();
                items.push(format!("`k` {} NOT NULL", if binary { "VARBINARY(20)" } else { "VARCHAR(40)" }));
                let global = [(",UNIQUE `by_k`(`k`) /*T![global_index] GLOBAL */", ",INDEX `by_k`(`k`)")];
                let global = if partitioned { self.sometimes(&global) } else { String::new() };
                Some(format!("PRIMARY KEY(`k`, `id`) {storage}{global}"))
            }
            6 | 7 if !partitioned => {
                items.push("`u` INT(11)".into());
                Some(format!("PRIMARY KEY(`id`) {storage},UNIQUE `by_u`(`u`)"))
            }
            _ => {
                let random = self.sometimes(&[(" /*T![auto_rand] AUTO_RANDOM(5) */", "")]);
                id += if counts { " AUTO_INCREMENT" } else { &random };
                Some(format!("PRIMARY KEY(`id`) {storage}"))
            }
        };
        items.insert(self.rng.one_of(&[0, 0, 1]), id);
        items.extend(keys);
        let (extras, options) = (self.sometimes(KEYS_AND_CHECKS), self.sometimes(TABLE_OPTIONS));
        let (tidb, mariadb) = self.spelling_rng.one_of(COLLATIONS);
        format!("({}{extras}){options}{}", items.join(","), either(tidb, mariadb))
    }

    pub(super) fn partitioning(&mut self) -> String {
        let ignored = self.sometimes(&[(" SUBPARTITION BY HASH (`id`) SUBPARTITIONS 2", "")]);
        format!("PARTITION BY RANGE (`id`){ignored} {PARTITIONS}")
    }

    async fn change_columns(&mut self, at: usize) {
        let shape = self.tables[at].shape.clone();
        let is_free = |column: &&Column| !["id", "k", "u"].contains(&&*column.name);
        let free: Vec<&Column> = shape.columns.iter().filter(is_free).collect();
        let optional = self.sometimes(&[("IF NOT EXISTS ", "")]);
        let added = format!(
            "ADD COLUMN {optional}{}{}",
            self.column_definition(),
            self.rng.one_of(&["", " FIRST", " AFTER `id`"])
        );
        let Some(column) = self.rng.choice(free) else { return self.alter(at, Action::AddColumn, &added).await };
        let (name, new_name) = (quoted(&column.name), self.column_name());
        let wider = match &*column.kind {
            "TINYINT" | "SMALLINT" | "INT" => "BIGINT(20)",
            "CHAR" | "VARCHAR" => "VARCHAR(90)",
            "DATETIME" => "DATETIME(6)",
            _ => &column.full_type,
        };
        let (action, clause) = match self.rng.u8(..12) {
            0..2 => (Action::DropColumn, format!("DROP COLUMN {name}")),
            2 => (Action::MultiChange, format!("DROP COLUMN {name}, {added}")),
            3 => (Action::ModifyColumn, format!("RENAME COLUMN {name} TO {new_name}")),
            4 if !column.is_generated => (Action::ModifyColumn, format!("MODIFY COLUMN {name} {wider} NULL FIRST")),
            5 if !column.is_generated => {
                (Action::ModifyColumn, format!("CHANGE COLUMN {name} {new_name} {wider} NULL"))
            }
            6 => (Action::SetDefault, "ALTER COLUMN `id` SET DEFAULT 5".into()),
            7 | 8 => {
                let kind = self.rng.one_of(&["TIMESTAMP NOT NULL DEFAULT NOW()", "DATETIME(6) DEFAULT NOW(6)"]);
                (Action::AddColumn, format!("ADD COLUMN {new_name} {}", kind.replace("NOW", "CURRENT_TIMESTAMP")))
            }
            _ => (Action::AddColumn, added),
        };
        let hints = self.sometimes(&[(", ALGORITHM = INSTANT", ""), (", LOCK = NONE", ""), (", ENGINE = MEMORY", "")]);
        self.alter(at, action, &(clause + &hints)).await;
    }

    async fn change_other(&mut self, at: usize) {
        let table = &self.tables[at];
        let (partitioned, keys) = (table.parts.len() > 1, table.shape.keys.len());
        let partitioning = self.partitioning();
        let (action, clause) = match self.rng.u8(..11) {
            // Without a name, so that running it twice shows.
            0 | 1 => (Action::AddIndex, "ADD INDEX(`id`)"),
            2 if keys > 1 => (Action::DropIndex, "DROP INDEX `by_u`"),
            2 => (Action::DropIndex, "DROP INDEX `id`"),
            3 => (Action::Comment, "COMMENT = 'it''s; /* no */ comment'"),
            4 => (Action::SetTtl, "/*T![ttl] TTL = `id` + INTERVAL 1 DAY */"),
            5 => (Action::RemoveTtl, "/*T![ttl] REMOVE TTL */"),
            6 => (Action::ShardRowId, "/*T! SHARD_ROW_ID_BITS = 4 */"),
            7 | 8 if keys == 0 => (Action::AddPrimaryKey, "ADD PRIMARY KEY(`id`)"),
            7 | 8 if keys == 1 && self.history.options.allows_keyless() => (Action::DropPrimaryKey, "DROP PRIMARY KEY"),
            _ if partitioned => (Action::TruncatePartition, "TRUNCATE PARTITION `p1`"),
            _ => (Action::PartitionBy, &*partitioning),
        };
        self.alter(at, action, clause).await;
    }

    /// Nothing is written of one that the upstream refuses.
    async fn alter(&mut self, at: usize, action: Action, clause: &str) {
        self.tick_for_ddl(at).await;
        let (database, table) = self.tables[at].key();
        let name = self.spelled(&database, &table).await;
        let name = self.in_any_case(&name);
        let query = if action == Action::Truncate {
            format!("TRUNCATE TABLE {name}")
        } else {
            format!("ALTER TABLE {name} {clause}")
        };
        if !self.attempt(&query).await {
            return;
        }
        let before = self.tables[at].parts.clone();
        self.tables[at].parts = match action {
            Action::Truncate => self.new_parts(before.len()),
            Action::TruncatePartition => vec![before[0], self.new_parts(1)[0], before[2]],
            Action::PartitionBy => self.new_parts(3),
            Action::RemovePartitioning => self.new_parts(1),
            _ => before.clone(),
        };
        self.reload(at).await;
        let blocks = [before, self.tables[at].parts.clone()].concat();
        self.record_ddl(vec![self.file(&self.tables[at].shape, action, &query)], blocks);
    }

    /// Makes a plain table that fits the first partition, and exchanges the two.
    async fn exchange(&mut self, at: usize) {
        self.create_like(at).await;
        let plain = self.tables.len() - 1;
        self.alter(plain, Action::RemovePartitioning, "REMOVE PARTITIONING").await;
        self.transaction(plain).await;
        self.tick_for_ddl(at).await;
        let plain_name = self.tables[plain].name();
        self.commit(vec![(plain, format!("DELETE FROM {plain_name} WHERE id >= {IDS_PER_PARTITION}"))]).await;
        if self.rng.percent(70) {
            self.tick().await;
        }
        let (database, table) = self.tables[at].key();
        let name = self.spelled(&database, &table).await;
        let (other, unchecked) = (self.in_any_case(&plain_name), self.sometimes(&[(" WITHOUT VALIDATION", "")]));
        let query = format!("ALTER TABLE {name} EXCHANGE PARTITION `p0` WITH TABLE {other}{unchecked}");
        if !self.attempt(&query).await {
            return;
        }
        let (before, incoming) = (self.tables[at].parts.clone(), self.tables[plain].parts[0]);
        (self.tables[at].parts[0], self.tables[plain].parts[0]) = (incoming, before[0]);
        self.reload(at).await;
        self.reload(plain).await;
        let blocks = vec![incoming, before[0]];
        // In the new architecture the other partitions never hear of it, and go on in their old directory.
        self.tables[at].parts[1..].copy_from_slice(&before[1..]);
        let files = vec![
            self.file(&self.tables[at].shape, Action::ExchangePartition, &query),
            self.file(&self.tables[plain].shape, Action::ShapeOnly, ""),
        ];
        self.record_ddl(files, blocks);
        self.transaction(at).await;
        self.transaction(at).await;
    }
}
