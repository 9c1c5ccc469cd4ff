//! Asks a running step's nodes what its tasks have used.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_model::accounting::StepRecord;
use sluice_model::ids::JobRef;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::link::{FromNode, Measurement, ToNode};
use sluice_model::step::Purpose;

use crate::links::Event;
use crate::session::Cluster;

pub struct NodeReport {
    pub node: String,
    /// Or why there is none.
    pub measurement: Result<Measurement, String>,
}

/// In the order of the step's nodes, or for the one that is named.
pub fn measure(
    cluster: &mut Cluster,
    settings: &LaunchSettings,
    step: &StepRecord,
    only: Option<&str>,
) -> Result<Vec<NodeReport>> {
    let job = step.attempt.job;
    let mut links =
        cluster.access(&JobRef { step: Some(step.step), ..job.into() }, Purpose::Measure, settings)?;
    let patience = Duration::from_secs(settings.message_timeout_seconds.max(1).into());
    let mut reports = BTreeMap::new();
    for (peer, (part, share)) in (0..).zip(links.permit().peers()) {
        let node = share.share.node.clone();
        if part.attempt.job == job && only.is_none_or(|only| only == node) {
            let measurement = Err(format!("no answer in {} s", patience.as_secs()));
            reports.insert(peer, NodeReport { node, measurement });
        }
    }
    reports.keys().for_each(|peer| links.send(*peer, &ToNode::Measure));
    let mut deadline = Instant::now() + patience;
    while !links.is_idle() && Instant::now() < deadline {
        for (peer, event) in links.wait(&[], Some(deadline))?.events {
            let Some(report) = reports.get_mut(&peer).filter(|report| report.measurement.is_err()) else {
                continue;
            };
            report.measurement = match event {
                Event::Message(FromNode::Measured(measurement)) => Ok(*measurement),
                Event::Message(FromNode::Failed(why)) | Event::Lost(why) => Err(why),
                Event::Message(FromNode::Done) => Err("the step has ended there".into()),
                Event::Message(_) => continue,
            };
            links.close(peer);
            deadline = Instant::now() + patience;
        }
    }
    Ok(reports.into_values().collect())
}
