-- server: mariadb mysql
-- kind: The server escapes backslashes in its own CREATE, even when the event's sql_mode has NO_BACKSLASH_ESCAPES.
-- expected: a label with one backslash.

CREATE DATABASE d;
USE d;
CREATE TABLE s (e ENUM('app\\user', 'other'));
INSERT INTO s VALUES (1);
SET sql_mode = 'NO_BACKSLASH_ESCAPES';
--@ rows
CREATE TABLE c AS SELECT * FROM s;
