-- The verification that is under way or paused, and the last one that finished.
CREATE TABLE sakia.verifications (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    repairs     boolean NOT NULL,
    -- Rows a second. NULL is no limit.
    rate        bigint,
    is_paused   boolean NOT NULL DEFAULT false,
    -- Each save compares and swaps this, so that no note is stored twice.
    saves       bigint NOT NULL DEFAULT 0,
    -- JSON, which may hold users' text. NULL until the leader has begun.
    progress    bytea,
    started_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE UNIQUE INDEX verifications_unfinished ON sakia.verifications ((true)) WHERE finished_at IS NULL;

-- What a verification has seen and has yet to match. Notes that can match each other are in the same part.
CREATE TABLE sakia.verification_notes (
    verification bigint NOT NULL,
    part         integer NOT NULL,
    body         bytea NOT NULL
);
-- Bodies are mostly hashes.
ALTER TABLE sakia.verification_notes ALTER body SET STORAGE EXTERNAL;
CREATE INDEX verification_notes_of_part ON sakia.verification_notes (verification, part);
