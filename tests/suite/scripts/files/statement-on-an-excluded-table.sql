-- server: mariadb mysql
-- tail: --exclude tools
-- line: {"table":"t","data":{"id":2}}
-- kind: A checksum tool writes its own table in STATEMENT format, and that table is excluded.
-- expected: tail goes on, since the statement changes no table that it prints.

CREATE DATABASE d;
USE d;
CREATE DATABASE tools;
CREATE TABLE tools.sums (name CHAR(9) PRIMARY KEY, n INT);
CREATE TABLE t (id INT PRIMARY KEY);
--@ session tool
SET binlog_format = STATEMENT;
REPLACE INTO tools.sums SELECT 't', COUNT(*) FROM d.t;
--@ session main
INSERT INTO t VALUES (2);
