-- server: mariadb
-- kind: Two savepoints differ only in an accent, which some servers ignore. The quoting of a name changes between events.
-- expected: the rows that SELECT gives.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT);
CREATE TABLE m (id INT) ENGINE=MyISAM;
BEGIN;
INSERT INTO t VALUES (1);
SAVEPOINT `É"1`;
INSERT INTO t VALUES (2);
SAVEPOINT `e"1`;
INSERT INTO t VALUES (3);
INSERT INTO m VALUES (3);
SET sql_mode = ANSI_QUOTES;
ROLLBACK TO `é"1`;
COMMIT;
