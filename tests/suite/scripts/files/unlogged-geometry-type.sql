-- server: mariadb mysql
-- options: --binlog-row-metadata=MINIMAL
-- must-stop: d.ledger
-- verify: skip
-- kind: The table map has the type of each geometry.
-- expected: no line.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (g POINT);
SET sql_log_bin = 0;
ALTER TABLE ledger MODIFY g LINESTRING;
SET sql_log_bin = 1;
INSERT INTO ledger VALUES (ST_GeomFromText('LINESTRING(0 0, 1 1)'));
