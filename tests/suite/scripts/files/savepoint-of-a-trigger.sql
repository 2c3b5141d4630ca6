-- server: mariadb
-- kind: A trigger's savepoint has a scope of its own, and the log has both under one name. The second lies within a
--     statement's row events.
-- expected: t ends with the row 1 only.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY);
CREATE TABLE u (id INT PRIMARY KEY);
CREATE TABLE m (id INT PRIMARY KEY) ENGINE=MyISAM;
--@ delimiter //
CREATE TRIGGER g AFTER INSERT ON u FOR EACH ROW BEGIN SAVEPOINT s; INSERT INTO t VALUES (100); END//
--@ delimiter ;
BEGIN;
INSERT INTO t VALUES (1);
SAVEPOINT s;
INSERT INTO t VALUES (2);
INSERT INTO m VALUES (2);
INSERT INTO u VALUES (3);
ROLLBACK TO s;
COMMIT;
