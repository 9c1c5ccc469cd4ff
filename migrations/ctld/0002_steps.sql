-- The steps of srun that have not ended. The id is the job's in its upper half, and the step's in its lower.
CREATE TABLE ctld_steps (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

-- The last step to be given a number in each job, as a StepOfAttempt message, by the job's id.
CREATE TABLE ctld_latest_steps (
    id   BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);
