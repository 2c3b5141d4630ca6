-- server: mysql
-- producer: --from earliest
-- line: {"data":{"id":1,"credit":0,"debit":50}}
-- may-stop: ledger
-- kind: An application's start-up CREATE TABLE IF NOT EXISTS is older than the table, whose real history is purged.
-- expected: debit 50 and credit 0, or a stop because the schema is unknown. verify exits 0 within 30 s.

CREATE DATABASE d;
USE d;
CREATE TABLE ledger (id INT PRIMARY KEY, debit INT, credit INT);
ALTER TABLE ledger MODIFY credit INT AFTER id;
RESET BINARY LOGS AND GTIDS;
CREATE TABLE IF NOT EXISTS ledger (id INT PRIMARY KEY, debit INT, credit INT);
INSERT INTO ledger (id, debit, credit) VALUES (1, 50, 0);
--@ attach
--@ verify
