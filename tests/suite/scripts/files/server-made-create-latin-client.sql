-- server: mariadb mysql
-- kind: A CREATE that the server writes itself is UTF-8, while the event names the client's character set. That goes for
--     CREATE ... SELECT, LIKE a temporary table, and any MySQL CREATE that gains an invisible key.
-- expected: the copy has the column größe and the label süß.

CREATE DATABASE d;
USE d;
CREATE TABLE s (`größe` INT, e ENUM('süß', 'herb'));
INSERT INTO s VALUES (1, 1);
SET NAMES latin1;
--@ rows
CREATE TABLE c AS SELECT * FROM s;
