-- server: mysql
-- kind: MySQL logs START TRANSACTION before the table's options, not at the end.
-- expected: one insert, and verify exits 0.

CREATE DATABASE d;
USE d;
--@ rows
CREATE TABLE c ENGINE=InnoDB AS SELECT 1 AS id;
