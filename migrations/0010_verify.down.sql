DROP TABLE sakia.verification_notes, sakia.verifications;
