-- Accounts, users and QOS. Each `record` is a message of proto/sluice/v1/registry.proto.

-- One row: a Registry without its lists of records. Every change locks it first, so writers take turns.
CREATE TABLE registry (
    id BIGINT PRIMARY KEY,
    version BIGINT NOT NULL,
    record BYTEA NOT NULL
);

CREATE TABLE registry_clusters (name TEXT PRIMARY KEY, record BYTEA NOT NULL);
CREATE TABLE registry_accounts (name TEXT PRIMARY KEY, record BYTEA NOT NULL);
CREATE TABLE registry_users (name TEXT PRIMARY KEY, record BYTEA NOT NULL);
CREATE TABLE registry_qos (id BIGINT PRIMARY KEY, name TEXT NOT NULL, record BYTEA NOT NULL);
CREATE TABLE registry_wckeys (id BIGINT PRIMARY KEY, record BYTEA NOT NULL);

CREATE TABLE registry_associations (
    id BIGINT PRIMARY KEY,
    cluster TEXT NOT NULL,
    account TEXT NOT NULL,
    user_name TEXT,
    partition_name TEXT,
    parent BIGINT,
    record BYTEA NOT NULL
);

-- `sacctmgr show transaction`
CREATE TABLE registry_log (
    id BIGINT PRIMARY KEY,
    at_ms BIGINT NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    record BYTEA NOT NULL
);

-- The answers to recent changes, for a client that missed its own and asks again.
CREATE TABLE registry_receipts (
    uid BIGINT NOT NULL,
    request BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    record BYTEA NOT NULL,
    PRIMARY KEY (uid, request)
);
CREATE INDEX registry_receipts_by_time ON registry_receipts (at_ms);
