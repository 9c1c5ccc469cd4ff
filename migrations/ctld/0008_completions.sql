-- The JSON documents of finished jobs that Elasticsearch has yet to take, by their id there.
CREATE TABLE ctld_completions (
    name TEXT PRIMARY KEY,
    body BYTEA NOT NULL
);
