//! Passwords are masked, and little else.

use ddlgate_sql::mask_passwords;

/// Each `§` stands for a password.
const WITH_PASSWORDS: &[&str] = &[
    "CREATE TABLE t (a INT) ENGINE=FEDERATED CONNECTION='mysql://app:§@db:3306/d/t'",
    "CREATE TABLE `t` (`a` int) ENGINE=FEDERATED /*!50100 COMMENT \"mysql://app:§@db/d/t\" */",
    "CREATE TABLE t ENGINE=SPIDER COMMENT='wrapper \"mysql\", user \"app\", password \"§\", table \"t\"'",
    "CREATE TABLE t ENGINE=SPIDER PARTITION BY KEY (a) (PARTITION p COMMENT = 'password001 ''§'', srv \"s\"')",
    "CREATE TABLE t ENGINE=SPIDER REMOTE_USERNAME=app REMOTE_PASSWORD='§' REMOTE_TABLE=t",
    "CREATE TABLE t ENGINE=SPIDER `REMOTE_PASSWORD`='§' `REMOTE_TABLE`='t'",
    "CREATE TABLE t ENGINE=SPIDER \"REMOTE_PASSWORD\"='§' \"REMOTE_TABLE\"='t'",
    "ALTER TABLE t remote_password = `§`, COMMENT 'c'",
    "CREATE TABLE t ENGINE=CONNECT TABLE_TYPE=MYSQL OPTION_LIST='user=app,password=§,port=3306'",
    "CREATE TABLE t ENGINE=CONNECT TABLE_TYPE=ODBC CONNECTION='DSN=x;UID=app;PWD=§;Application Name=y'",
    "CREATE TABLE t ENGINE=CONNECT CONNECTION='jdbc:postgresql://db:5432/d?user=app&password=§&ssl=true'",
    "CREATE TABLE t ENGINE=CONNECT CONNECTION='jdbc:oracle:thin:app/§@db:1521:xe'",
    "CREATE SERVER s FOREIGN DATA WRAPPER mysql OPTIONS (USER 'app', PASSWORD '§', PORT 3306)",
    "ALTER SERVER s OPTIONS (password /* it's new */ _utf8mb4\"§\")",
    "CREATE PROCEDURE p() BEGIN CREATE USER 'u'@'%' IDENTIFIED BY '§', 'v' IDENTIFIED BY'§'; SELECT 1 AS 'x'; END",
    "CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO ALTER USER u IDENTIFIED WITH 'sha' BY '§' REPLACE '§'",
    "CREATE PROCEDURE p() GRANT ALL ON *.* TO u IDENTIFIED VIA ed25519 USING PASSWORD('§') OR pam AS '§'",
    "CREATE PROCEDURE p() SET PASSWORD FOR 'u'@'h' = '§'",
    "CREATE PROCEDURE p() -- don't\n CHANGE MASTER TO MASTER_USER='r', MASTER_PASSWORD='§'",
    "CREATE PROCEDURE p() EXECUTE IMMEDIATE 'CREATE USER u IDENTIFIED BY ''§'''",
    "CREATE PROCEDURE p() EXECUTE IMMEDIATE CONCAT('CREATE USER u IDENTIFIED BY ''', '§', '''')",
    "CREATE PROCEDURE p() EXECUTE IMMEDIATE \"CREATE TABLE t CONNECTION='mysql://app:§@db/d/t'\"",
    "CREATE TABLE t (a INT) /* was mysql://app:§@db/d/t */",
    "Can't create federated table. The data source connection string 'mysql://app:§@db' is not in the correct format",
    "You have an error in your SQL syntax; check the manual near 'CONNECTION='mysql://app:§@db' x' at line 1",
];

#[test]
fn every_kind_of_password_is_masked_and_the_rest_stays() {
    for (sql, password) in WITH_PASSWORDS.iter().flat_map(|sql| ["sesame", "s@é:/ m;e,#"].map(|one| (sql, one))) {
        assert_eq!(mask_passwords(&sql.replace('§', password)), sql.replace('§', "***"));
    }
}

#[test]
fn quotes_and_escapes_hide_no_password() {
    for sql in [
        r"CREATE SERVER s OPTIONS (PASSWORD 'it''s \' sesame' 'sesame')",
        r"CREATE TABLE t (a INT COMMENT 'C:\') CONNECTION='mysql://app:sesame@db/d/t'",
        r"CREATE TABLE t (a INT COMMENT 'it\'s') CONNECTION='mysql://app:\'sesame@db/d/t'",
        r#"CREATE TABLE t COMMENT "password \"sesame\"""#,
        r"CREATE TABLE t CONNECTION='PWD={a;b=sesame};UID=app' REMOTE_PASSWORD=sesame",
        r"CREATE PROCEDURE p() CREATE USER u IDENTIFIED WITH sha AS 0xsesame",
    ] {
        assert!(!mask_passwords(sql).contains("sesame"), "{}", mask_passwords(sql));
    }
}

#[test]
fn a_statement_that_is_cut_short_shows_no_part_of_a_password() {
    for sql in WITH_PASSWORDS.iter().map(|sql| sql.replace('§', "ßßß")) {
        for (end, _) in sql.char_indices() {
            assert!(!mask_passwords(&sql[..end]).contains('ß'), "{}", &sql[..end]);
        }
    }
}

#[test]
fn what_only_speaks_of_passwords_stays() {
    for sql in [
        "CREATE TABLE u (password VARCHAR(60) DEFAULT 'none' COMMENT 'the user''s password', b INT COMMENT 'b')",
        "CREATE TABLE t (a INT) CONNECTION='mysql://app@db:3306/d/t' COMMENT 'see https://wiki:8080/t'",
        "CREATE TRIGGER g BEFORE UPDATE ON u FOR EACH ROW SET NEW.password = OLD.password",
        "ALTER TABLE u CHANGE `password` `password_hash` ENUM('a', 'b')",
    ] {
        assert_eq!(mask_passwords(sql), sql);
    }
}

#[test]
fn any_text_is_taken() {
    let pieces = ["'", "\"", "`", "\\", "é", "/*", "*/", "/*!", "#", "=", "{", "://", ":", "@", "pwd", " ", ",", "n"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let text: String = (0..rng.usize(..16)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let masked = mask_passwords(&text);
        assert!(masked == text || masked.contains("***"), "{text}");
    }
    for piece in pieces {
        assert!(!mask_passwords(&format!("'{}'", piece.repeat(100_000))).is_empty());
    }
}
