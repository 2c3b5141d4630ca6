-- server: mariadb-10.11
-- kind: The server compares savepoint names without accents.
-- expected: t ends with the row 1 only.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY);
CREATE TABLE m (id INT PRIMARY KEY) ENGINE=MyISAM;
BEGIN;
INSERT INTO t VALUES (1);
SAVEPOINT `étape`;
INSERT INTO t VALUES (2);
INSERT INTO m VALUES (2);
ROLLBACK TO etape;
COMMIT;
