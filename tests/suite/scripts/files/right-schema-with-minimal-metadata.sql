-- server: mariadb mysql
-- options: --binlog-row-metadata=MINIMAL
-- kind: Each field of a table map lists only some kinds of columns, and the servers differ in which.
-- expected: no false alarm.

CREATE DATABASE d;
USE d;
CREATE TABLE t (y YEAR, b BIT(3), u INT UNSIGNED, i INT, n DECIMAL(5,2) UNSIGNED, f FLOAT, z INT ZEROFILL, g GEOMETRY,
  l TINYTEXT CHARSET latin1, p POINT, gc GEOMETRYCOLLECTION, j JSON, raw MEDIUMBLOB, e ENUM('süß', '€') CHARSET latin1,
  c CHAR(2) CHARSET ucs2, s SET('а', 'б') CHARSET koi8r, w ENUM('é', '👍') CHARSET utf16, k ENUM('表', '\\') CHARSET sjis,
  v VARCHAR(3) CHARSET utf8mb3, bin BINARY(2), be ENUM('é ') CHARSET binary, `ΤΙΜΕΣ` LONGTEXT COLLATE utf8mb4_bin);
INSERT INTO t (y, u, i, n, f, l, p, j, raw, e, c, s, w, k, v, `ΤΙΜΕΣ`)
  VALUES (2001, 4000000000, -1, 1.5, 0.1, 'é', POINT(1, 2), '[1]', x'ff', '€', 'é', 'б', '👍', '表', '表', '👍');
UPDATE t SET i = 2;
CREATE TABLE alike (a TEXT, g POINT, b TEXT, c TEXT CHARSET latin1, d TEXT, e ENUM('a'), f ENUM('b'), h SET('é') CHARSET latin1);
--@ only mariadb
ALTER TABLE alike ADD id UUID FIRST, ADD ip INET6 FIRST, ADD packed TEXT COMPRESSED CHARSET greek, ADD UNIQUE (a);
--@ only mysql
ALTER TABLE alike ADD j JSON FIRST, ADD KEY ((LEFT(c, 3))), ADD KEY ((CAST(j AS UNSIGNED ARRAY))), ADD last TEXT CHARSET greek;
INSERT INTO alike (a, c) VALUES ('é', 'é');
DELETE FROM alike;
