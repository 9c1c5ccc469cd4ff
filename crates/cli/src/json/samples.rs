//! The documents for made-up records, from which the REST API's schemas are drawn.

use std::convert::Infallible;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use sluice_model::accounting::HistoryEntry;
use sluice_model::time::Timestamp;
use sluice_model::view::ConfigView;

use super::{Document, HistoryScene, JobScene, Meta, Ping};
use crate::format::samples;

const NOW: Timestamp = Timestamp(0);

fn whole(document: Document<impl Serialize>) -> Value {
    serde_json::to_value(document.with(&Meta::default())).unwrap_or_default()
}

pub fn envelope() -> Value {
    Meta::default().envelope()
}

pub fn jobs() -> Value {
    let jobs = [samples::waiting(1), samples::running(2), samples::array(3, "1-4")];
    whole(super::jobs(&jobs, &JobScene::new(&samples::cluster(), &ConfigView::default(), NOW)))
}

pub fn nodes() -> Value {
    let cluster = samples::cluster();
    whole(super::nodes(&Vec::from_iter(&cluster.nodes), &cluster.partitions, NOW))
}

pub fn partitions() -> Value {
    whole(super::partitions(&samples::cluster().partitions, NOW))
}

pub fn pings() -> Value {
    whole(super::pings(&[Ping { host: String::new(), latency: Duration::ZERO, failure: None }]))
}

pub fn diagnostics() -> Value {
    whole(super::diagnostics(&Default::default()))
}

pub fn history() -> Value {
    let entry =
        |attempt| HistoryEntry { cluster: String::new(), attempt, steps: Vec::new(), profiles: Vec::new() };
    let scene = HistoryScene { now: NOW, cut_to: None, tracked_gres: None, with_steps: true };
    whole(super::history(samples::record(1).into_iter().map(entry).map(Ok::<_, Infallible>), &scene))
}
