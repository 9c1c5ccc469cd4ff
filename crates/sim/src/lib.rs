//! Replays job traces through the real controller and scheduler, in virtual time.
