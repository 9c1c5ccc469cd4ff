-- What an attempt did on each of its nodes, as the node last told.
CREATE TABLE profiles (
    job BIGINT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    node TEXT NOT NULL,
    -- Both are a sluice.v1.NodeProfile, and the first has no points.
    summary BYTEA NOT NULL,
    record BYTEA NOT NULL,
    PRIMARY KEY (job, node)
);
