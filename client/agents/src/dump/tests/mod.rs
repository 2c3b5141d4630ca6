use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

mod folders;

fn mysql(text: impl AsRef<[u8]>) -> Result<Dump, Error> {
    read(text.as_ref(), Dialect::Mysql, None)
}

fn names(dump: &Dump) -> Vec<String> {
    dump.definitions.iter().map(|one| format!("{:?} {}.{}", one.kind, one.name.database, one.name.name)).collect()
}

/// Written by MySQL 8.4's `mysqldump --databases --routines --events --source-data=2`, with rows and with `2>&1`.
const MYSQL: &[u8] = include_bytes!("../../../testdata/mysqldump.sql");

#[test]
fn mysqls_dump_gives_its_definitions_and_both_forms_of_its_position() {
    let dump = mysql(MYSQL).unwrap();
    let tables = ["shop.customers", "shop.orders", "shop.parts", "shop.名;`前"].map(|name| format!("Table {name}"));
    let others = ["Database ol d.", "Table ol d.café", "View shop.big"].map(String::from);
    assert_eq!(names(&dump), [&["Database shop.".into()], &tables[..], &others[..]].concat());
    assert_eq!(Vec::from_iter(dump.positions), ["6deb1dd3-0070-11f2-91ac-02fc00000001:1-15"]);
    assert_eq!(Vec::from_iter(dump.file_positions), ["bin.000001:4980"]);
    assert_eq!(dump.definitions[1].statement.time_zone, "+00:00");
    assert!(dump.warnings.len() == 2 && dump.warnings[0].contains("shop.customers.`mood`"), "{:?}", dump.warnings);

    let as_mariadb = read(MYSQL, Dialect::Mariadb, None).unwrap();
    assert!(as_mariadb.warnings[0].contains("\"8.4.2\", and the feed has DIALECT_MARIADB"));
}

#[test]
fn every_way_of_saving_a_dump_gives_the_same_statements() {
    let statements =
        |bytes: &[u8]| Vec::from_iter(mysql(bytes).unwrap().definitions.into_iter().map(|one| one.statement));
    let gzip = |bytes: &[u8]| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    };
    let windows = format!("\u{feff}{}", String::from_utf8_lossy(MYSQL).replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(order));
    let (first_half, second_half) = MYSQL.split_at(MYSQL.len() / 2);
    let powershell = utf16(u16::to_le_bytes);
    for saved in [
        windows.as_bytes(),
        &powershell,
        &utf16(u16::to_be_bytes),
        &gzip(&powershell),
        &zstd::encode_all(MYSQL, 1).unwrap(),
        &[gzip(first_half), gzip(second_half)].concat(),
    ] {
        assert_eq!(statements(saved), statements(MYSQL));
    }
    assert!(mysql(&powershell).unwrap().warnings[0].contains("--result-file"));
    let packed = gzip(MYSQL);
    assert!(matches!(mysql(&packed[..packed.len() - 4]), Err(Error::Io(_))));
}

#[test]
fn a_dump_that_is_cut_anywhere_is_refused_or_whole() {
    let whole = names(&mysql(MYSQL).unwrap());
    let line_ends = (0..MYSQL.len()).filter(|at| MYSQL[*at] == b'\n');
    let mut refused = 0;
    for end in line_ends.chain((0..MYSQL.len()).step_by(53)) {
        match mysql(&MYSQL[..end]) {
            Ok(dump) => assert_eq!(names(&dump), whole, "cut at {end}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 400, "{refused}");

    let first_table = MYSQL.windows(12).position(|bytes| bytes == b"CREATE TABLE").unwrap();
    assert!(matches!(mysql([&MYSQL[..first_table], MYSQL].concat()), Err(Error::NoEnding)));
}

#[test]
fn keys_that_follow_the_rows_are_put_into_their_table() {
    let dump = mysql(
        "-- phpMyAdmin SQL Dump\n-- Database: `shop`\nSTART TRANSACTION;\n\
         CREATE TABLE `t` (\n  `id` int NOT NULL,\n  `v` int\n) ENGINE=InnoDB;\nINSERT INTO `t` VALUES (1, 2);\n\
         ALTER TABLE `t` ADD PRIMARY KEY (`id`), ADD KEY `v` (`v`);\n\
         ALTER TABLE `t` MODIFY `id` int NOT NULL AUTO_INCREMENT, AUTO_INCREMENT=2;\n\
         CREATE UNIQUE INDEX u ON t (id, v);\nCOMMIT;",
    );
    let sql = dump.unwrap().definitions.remove(0).statement.sql;
    assert_eq!(
        sql.split_whitespace().collect::<Vec<_>>().join(" ").replace(" ,", ","),
        "CREATE TABLE `t` ( `id` int NOT NULL AUTO_INCREMENT, `v` int, PRIMARY KEY (`id`), KEY `v` (`v`), \
         UNIQUE KEY u (id, v) ) ENGINE=InnoDB"
    );
}

#[test]
fn a_views_stand_in_table_gives_way_to_the_view() {
    let dump = mysql(
        "USE d;\n/*!50001 CREATE TABLE `v` (`a` tinyint NOT NULL) ENGINE=MyISAM */;\n\
         /*!50001 DROP TABLE IF EXISTS `v`*/;\n/*!50001 CREATE VIEW e.v AS SELECT 'secret' */;",
    );
    let dump = dump.unwrap();
    assert_eq!(names(&dump), ["View e.v"]);
    let Statement { sql, database, .. } = &dump.definitions[0].statement;
    assert_eq!((sql.as_str(), database.as_str()), ("CREATE VIEW `v` AS SELECT 1", "e"));
}

#[test]
fn what_would_be_misread_is_refused_with_its_line() {
    let table = "USE d;\nCREATE TABLE t (a INT);\n";
    for (rest, cause) in [
        (&b"ALTER TABLE t DROP a;"[..], "line 3 begins nothing"),
        (b"RENAME TABLE t TO u;", "line 3 begins nothing"),
        (b"source more.sql\n", "what begins on line 3"),
        (b"\nCREATE TABLE u (a INT)", "what begins on line 4"),
        (b"CREATE TABLE caf\xE9 (a INT);", "line 3 is not valid text"),
        (b"mysqldump: Got error: 2013: Lost connection\n", "line 3 says that the dump failed"),
        (b"CREATE TABLE u (`amariadb-dump: Couldn't execute\nb` INT);", "line 3 says that the dump failed"),
        (b"-- Connecting to localhost...\n", "--verbose"),
        (b"SET @saved_cs_client = @@character_set_client;\nCREATE TABLE u (\n  a text\n);", "line 4 lacks its char"),
    ] {
        let error = mysql([table.as_bytes(), rest].concat()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(matches!(mysql("CREATE TABLE t (a INT);"), Err(Error::NoDatabase(1))));
    assert!(matches!(mysql("<?xml version=\"1.0\"?>"), Err(Error::Unended(1))));
    assert!(matches!(mysql(""), Err(Error::Empty)));
}

#[test]
fn a_tools_harmless_messages_are_passed_over() {
    let dump = mysql(
        b"Enter password: \n\
          mysqldump: [Warning] Using a password on the command line interface can be insecure.\n\
          /usr/bin/mysqldump: Deprecated program name. It will be removed in a future release\n\
          mysqldump: Error: 'Access denied; you need the PROCESS privilege' when trying to dump tablespaces\n\
          SET NAMES latin1; USE d; CREATE TABLE caf\xE9 (a INT);",
    );
    assert_eq!(names(&dump.unwrap()), ["Table d.café"]);
}

#[test]
fn each_tools_comments_name_the_database() {
    let php = |lines: &str| format!("-- phpMyAdmin SQL Dump\n-- version 5.2.1\n{lines}\n-- Tabelle: `t`\n");
    for header in [
        "-- MySQLShell dump 2.0.1\n-- Host: localhost    Database: my shop    Table: t\n".into(),
        "/*\n Navicat Premium Dump SQL\n\n Source Server : a\n Source Schema         : my shop\r\n*/\n".into(),
        "/*\nNavicat MySQL Data Transfer\nSource Database       : my shop\n*/\n".into(),
        "/*\nSQLyog Community v13\nMySQL - 8.0.30 : Database - my shop\n*********\n*/\n".into(),
        "-- other.u definition\n-- `my shop`.t definition\n\n".into(),
        "-- Dumping structure for table my shop.t\nDROP TABLE IF EXISTS t;\n".into(),
        "# Database: my shop\n".into(),
        php("-- Datenbank: `my shop`"),
        php("-- Hôte : 127.0.0.1\n-- Base de données : `my shop`"),
        php("-- 数据库： `my shop`"),
    ] {
        let text = format!("{header}CREATE TABLE `t` (a INT);");
        assert_eq!(names(&mysql(&text).expect(&header)), ["Table my shop.t"]);
        assert_eq!(names(&read(text.as_bytes(), Dialect::Mysql, Some("d")).unwrap()), ["Table d.t"]);
    }
    let translated = php("-- Version du serveur : 10.4.32-MariaDB\n-- Version de PHP : 8.2.12\n-- Base : `d`");
    assert!(mysql(translated + "CREATE TABLE t (a INT);").unwrap().warnings[0].contains("10.4.32-MariaDB"));

    let two = "-- a.t definition\nCREATE TABLE t (a INT);\n-- b.v source\nCREATE VIEW v AS SELECT 1;";
    assert_eq!(names(&mysql(two).unwrap()), ["Table a.t", "View b.v"]);
    assert_eq!(names(&mysql(format!("USE d;\n{two}")).unwrap()), ["Table d.t", "View d.v"]);
    for comment in ["-- users.id definition", "-- Note: `d`"] {
        assert!(matches!(mysql(format!("{comment}\nCREATE TABLE t (a INT);")), Err(Error::NoDatabase(2))));
    }
}

#[test]
fn a_stand_in_after_its_view_is_no_table() {
    let dump = mysql("USE d; CREATE VIEW v AS SELECT 1; CREATE TABLE IF NOT EXISTS `v`(\n`a` int\n) ENGINE=MEMORY;");
    assert_eq!(names(&dump.unwrap()), ["View d.v"]);
}

#[test]
fn another_packing_is_named() {
    let tar = [&[b'a'; 100][..], &[0; 157], b"ustar\0"].concat();
    for (bytes, name) in
        [(&b"\xfd7zXZ\0\0"[..], "xz"), (b"BZh91AY", "bzip2"), (&zstd::encode_all(&*tar, 1).unwrap(), "tar")]
    {
        assert!(matches!(mysql(bytes), Err(Error::Packed(found)) if found == name));
    }
    assert!(mysql(format!("{:257}ustar\nCREATE TABLE d.t (a INT);", "--")).is_ok());
}
