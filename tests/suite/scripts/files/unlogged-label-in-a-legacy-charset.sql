-- server: mariadb mysql
-- options: --binlog-row-metadata=FULL
-- must-stop: d.ledger
-- verify: skip
-- kind: A table map has labels in their column's character set.
-- expected: no line.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (s SET('é', 'ß') CHARSET latin1);
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY s SET('ß', 'é') CHARSET latin1;
SET sql_log_bin = 1;
INSERT INTO ledger VALUES ('é');
