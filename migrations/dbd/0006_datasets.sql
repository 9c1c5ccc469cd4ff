-- The catalogue of datasets. Each `record` is a message of proto/sluice/v1/dataset.proto.

CREATE TABLE datasets (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- A Dataset.
    record BYTEA NOT NULL
);

-- Pages of a version that its dataset does not list are those of an upload, or a removal, that is not over.
CREATE TABLE dataset_pages (
    dataset BIGINT NOT NULL,
    version BIGINT NOT NULL,
    page BIGINT NOT NULL,
    -- A ManifestPage.
    record BYTEA NOT NULL,
    PRIMARY KEY (dataset, version, page)
);

CREATE TABLE dataset_quotas (account TEXT PRIMARY KEY, limit_bytes BIGINT NOT NULL);
