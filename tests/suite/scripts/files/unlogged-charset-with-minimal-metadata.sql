-- server: mariadb mysql
-- options: --binlog-row-metadata=MINIMAL
-- line: {"data":{"a":"é"}}
-- may-stop: ledger
-- verify: skip
-- kind: An unlogged change of character set. MINIMAL metadata, which is MySQL's default, has each column's true one.
-- expected: é, or a stop.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (a LONGTEXT) CHARSET latin1;
SET sql_log_bin = 0;
ALTER TABLE ledger CONVERT TO CHARACTER SET utf8mb4;
SET sql_log_bin = 1;
INSERT INTO ledger VALUES ('é');
