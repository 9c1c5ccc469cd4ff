//! Jobs, steps, nodes, history and counters in the shapes of Slurm's JSON, `data_parser/v0.0.45`.
//!
//! Each function here gives a [`Document`] that borrows its records and is serialized one record at a
//! time. Nothing reads options or calls a daemon. A key for a feature that Sluice lacks has the value
//! that Slurm gives when the feature is not used.

// `object!` names its type parameters after the keys.
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

#[macro_use]
mod value;

mod allocation;
mod config;
mod diagnostics;
mod history;
mod job;
mod node;
mod older;
mod partition;
mod reservation;
pub mod samples;
mod share;
mod step;
#[cfg(test)]
mod tests;
mod tres;

use serde::Serialize;
use sluice_model::SLURM_VERSION;
use sluice_model::time::Timestamp;

pub use self::config::config;
pub(crate) use self::config::setting;
pub use self::diagnostics::{Ping, diagnostics, pings};
pub use self::history::{HistoryScene, history};
pub use self::job::{JobScene, job_states, jobs};
pub use self::node::{NodeGroup, node_groups, nodes};
pub use self::older::VERSION_VARIABLE;
pub use self::partition::partitions;
pub use self::reservation::reservations;
pub use self::share::shares;
pub use self::step::{Process, jobs_on_node, processes, steps, steps_on_node};
pub(crate) use self::value::{List, Number};
use self::value::{NO_ITEMS, merged};

/// The one version of the shapes.
pub const PARSER: &str = "v0.0.45";

/// Who asked, and of which cluster.
#[derive(Debug, Clone, Default)]
pub struct Meta {
    pub cluster: String,
    pub has_accounting: bool,
    /// The asker's terminal or address.
    pub source: String,
    pub user: String,
    pub group: String,
    pub command: Vec<String>,
}

impl Meta {
    /// An answer with nothing else in it.
    pub fn envelope(&self) -> serde_json::Value {
        serde_json::to_value(Document::new(serde_json::Map::new()).with(self)).unwrap_or_default()
    }
}

pub struct Document<B> {
    body: B,
    warning: Option<&'static str>,
}

impl<B: Serialize> Document<B> {
    pub(crate) fn new(body: B) -> Self {
        Self { body, warning: None }
    }

    fn warning_if(self, applies: bool, warning: &'static str) -> Self {
        Self { warning: applies.then_some(warning), ..self }
    }

    /// The whole answer.
    pub fn with(self, meta: &Meta) -> impl Serialize {
        let version = |position| SLURM_VERSION.split('.').nth(position).unwrap_or_default();
        let envelope = object! {
            meta: object! {
                plugin: object! {
                    r#type: "",
                    name: "",
                    data_parser: format!("data_parser/{PARSER}"),
                    accounting_storage: if meta.has_accounting { "accounting_storage/slurmdbd" } else { "" },
                },
                client: object! { source: &meta.source, user: &meta.user, group: &meta.group },
                command: &meta.command,
                slurm: object! {
                    version: object! { major: version(0), micro: version(2), minor: version(1) },
                    release: SLURM_VERSION,
                    cluster: &meta.cluster,
                },
            },
            errors: NO_ITEMS,
            warnings: List(self.warning.into_iter().map(|text| object! { description: text, source: "" })),
        };
        merged(self.body, envelope)
    }
}

pub fn licenses(views: &[sluice_model::licenses::LicenseView], now: Timestamp) -> Document<impl Serialize> {
    let licenses = views.iter().map(|view| {
        object! {
            LicenseName: &view.name,
            Total: view.total,
            Used: view.used,
            Free: view.total.saturating_sub(view.used),
            Remote: false,
            Reserved: view.reserved,
            LastConsumed: 0,
            LastDeficit: 0,
            LastUpdate: 0,
            Nodes: "",
        }
    });
    Document::new(object! { licenses: List(licenses), last_update: Number::time(Some(now)) })
        .warning_if(views.is_empty(), "Zero licenses to dump")
}
