//! Asks the controller for what a command needs to reach a job's nodes.

use anyhow::{Context, Result};
use sluice_model::ids::JobRef;
use sluice_model::interactive::RunningJobs;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::step::{AccessRequest, Purpose, Ticket};
use sluice_rpc::client::Patience;
use sluice_rpc::link::{Dialer, StepKey};
use sluice_rpc::{FromWire, ToWire, pb};

use super::Links;
use crate::session::{Cluster, call_failure};

impl Cluster {
    pub fn launch_settings(&mut self) -> Result<LaunchSettings> {
        let reply = self
            .client
            .steps(Patience::Restart, async |mut steps| steps.show_launch_settings(pb::Empty {}).await);
        Ok(LaunchSettings::from_wire(reply.map_err(call_failure)?.into_inner())?)
    }

    /// A running job, with every component of it if it is heterogeneous.
    pub fn allocation(&mut self, job: &JobRef) -> Result<RunningJobs> {
        let job: pb::JobRef = job.to_wire();
        let reply =
            self.client.steps(Patience::Restart, async |mut steps| steps.show_allocation(job.clone()).await);
        Ok(RunningJobs::from_wire(reply.map_err(call_failure)?.into_inner())?)
    }

    /// Links to the nodes of a step that runs, or for a broadcast to those of a job.
    pub fn access(&mut self, job: &JobRef, purpose: Purpose, settings: &LaunchSettings) -> Result<Links> {
        let key = StepKey::generate().context("cannot make a key")?;
        let request: pb::AccessRequest =
            AccessRequest { job: job.clone(), purpose, key: key.public() }.to_wire();
        let reply = self
            .client
            .steps(Patience::Restart, async |mut steps| steps.request_access(request.clone()).await);
        let ticket = Ticket::from_wire(reply.map_err(call_failure)?.into_inner())?;
        Ok(Links::new(Dialer::new(key, ticket)?, settings)?)
    }
}
