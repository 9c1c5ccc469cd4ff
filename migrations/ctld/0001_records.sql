-- The controller's current records. Each body is a message of proto/sluice/v1/stored.proto, unless said.

-- One row. A commit counts only while the epoch is still its controller's.
CREATE TABLE ctld_header (
    id    BIGINT PRIMARY KEY,
    epoch BIGINT NOT NULL,
    body  BYTEA  NOT NULL
);

CREATE TABLE ctld_jobs (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

CREATE TABLE ctld_arrays (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

CREATE TABLE ctld_nodes (
    name TEXT PRIMARY KEY,
    body BYTEA NOT NULL
);

-- Scripts as submitted, and ProcessContext messages, by SHA-256.
CREATE TABLE ctld_blobs (
    hash BYTEA PRIMARY KEY,
    body BYTEA NOT NULL
);

CREATE TABLE ctld_receipts (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

-- LedgerEntry messages that dbd has not acknowledged, by sequence number.
CREATE TABLE ctld_outbox (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);
