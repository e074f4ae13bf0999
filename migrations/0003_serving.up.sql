-- Where each of the latest leases ended. It tells a change of leader from commits that Postgres has lost.
CREATE TABLE sakia.ended_leases (
    lease       bigint PRIMARY KEY,
    last_commit bigint NOT NULL,
    -- No op has an id between these two.
    last_op     bigint NOT NULL,
    next_lease  bigint NOT NULL
);
INSERT INTO sakia.ended_leases SELECT -1, 0, jumped_from, lease FROM sakia.state WHERE lease > 0;

CREATE FUNCTION sakia.note_ended_lease() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO sakia.ended_leases VALUES (old.lease, old.commit, old.last_op, new.lease) ON CONFLICT DO NOTHING;
    DELETE FROM sakia.ended_leases
        WHERE lease < (SELECT lease FROM sakia.ended_leases ORDER BY lease DESC OFFSET 199 LIMIT 1);
    RETURN NULL;
END $$;
CREATE TRIGGER note_ended_lease AFTER UPDATE OF lease ON sakia.state
    FOR EACH ROW WHEN (old.lease <> new.lease) EXECUTE FUNCTION sakia.note_ended_lease();

-- These are NULL in a row that was last used before this migration. Such a row has an expires_at only if the client
-- chose its number, and all later ones have.
ALTER TABLE sakia.write_checkpoints
    -- Hashes of the user and of the client id.
    ADD COLUMN owner        bytea,
    ADD COLUMN client       bytea,
    ADD COLUMN used_at      timestamptz,
    -- Whether the server chose the number.
    ADD COLUMN is_allocated boolean;
CREATE INDEX write_checkpoints_of_owner ON sakia.write_checkpoints (owner, used_at) WHERE owner IS NOT NULL;
CREATE INDEX write_checkpoints_of_client ON sakia.write_checkpoints (client, used_at) WHERE is_allocated;

-- Users who have lost a row with an allocated number, which a device may still wait for. They are known by two bytes
-- of their hash, which bounds the table.
CREATE TABLE sakia.forgotten_owners (
    prefix bytea PRIMARY KEY
);

CREATE FUNCTION sakia.note_forgotten_owner() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO sakia.forgotten_owners VALUES (substr(old.owner, 1, 2)) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER note_forgotten_owner AFTER DELETE ON sakia.write_checkpoints
    FOR EACH ROW WHEN (old.is_allocated) EXECUTE FUNCTION sakia.note_forgotten_owner();
