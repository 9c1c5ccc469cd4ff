//! The few values that clients of slurmrestd's earlier versions would refuse in the last one's form.

use std::sync::LazyLock;

use serde_json::{Value, json};

/// The REST API sets it to the version that its client has named.
pub const VERSION_VARIABLE: &str = "SLUICE_JSON_VERSION";

/// As 44 for v0.0.44.
static VERSION: LazyLock<Option<u8>> =
    LazyLock::new(|| std::env::var(VERSION_VARIABLE).ok()?.strip_prefix("v0.0.")?.parse().ok());

pub(super) fn is_before(version: u8) -> bool {
    VERSION.is_some_and(|own| own < version)
}

/// A word of `SelectTypeParameters` was one or two flags.
pub(super) fn select_type(word: &str) -> Vec<&str> {
    match word.strip_prefix("CR_").unwrap_or(word) {
        _ if !is_before(45) => vec![word],
        "NONE" => Vec::new(),
        flag => flag.strip_suffix("_MEMORY").map_or_else(|| vec![flag], |unit| vec![unit, "MEMORY"]),
    }
}

pub(super) fn task_binding() -> Value {
    if is_before(45) { json!(0) } else { json!([]) }
}
