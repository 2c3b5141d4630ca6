//! The DDLs that make, move and remove databases, tables and views.

use super::{
    Action, Draw, Shape,
    contents::{read_database, read_view},
    qualified, quoted,
    spelling::either,
    upstream::{Table, Upstream},
};

pub(super) const DATABASES: &[&str] = &["shop", "shop", "meta", "Odd db-é"];
/// Few, so that they are used again.
const NAMES: &[&str] =
    &["a", "b", "z", "meta", "order", "2031", "Mixed Case", "naïve表", "x`y.z", "it's \"q\",|", "5%20#?<&>"];

type Name = (String, String);

impl Upstream {
    fn free_name(&mut self, database: &str, taken: &[&str]) -> Name {
        let numbered = format!("t{}", self.last_table_id + self.rng.u64(..1 << 20));
        let is_free =
            |name: &&&str| !taken.contains(name) && !self.contents.0.contains_key(&(database.into(), (**name).into()));
        let free: Vec<&str> = NAMES.iter().filter(is_free).copied().collect();
        (database.into(), self.rng.choice(free).map_or(numbered, String::from))
    }

    async fn some_database(&mut self) -> &'static str {
        let database = self.rng.one_of(DATABASES);
        self.ensure_database(database).await;
        database
    }

    pub(super) async fn ensure_database(&mut self, database: &str) {
        if !self.contents.0.contains_key(&(database.into(), String::new())) {
            let query = format!(
                "CREATE DATABASE {} CHARACTER SET = utf8mb4{}",
                quoted(database),
                either("", " COLLATE utf8mb4_bin")
            );
            self.database_ddl(database, Action::CreateDatabase, &query).await;
        }
    }

    pub(super) async fn database_ddl(&mut self, database: &str, action: Action, query: &str) {
        self.tick().await;
        self.must(query).await;
        let tables = self.tables.iter().filter(|table| table.shape.database == database);
        let blocks: Vec<_> = tables.flat_map(|table| table.parts.clone()).collect();
        if action == Action::DropDatabase {
            self.tables.retain(|table| table.shape.database != database);
            self.views.retain(|view| view.database != database);
            self.contents.0.retain(|(name, _), _| name != database);
        } else {
            let object = read_database(self.session(), database).await;
            self.contents.0.insert((database.into(), String::new()), object.into());
        }
        self.record_ddl(vec![self.file(&Shape::of_database(database), action, query)], blocks);
    }

    /// One table, or a batch of two at one commit-ts.
    pub(super) async fn create_table(&mut self) {
        let database = self.some_database().await;
        self.tick().await;
        for _ in 0..self.rng.one_of(&[1, 1, 1, 2]) {
            let name = self.free_name(database, &[]);
            self.create_named(name).await;
        }
    }

    async fn create_named(&mut self, name: Name) {
        let (clustered, partitioned) = (self.rng.bool(), self.rng.percent(30));
        let mut definition = self.table_definition(clustered, partitioned);
        if partitioned {
            definition = format!("{definition} {}", self.partitioning());
        }
        self.create(name, &definition, if partitioned { 3 } else { 1 }, clustered).await;
    }

    async fn create(&mut self, (database, table): Name, definition: &str, parts: usize, clustered: bool) {
        let query = format!("CREATE TABLE {} {definition}", self.spelled(&database, &table).await);
        self.must(&query).await;
        let parts = self.new_parts(parts);
        self.tables.push(Table { shape: Shape::new(&database, &table, []).into(), parts: parts.clone(), clustered });
        let at = self.tables.len() - 1;
        self.reload(at).await;
        self.record_ddl(vec![self.file(&self.tables[at].shape, Action::CreateTable, &query)], parts);
    }

    /// The copy is the last of the tables.
    pub(super) async fn create_like(&mut self, source: usize) {
        let name = self.free_name(&self.tables[source].key().0, &[]);
        let source = &self.tables[source];
        let (source, parts, clustered) = (source.name(), source.parts.len(), source.clustered);
        let definition = format!("LIKE {}", self.in_any_case(&source));
        self.tick().await;
        self.create(name, &definition, parts, clustered).await;
    }

    pub(super) async fn drop_table(&mut self, at: usize) {
        self.tick_for_ddl(at).await;
        let table = self.tables.remove(at);
        let query = format!("DROP TABLE {}", self.in_any_case(&table.name()));
        self.must(&query).await;
        self.contents.0.remove(&table.key());
        self.record_ddl(vec![self.file(&table.shape, Action::DropTable, &query)], table.parts.clone());
        if self.rng.percent(60) {
            self.tick().await;
            self.create_named(table.key()).await;
            self.transaction(self.tables.len() - 1).await;
        }
    }

    pub(super) async fn some_rename(&mut self, at: usize) {
        let (own, database) = (self.tables[at].key(), self.some_database().await);
        let spare = self.free_name(database, &[]);
        let kind = self.rng.u8(..6);
        if kind < 3 {
            self.rename(at, &[(&own, &spare)]).await;
            self.transaction(at).await;
            if kind > 0 {
                self.rename(at, &[(&spare, &own)]).await;
            }
            return;
        }
        // A copy has the same columns, so only its rows show whether a swap has happened.
        let mut other = self.some_table();
        if other == at || self.rng.bool() {
            self.create_like(at).await;
            other = self.tables.len() - 1;
            self.transaction(other).await;
        }
        let (others, spare) = (self.tables[other].key(), self.free_name(database, &[]));
        let second_spare = self.free_name(database, &[&spare.1]);
        match kind {
            3 if self.rng.bool() => self.rename(at, &[(&own, &spare), (&others, &second_spare)]).await,
            3 => self.rename(at, &[(&own, &spare), (&others, &own)]).await,
            _ => self.rename(at, &[(&own, &spare), (&others, &own), (&spare, &others)]).await,
        }
        self.transaction(other).await;
    }

    /// One atomic statement upstream, and a file for each step.
    async fn rename(&mut self, first: usize, steps: &[(&Name, &Name)]) {
        self.tick_for_ddl(first).await;
        let spelled =
            |(from, to): &(&Name, &Name)| format!("{} TO {}", qualified(&from.0, &from.1), qualified(&to.0, &to.1));
        self.must(&format!("RENAME TABLE {}", steps.iter().map(spelled).collect::<Vec<_>>().join(", "))).await;
        let (mut files, mut moved) = (Vec::new(), Vec::new());
        for step @ (from, to) in steps {
            let at = self.tables.iter().position(|table| table.key() == **from).unwrap();
            self.contents.0.remove(from);
            self.tables[at].shape = Shape { database: to.0.clone(), ..self.tables[at].shape.renamed(&to.1) }.into();
            let query = match steps.len() == 1 && self.rng.percent(25) {
                true => format!("ALTER TABLE {}", spelled(step).replacen("` TO `", "` RENAME AS `", 1)),
                false => format!("RENAME TABLE {}", spelled(step)),
            };
            files.push(self.file(&self.tables[at].shape, Action::Rename, &query));
            moved.push(at);
        }
        for &at in &moved {
            self.reload(at).await;
        }
        let blocks: Vec<_> = moved.iter().flat_map(|&at| self.tables[at].parts.clone()).collect();
        self.record_ddl(files, blocks);
    }

    pub(super) async fn create_or_drop_view(&mut self, at: usize) {
        self.tick().await;
        if !self.views.is_empty() && self.rng.bool() {
            let view = self.views.remove(0);
            let query = format!("DROP VIEW {}", qualified(&view.database, &view.table));
            self.must(&query).await;
            self.contents.0.remove(&(view.database.clone(), view.table.clone()));
            return self.record_ddl(vec![self.file(&view, Action::DropView, &query)], []);
        }
        let (database, name) = self.free_name(&self.tables[at].key().0, &[]);
        let (spelled, source) = (self.spelled(&database, &name).await, self.tables[at].name());
        let (source, definer) = (self.in_any_case(&source), either("`web`@`%`", "CURRENT_USER"));
        let head = format!("CREATE ALGORITHM = UNDEFINED DEFINER = {definer} SQL SECURITY DEFINER VIEW");
        let query = format!("{head} {spelled} AS SELECT * FROM {source}");
        self.must(&query).await;
        let view = self.shape(&database, &name).await;
        let object = read_view(self.session(), &database, &name).await;
        self.contents.0.insert((database, name), object.into());
        self.record_ddl(vec![self.file(&view, Action::CreateView, &query)], self.tables[at].parts.clone());
        self.views.push(view);
    }
}
