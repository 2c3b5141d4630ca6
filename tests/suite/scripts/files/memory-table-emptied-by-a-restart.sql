-- server: mariadb mysql
-- tail: --exclude d.cache
-- line: {"table":"t","data":{"id":1}}
-- kind: When a MEMORY table is first opened after a restart, older MySQLs log a DELETE as a statement, even under ROW.
-- expected: tail goes on, since that table is excluded.

CREATE DATABASE d;
CREATE TABLE d.cache (id INT) ENGINE=MEMORY;
CREATE TABLE d.t (id INT);
--@ restart
SELECT * FROM d.cache;
INSERT INTO d.t VALUES (1);
