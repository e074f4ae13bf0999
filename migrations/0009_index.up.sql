-- Packs of the index, which finds a child's parent, a parent's children, and the first documents of a group.
CREATE TABLE sakia.index_packs (
    -- Its keys lie from here up to the next pack's bound. The first 4 bytes are the view's id.
    bound bytea PRIMARY KEY,
    body  bytea NOT NULL
) WITH (fillfactor = 90);
ALTER TABLE sakia.index_packs ALTER body SET STORAGE EXTERNAL;

-- The parts of the index whose documents may be in the wrong buckets, since their parent or their group has changed.
CREATE TABLE sakia.stale (
    prefix bytea PRIMARY KEY,
    -- The last key that has been put right. Empty at the start.
    after  bytea NOT NULL DEFAULT '',
    -- The commit that last made it stale.
    commit bigint NOT NULL
);

-- The API processes of an earlier release cannot serve rows that follow their parent, so those plans wait for them to go.
ALTER TABLE sakia.serving_processes ADD knows_parents boolean NOT NULL DEFAULT false;
