-- Exact checkpoints, time windows and edits in place.

-- The first release's replicator keeps none of what follows up to date. Moving the commit number ends its term, and
-- since it sets leader alone, it cannot begin another. Its API processes go on.
ALTER TABLE sakia.state
    ADD holder        text,
    -- When the report was written. Its ages count from then.
    ADD reported_at   timestamptz NOT NULL DEFAULT now(),
    -- A process must know this migration to use the storage.
    ADD oldest_schema bigint NOT NULL DEFAULT 1;
UPDATE sakia.state SET leader = NULL, commit = commit + 1;
ALTER TABLE sakia.state
    ADD CONSTRAINT "only a newer sakia may replicate to this storage: upgrade it" CHECK (leader IS NOT DISTINCT FROM holder);

-- Which release's evaluator gave a view's rows.
ALTER TABLE sakia.views ADD evaluator integer NOT NULL DEFAULT 1;

ALTER TABLE sakia.deployments
    -- The plan that fills each of its views. A view's own identity changes when it is edited in place.
    ADD identities     bytea[] NOT NULL DEFAULT '{}',
    ADD evaluator      integer NOT NULL DEFAULT 1,
    ADD edits_in_place boolean NOT NULL DEFAULT true,
    DROP CONSTRAINT deployments_state_check,
    ADD CONSTRAINT deployments_state_check CHECK (state IN
        ('requested', 'building', 'switching', 'active', 'replaced', 'superseded', 'cancelled', 'failed'));
UPDATE sakia.deployments d SET identities = ARRAY(
    SELECT v.identity FROM unnest(d.views) WITH ORDINALITY u(id, n) JOIN sakia.views v USING (id) ORDER BY u.n)
WHERE state IN ('building', 'active');
CREATE INDEX deployments_unfinished ON sakia.deployments (version)
    WHERE state IN ('requested', 'building', 'switching', 'active');

-- How far the collection has been compared with the rules that are being built.
ALTER TABLE sakia.collections ADD comparison jsonb;

-- The documents that those rules change. They are evaluated again at the switch. An id is a BSON document.
CREATE TABLE sakia.staged (
    document bytea PRIMARY KEY,
    id       bytea NOT NULL
);

-- The second at which a time window may change the document's rows, and the id by which to read it then.
ALTER TABLE sakia.ledger ADD due bigint, ADD id bytea;
CREATE INDEX ledger_due ON sakia.ledger (due) WHERE due IS NOT NULL;

-- The replicating processes whose config has rules, with the SHA-256 of those.
CREATE TABLE sakia.carriers (
    process bigint PRIMARY KEY,
    rules   bytea NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now()
);
