//! The `--json` option.
