-- server: mariadb mysql
-- line: {"table":"s"}
-- line: {"table":"c"}
-- kind: The server writes the raw bytes of a binary label into its own CREATE. All that the user sent is ASCII.
-- expected: a line for each table.

CREATE DATABASE d;
USE d;
CREATE TABLE s (id INT, e ENUM(x'ff', 'a') CHARSET binary);
INSERT INTO s (id) VALUES (1);
CREATE TABLE c AS SELECT * FROM s;
