//! Command-line options, each declared once with its class.

pub struct OptionSpec;
