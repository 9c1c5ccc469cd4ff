-- For a component of a heterogeneous job: the id of the first component, and its own place among them.
ALTER TABLE jobs ADD COLUMN het_id BIGINT;
ALTER TABLE jobs ADD COLUMN het_offset BIGINT;
CREATE INDEX jobs_by_het ON jobs (het_id) WHERE het_id IS NOT NULL;
