DROP TABLE sakia.packs;
