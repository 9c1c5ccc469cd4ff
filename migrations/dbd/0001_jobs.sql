-- Job history. docs/accounting.md describes the columns. Times are milliseconds since 1970.

-- The last `jobs.id` given out. Every delivery locks this row first, so writers take turns.
CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO counters VALUES ('jobs', 0);

-- How far each controller's ledger has been applied.
CREATE TABLE cursors (
    cluster TEXT NOT NULL,
    store_id BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    PRIMARY KEY (cluster, store_id)
);

-- One row for each attempt of a job.
CREATE TABLE jobs (
    id BIGINT PRIMARY KEY,
    cluster TEXT NOT NULL,
    job_id BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    array_id BIGINT,
    array_task BIGINT,
    name TEXT NOT NULL,
    uid BIGINT NOT NULL,
    gid BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    group_name TEXT NOT NULL,
    account TEXT,
    qos TEXT,
    wckey TEXT,
    partition_name TEXT NOT NULL,
    state TEXT NOT NULL,
    exit_code BIGINT NOT NULL,
    exit_signal BIGINT NOT NULL,
    time_limit_minutes BIGINT,
    submitted_ms BIGINT NOT NULL,
    eligible_ms BIGINT,
    started_ms BIGINT,
    ended_ms BIGINT,
    run_seconds BIGINT,
    node_list TEXT NOT NULL,
    requested_cpus BIGINT NOT NULL,
    requested_memory_mb BIGINT NOT NULL,
    requested_nodes BIGINT NOT NULL,
    requested_gpus BIGINT NOT NULL,
    requested_billing BIGINT NOT NULL,
    allocated_cpus BIGINT NOT NULL,
    allocated_memory_mb BIGINT NOT NULL,
    allocated_nodes BIGINT NOT NULL,
    allocated_gpus BIGINT NOT NULL,
    allocated_billing BIGINT NOT NULL,
    -- Orders the attempts that were submitted in the same millisecond.
    sort_key BIGINT NOT NULL,
    -- N where it ended within 4^N minutes of its submission; 10 if it took longer or has not ended.
    life_class BIGINT NOT NULL,
    -- A sluice.v1.AttemptRecord.
    record BYTEA NOT NULL
);
CREATE UNIQUE INDEX jobs_by_job_id ON jobs (job_id, cluster, created_ms, attempt);
CREATE INDEX jobs_by_array ON jobs (array_id, array_task) WHERE array_id IS NOT NULL;
CREATE INDEX jobs_by_submission ON jobs (submitted_ms, sort_key, id);
CREATE INDEX jobs_by_user ON jobs (uid, submitted_ms, sort_key, id);
CREATE INDEX jobs_by_life ON jobs (life_class, submitted_ms);
CREATE INDEX jobs_by_end ON jobs (ended_ms) WHERE ended_ms IS NOT NULL;

-- Resources that have a name, such as gres/gpu:h100.
CREATE TABLE job_tres (
    job BIGINT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    tres TEXT NOT NULL,
    requested BIGINT NOT NULL,
    allocated BIGINT NOT NULL,
    PRIMARY KEY (job, tres)
);

CREATE TABLE steps (
    job BIGINT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    step TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    exit_code BIGINT NOT NULL,
    exit_signal BIGINT NOT NULL,
    started_ms BIGINT NOT NULL,
    ended_ms BIGINT,
    node_list TEXT NOT NULL,
    tasks BIGINT NOT NULL,
    allocated_cpus BIGINT NOT NULL,
    allocated_memory_mb BIGINT NOT NULL,
    allocated_nodes BIGINT NOT NULL,
    allocated_gpus BIGINT NOT NULL,
    user_cpu_us BIGINT,
    system_cpu_us BIGINT,
    max_rss_bytes BIGINT,
    -- A sluice.v1.StepRecord.
    record BYTEA NOT NULL,
    PRIMARY KEY (job, step)
);

CREATE TABLE step_tres (
    job BIGINT NOT NULL,
    step TEXT NOT NULL,
    tres TEXT NOT NULL,
    allocated BIGINT NOT NULL,
    PRIMARY KEY (job, step, tres),
    FOREIGN KEY (job, step) REFERENCES steps (job, step) ON DELETE CASCADE
);

-- Records that this release could not read. They are kept here so that later ones can follow.
CREATE TABLE unread_records (
    cluster TEXT NOT NULL,
    store_id BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    message_type TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    cause TEXT NOT NULL,
    record BYTEA NOT NULL,
    PRIMARY KEY (cluster, store_id, sequence, message_type, ordinal)
);
