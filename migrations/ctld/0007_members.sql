-- MemberRecord messages, by role and host: the hosts that were invited, have joined or were revoked.
CREATE TABLE ctld_members (
    name TEXT PRIMARY KEY,
    body BYTEA NOT NULL
);
