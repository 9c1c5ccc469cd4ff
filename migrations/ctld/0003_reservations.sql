-- Advance reservations, as Reservation messages of proto/sluice/v1/reservation.proto.
CREATE TABLE ctld_reservations (
    name TEXT PRIMARY KEY,
    body BYTEA NOT NULL
);
