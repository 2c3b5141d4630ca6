-- server: mariadb
-- kind: A YEAR(2) is stored with its century, and shown without it.
-- expected: the rows are as SELECT shows them.

CREATE DATABASE d;
CREATE TABLE d.t (id INT PRIMARY KEY, short YEAR(2), whole YEAR);
INSERT INTO d.t VALUES (1, 93, 93), (2, 2011, 2011), (3, 2155, 2155), (4, NULL, 0);
