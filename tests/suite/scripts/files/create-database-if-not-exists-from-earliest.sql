-- server: mariadb mysql
-- producer: --from earliest
-- line: {"data":{"id":1,"note":"café"}}
-- may-stop: ledger
-- kind: Both servers log CREATE DATABASE IF NOT EXISTS when the database is there. It is not the real creation.
--     sql_log_bin=0 stands for a purged log.
-- expected: café, or a stop because the character set is unknown. verify exits 0 within 30 s.

SET sql_log_bin = 0;
CREATE DATABASE d CHARACTER SET latin1;
SET sql_log_bin = 1;
CREATE DATABASE IF NOT EXISTS d;
CREATE TABLE d.ledger (id INT PRIMARY KEY, note TEXT);
INSERT INTO d.ledger VALUES (1, 'café');
--@ attach
--@ verify
