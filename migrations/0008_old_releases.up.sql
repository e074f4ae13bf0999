-- The processes of the first release can no longer run beside newer ones, and no earlier release may replicate.

-- Each earlier replicator names one of these columns as it takes the lease, so it fails before it has written anything.
-- Moving the commit number ends the term of one that leads now. From here on, oldest_schema does this job.
ALTER TABLE sakia.state DROP holder;
ALTER TABLE sakia.state RENAME jumped_from TO inherited_op;
UPDATE sakia.state SET leader = NULL, commit = commit + 1;

-- The first release stored a write checkpoint with no word of its user or client, and with an expiry only if the device
-- chose the number. A device that two users share may wait for a number of the other's, so each allocated number moves
-- on to the clock, once. Such a row has no owner and does not expire until its device next uploads.
UPDATE sakia.write_checkpoints SET is_allocated = expires_at IS NULL, used_at = now(),
    number = CASE WHEN expires_at IS NOT NULL THEN number ELSE
        greatest(least(number, 9223372036854775806) + 1, (extract(epoch FROM now()) * 1000000)::bigint) END
WHERE is_allocated IS NULL;
ALTER TABLE sakia.write_checkpoints ALTER is_allocated SET NOT NULL, ALTER used_at SET NOT NULL;
