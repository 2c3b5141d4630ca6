-- server: mariadb mysql
-- line: {"data":{"a":"é"}}
-- may-stop: backup_table
-- verify: skip
-- kind: The CREATE that the server writes for LIKE a temporary table lacks the table's character set. So does that of
--     CREATE ... CHARSET ... SELECT under sql_mode ANSI or ORACLE, and of a table with a generated key under ANSI.
-- expected: é, or a stop. The byte e9 is no utf8mb4, and MySQL's default table map names the column's character set.

CREATE DATABASE d;
USE d;
CREATE TEMPORARY TABLE w (a TEXT) CHARSET latin1;
CREATE TABLE backup_table LIKE w;
INSERT INTO backup_table VALUES ('é');
