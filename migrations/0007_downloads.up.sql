-- Checkpoints that slow clients are still downloading. API processes add rows every few seconds, and delete old ones.
CREATE TABLE sakia.downloads (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    checkpoint_op bigint NOT NULL,
    began_at      timestamptz NOT NULL,
    expires_at    timestamptz NOT NULL
);

-- The size of the segments that the bucket has gained since it was last compacted.
ALTER TABLE sakia.chores ADD bytes bigint NOT NULL DEFAULT 0;
