-- docs/architecture.md explains how these tables work together.
-- Text that users choose is bytea, since it may hold NUL. A key is 4 bytes of view id and 16 of hash.

-- The one row that every write transaction first compares and swaps.
CREATE TABLE sakia.state (
    single            boolean PRIMARY KEY DEFAULT true CHECK (single),
    -- The lease token is the op id that the counter jumped to, from jumped_from, when the lease was taken.
    lease             bigint NOT NULL DEFAULT 0,
    jumped_from       bigint NOT NULL DEFAULT 0,
    leader            text,
    commit            bigint NOT NULL DEFAULT 0,
    committed_at      timestamptz NOT NULL DEFAULT now(),
    last_op           bigint NOT NULL DEFAULT 0,
    -- Where the change stream resumes, and whose history that is.
    epoch             integer NOT NULL DEFAULT 0,
    lsn               text COLLATE "C",
    identity          jsonb NOT NULL DEFAULT 'null',
    -- Cluster times that must close before the next checkpoint, and before a deployment becomes active.
    publish_after     bigint NOT NULL DEFAULT 0,
    activate_after    bigint NOT NULL DEFAULT 0,
    -- The checkpoint: all that clients see.
    checkpoint_commit bigint NOT NULL DEFAULT 0,
    checkpoint_op     bigint NOT NULL DEFAULT 0,
    checkpoint_lsn    text COLLATE "C",
    checkpoint_at     timestamptz,
    deployment        integer,
    -- Compaction works at or below the floor, and has made chores of the segments up to surveyed.
    floor             bigint NOT NULL DEFAULT 0,
    surveyed          bigint NOT NULL DEFAULT 0,
    report            jsonb NOT NULL DEFAULT '{}'
);
INSERT INTO sakia.state DEFAULT VALUES;

CREATE TABLE sakia.deployments (
    version      integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rules        bytea NOT NULL,
    origin       text NOT NULL,
    rebuild      boolean NOT NULL,
    state        text NOT NULL DEFAULT 'requested'
        CHECK (state IN ('requested', 'building', 'active', 'replaced', 'superseded', 'cancelled', 'failed')),
    -- The stored view for each view of the compiled rules, in their order.
    views        integer[] NOT NULL DEFAULT '{}',
    error        text,
    requested_at timestamptz NOT NULL DEFAULT now(),
    activated_at timestamptz
);
CREATE INDEX deployments_in_progress ON sakia.deployments (version) WHERE state IN ('requested', 'building');

CREATE TABLE sakia.views (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    identity    bytea NOT NULL,
    -- What its buckets' names start with. No other history ever has it.
    name        text NOT NULL,
    state       text NOT NULL DEFAULT 'building' CHECK (state IN ('building', 'live', 'retired')),
    -- Once retired: the collections whose ledger holds its rows.
    collections integer[] NOT NULL DEFAULT '{}'
);

CREATE TABLE sakia.collections (
    id         integer PRIMARY KEY,
    -- NULL is the default database, so that rows keep their identity when the source moves.
    database   text,
    name       text NOT NULL,
    -- NULL while the collection does not exist.
    uuid       text,
    views      integer[] NOT NULL,
    generation integer NOT NULL,
    reconcile  jsonb
);

CREATE TABLE sakia.segments (
    last_op    bigint NOT NULL,
    -- Of the whole bucket, up to last_op: its stored PUTs and REMOVEs, its rows, and its checksum.
    count      bigint NOT NULL,
    live       bigint NOT NULL,
    checksum   integer NOT NULL,
    -- Of this segment. The size is before compression.
    size       integer NOT NULL,
    puts       integer NOT NULL,
    removes    integer NOT NULL,
    moves      integer NOT NULL,
    -- Whether hubs and compaction need to hear of it. A bulk load into a new view concerns neither.
    announced  boolean NOT NULL,
    bucket     bytea NOT NULL,
    -- The ids, 8 bytes each, of the earlier PUTs that its ops replace and compaction has yet to drop.
    supersedes bytea,
    body       bytea NOT NULL,
    PRIMARY KEY (bucket, last_op)
);
-- Bodies come compressed.
ALTER TABLE sakia.segments ALTER body SET STORAGE EXTERNAL;
CREATE INDEX segments_announced ON sakia.segments (last_op) WHERE announced;

CREATE TABLE sakia.ledger (
    view       integer NOT NULL,
    generation integer NOT NULL,
    -- 4 bytes of collection id, then the _id or its hash.
    document   bytea NOT NULL,
    entries    bytea NOT NULL,
    -- Why rows of this document are withheld, as JSON.
    problem    bytea,
    PRIMARY KEY (document, view)
) WITH (fillfactor = 90);
CREATE INDEX ledger_problems ON sakia.ledger (view) WHERE problem IS NOT NULL;

CREATE TABLE sakia.lookups (
    added_op   bigint NOT NULL,
    removed_op bigint,
    announced  boolean NOT NULL,
    key        bytea NOT NULL,
    value      bytea NOT NULL,
    PRIMARY KEY (key, added_op)
);
CREATE INDEX lookups_added ON sakia.lookups (added_op) WHERE announced;
CREATE INDEX lookups_removed ON sakia.lookups (removed_op) WHERE removed_op IS NOT NULL;

CREATE TABLE sakia.write_checkpoints (
    key            bytea PRIMARY KEY,
    -- Pending while number > reached.
    number         bigint NOT NULL,
    reached        bigint NOT NULL DEFAULT 0,
    reached_commit bigint NOT NULL DEFAULT 0,
    -- Set if the client chose the number.
    expires_at     timestamptz
);
CREATE INDEX write_checkpoints_pending ON sakia.write_checkpoints (key) WHERE number > reached;
CREATE INDEX write_checkpoints_reached ON sakia.write_checkpoints (reached_commit);
CREATE INDEX write_checkpoints_expiring ON sakia.write_checkpoints (expires_at) WHERE expires_at IS NOT NULL;

-- Buckets with superseded PUTs or small segments at or below the floor.
CREATE TABLE sakia.chores (
    bucket     bytea PRIMARY KEY,
    superseded bigint NOT NULL,
    segments   bigint NOT NULL,
    due_at     timestamptz NOT NULL
);
CREATE INDEX chores_due ON sakia.chores (due_at);

-- A row for each waiting `sakia compact`.
CREATE TABLE sakia.compactions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);
