-- server: mariadb mariadb-11.8
-- options: --old-mode=
-- kind: With an empty old_mode, utf8 means utf8mb4. This is the default from MariaDB 13.1.
-- expected: one insert, and verify exits 0.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(10)) CHARSET utf8;
INSERT INTO t VALUES (1, 'x');
