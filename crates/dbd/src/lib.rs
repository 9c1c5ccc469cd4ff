//! The Sluice accounting daemon.
