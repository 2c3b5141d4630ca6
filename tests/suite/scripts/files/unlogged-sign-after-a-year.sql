-- server: mariadb mysql
-- options: --binlog-row-metadata=MINIMAL
-- must-stop: d.ledger
-- verify: skip
-- kind: Whether a YEAR has a bit among the signs differs between releases.
-- expected: no line.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (y YEAR, b BIT, a INT, n INT UNSIGNED);
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY a INT UNSIGNED, MODIFY n INT;
SET sql_log_bin = 1;
INSERT INTO ledger VALUES (2000, 1, 4000000000, -1);
