-- server: mariadb
-- kind: A client that says utf8mb3 sends a 4-byte character in a label. The server keeps four question marks.
-- expected: "???? yes", as SELECT gives it.

CREATE DATABASE d;
USE d;
SET NAMES utf8mb3, sql_mode = '';
CREATE TABLE t (e ENUM('👍 yes', 'no')) CHARSET utf8mb4;
INSERT INTO t VALUES (1);
