//! Priority, placement and backfill, without I/O or a clock.
