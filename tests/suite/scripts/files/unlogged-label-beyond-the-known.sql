-- server: mariadb mysql
-- must-stop: d.ledger
-- verify: skip
-- kind: Without FULL metadata only the value shows that there are more labels.
-- expected: no line.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (e ENUM('a'));
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY e ENUM('a', 'b');
SET sql_log_bin = 1;
INSERT INTO ledger VALUES ('b');
