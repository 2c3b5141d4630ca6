-- server: mariadb
-- kind: The server writes the CREATE for LIKE a table of information_schema itself, and leaves out the character set.
-- expected: both rows have their text, with no gap before them.

CREATE DATABASE d CHARACTER SET latin1;
USE d;
CREATE TABLE threads LIKE information_schema.processlist;
CREATE TABLE words LIKE information_schema.keywords;
INSERT IGNORE INTO threads (user, host, command) VALUES ('表', 'é', '');
INSERT INTO words VALUES ('表');
