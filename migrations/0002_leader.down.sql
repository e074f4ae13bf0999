-- The first migration removes the tables that this one altered.
DROP TABLE sakia.staged, sakia.carriers;
