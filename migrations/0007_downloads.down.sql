ALTER TABLE sakia.chores DROP bytes;
DROP TABLE sakia.downloads;
