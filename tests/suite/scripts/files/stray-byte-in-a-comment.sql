-- server: mariadb mysql
-- kind: A script in a legacy encoding, sent as UTF-8, has a stray byte in a comment.
-- expected: the table is known, and its row is printed. The byte has no bearing on the schema.

CREATE DATABASE d;
USE d;
--@ bytes
CREATE TABLE t (id INT PRIMARY KEY /* Schl\xfcssel */, a INT);
INSERT INTO t VALUES (1, 1);
