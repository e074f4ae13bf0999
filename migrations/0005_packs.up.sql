-- Runs of small ledger rows. A row is either here or in sakia.ledger, and moves here when it is next written.
-- The free space lets Postgres replace a pack within its page.
CREATE TABLE sakia.packs (
    -- The first of its documents. The others lie before the next pack's first.
    first bytea PRIMARY KEY,
    body  bytea NOT NULL
) WITH (fillfactor = 85);
-- Bodies are mostly hashes.
ALTER TABLE sakia.packs ALTER body SET STORAGE EXTERNAL;
