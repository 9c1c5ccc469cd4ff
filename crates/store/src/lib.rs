//! Opens, migrates and transacts on SQLite or PostgreSQL.
