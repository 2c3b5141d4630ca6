-- server: mariadb
-- kind: In ROW format MariaDB logs RENAME TABLE of a temporary table, though not its CREATE. The event is like that
--     of a base table, so only the server can tell.
-- expected: within 30 s the catalog has the base table t under its own name. Its later row is printed.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY, a INT);
CREATE TEMPORARY TABLE t (x INT);
RENAME TABLE t TO scratch;
--@ verify
INSERT INTO t VALUES (1, 1);
