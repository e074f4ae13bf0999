DROP FUNCTION sakia.note_forgotten_owner, sakia.note_ended_lease CASCADE;
DROP TABLE sakia.forgotten_owners, sakia.ended_leases;
ALTER TABLE sakia.write_checkpoints DROP COLUMN owner, DROP COLUMN client, DROP COLUMN used_at, DROP COLUMN is_allocated;
