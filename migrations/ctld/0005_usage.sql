-- UsageRecord messages. The id is an association's, or a QOS's negated.
CREATE TABLE ctld_usage (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);
