-- One row: the last Registry that dbd sent, by which the controller schedules while dbd is away.
CREATE TABLE ctld_registry (
    id BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);
