ALTER TABLE sakia.devices DROP app_version;
ALTER TABLE sakia.revocations DROP is_offboarded;
