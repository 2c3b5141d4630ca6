-- server: mariadb
-- options: --default-storage-engine=MyISAM
-- kind: Whether a unique key gets a hidden hash column depends on the engine, which the statement leaves to the
--     server's default.
-- expected: one insert.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(255) UNIQUE);
INSERT INTO t VALUES (1, 'x');
