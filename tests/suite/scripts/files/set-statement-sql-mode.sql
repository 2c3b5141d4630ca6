-- server: mariadb
-- kind: SET STATEMENT sql_mode changes the mode in the event, but the server has parsed the text by the session's.
-- expected: the rows are printed with the new column, and the copy has it too.

CREATE DATABASE d;
USE d;
CREATE TABLE t (id INT);
INSERT INTO t VALUES (1);
SET sql_mode = ANSI_QUOTES;
SET STATEMENT sql_mode = '' FOR ALTER TABLE "t" ADD "a" INT;
INSERT INTO t VALUES (2, 2);
