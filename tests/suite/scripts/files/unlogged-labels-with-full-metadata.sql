-- server: mariadb mysql
-- options: --binlog-row-metadata=FULL
-- line: {"data":{"e":"new"}}
-- may-stop: ledger
-- verify: skip
-- kind: An unlogged ALTER moves the labels of an ENUM. With FULL metadata the table map has the true labels.
-- expected: "new", or a stop.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (e ENUM('paid', 'void'));
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY e ENUM('new', 'paid', 'void');
SET sql_log_bin = 1;
INSERT INTO ledger VALUES ('new');
