-- server: mariadb mysql
-- kind: A managed service writes its heartbeat into the mysql database as a statement. Tail leaves that database out
--     by default.
-- expected: tail goes on, with default flags.

CREATE DATABASE d;
USE d;
CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
CREATE TABLE t (id INT PRIMARY KEY);
--@ session cloud
SET binlog_format = STATEMENT;
INSERT INTO mysql.rds_heartbeat2 VALUES (1, 17) ON DUPLICATE KEY UPDATE value = 17;
--@ session main
INSERT INTO t VALUES (2);
