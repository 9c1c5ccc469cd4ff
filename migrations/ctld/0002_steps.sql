-- The steps of srun that have not ended. The id is the job's in its upper half, and the step's in its lower.
CREATE TABLE ctld_steps (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);
