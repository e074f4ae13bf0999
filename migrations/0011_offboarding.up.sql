-- An offboarded user gets nothing with any token, and her row stays until she is readmitted.
ALTER TABLE sakia.revocations ADD is_offboarded boolean NOT NULL DEFAULT false;

-- From the SDK's app_metadata. It is a column of its own, so that devices can be counted by it.
ALTER TABLE sakia.devices ADD app_version bytea;
