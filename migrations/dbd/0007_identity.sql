-- Each `record` is a Token of proto/sluice/v1/identity.proto. The secret itself is never stored.
CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY,
    user_name TEXT NOT NULL,
    expires_ms BIGINT NOT NULL,
    record BYTEA NOT NULL
);
CREATE INDEX tokens_by_user ON tokens (user_name);
CREATE INDEX tokens_by_expiry ON tokens (expires_ms);

-- Administrative acts, and requests that were refused.
CREATE TABLE audit (
    id BIGINT PRIMARY KEY,
    at_ms BIGINT NOT NULL,
    actor TEXT NOT NULL,
    via TEXT NOT NULL,
    cluster TEXT NOT NULL,
    act TEXT NOT NULL,
    detail TEXT NOT NULL,
    refusal TEXT
);
CREATE INDEX audit_by_actor ON audit (actor, at_ms);
