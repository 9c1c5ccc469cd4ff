-- One row: which of several controllers leads. `expires` is in milliseconds on the database's clock, and `token`
-- is drawn anew by each controller that takes the lease. It decides who tries; the header's epoch decides who commits.
CREATE TABLE ctld_lease (
    id      BIGINT PRIMARY KEY,
    holder  TEXT   NOT NULL,
    token   BIGINT NOT NULL,
    expires BIGINT NOT NULL
);

INSERT INTO ctld_lease VALUES (1, '', 0, 0);
