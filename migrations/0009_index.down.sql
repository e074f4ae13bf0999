DROP TABLE sakia.stale, sakia.index_packs;
ALTER TABLE sakia.serving_processes DROP knows_parents;
