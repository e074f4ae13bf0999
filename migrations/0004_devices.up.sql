-- What serving processes say about their devices. Nothing that a device is sent depends on it.

-- Each says every few seconds that it lives, so that the row of an idle device needs no write.
CREATE TABLE sakia.serving_processes (
    id      bigint PRIMARY KEY,
    name    text NOT NULL,
    seen_at timestamptz NOT NULL
);

-- The newest sync stream of each device.
CREATE TABLE sakia.devices (
    -- As in write_checkpoints.
    key          bytea PRIMARY KEY,
    user_key     bytea NOT NULL,
    process      bigint NOT NULL,
    -- Counts the streams of that process.
    stream       bigint NOT NULL,
    is_open      boolean NOT NULL,
    -- Whether the stream has been sent all that there is. If not, synced_at is when the device last had been.
    is_current   boolean NOT NULL,
    connected_at timestamptz NOT NULL,
    written_at   timestamptz NOT NULL,
    synced_at    timestamptz,
    error_at     timestamptz,
    error        bytea,
    -- The user, the client id, the SDK and the subscriptions, as JSON.
    greeting     bytea NOT NULL
);
CREATE INDEX devices_of_user ON sakia.devices (user_key, written_at);
CREATE INDEX devices_written ON sakia.devices (written_at);

-- A user's tokens are refused if they were issued before this time.
CREATE TABLE sakia.revocations (
    user_key      bytea PRIMARY KEY,
    issued_before timestamptz NOT NULL
);
CREATE INDEX revocations_made ON sakia.revocations (issued_before);
