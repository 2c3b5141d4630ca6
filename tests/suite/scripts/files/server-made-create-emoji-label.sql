-- server: mariadb mysql
-- line: {"table":"s","data":{"e":"👎 no"}}
-- line: {"table":"backup_table","data":{"e":"👎 no"}}
-- may-stop: backup_table
-- verify: skip
-- kind: In a CREATE that the server writes itself, a 4-byte character of a label is a question mark.
-- expected: the real label, or a stop.

CREATE DATABASE d;
USE d;
CREATE TABLE s (e ENUM('👍 yes', '👎 no'));
INSERT INTO s VALUES (2);
CREATE TABLE backup_table AS SELECT * FROM s;
