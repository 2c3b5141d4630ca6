-- server: mariadb mysql
-- must-stop: d.ledger
-- verify: skip
-- kind: Without metadata only the value shows that the character set is another.
-- expected: no line.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (a LONGTEXT CHARSET gbk);
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY a LONGTEXT CHARSET latin1;
SET sql_log_bin = 1;
INSERT INTO ledger VALUES ('café');
