//! The listings as JSON.
