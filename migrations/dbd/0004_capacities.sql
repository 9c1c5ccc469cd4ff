-- What each cluster had, and how much of that was down, from `at_ms` until its next row.
CREATE TABLE capacities (
    cluster TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    -- A sluice.v1.CapacityRecord.
    record BYTEA NOT NULL,
    PRIMARY KEY (cluster, at_ms)
);
