-- server: mariadb mysql
-- kind: A CREATE that the server writes itself is UTF-8, which is not valid in the client's character set that the
--     event names. All that the user sent is valid.
-- expected: the copy is known, and its row is printed.

CREATE DATABASE d;
USE d;
CREATE TABLE s (id INT COMMENT '序列号');
INSERT INTO s VALUES (1);
SET NAMES gbk;
--@ rows
CREATE TABLE c AS SELECT * FROM s;
