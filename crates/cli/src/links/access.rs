//! Asks the controller for what a command needs to reach a job's nodes.

use anyhow::{Context, Result};
use sluice_model::ids::JobRef;
use sluice_model::interactive::RunningJobs;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::step::{AccessRequest, Permit, Purpose, Ticket};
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
        let ticket = self.ticket(&AccessRequest { job: job.clone(), purpose, key: key.public() })?;
        Ok(Links::new(Dialer::new(key, ticket)?, settings)?)
    }

    /// A fresh ticket for a step that is still to be launched.
    pub fn renew(&mut self, dialer: Dialer) -> Result<Dialer> {
        let Permit { purpose, key, parts, .. } = dialer.permit();
        let part = parts.first().context("the step has no nodes")?;
        let job = JobRef { id: part.attempt.job, tasks: None, step: Some(part.step), component: None };
        let ticket = self.ticket(&AccessRequest { job, purpose: *purpose, key: key.clone() })?;
        Ok(dialer.renew(ticket)?)
    }

    fn ticket(&mut self, request: &AccessRequest) -> Result<Ticket> {
        let request: pb::AccessRequest = request.to_wire();
        let reply = self
            .client
            .steps(Patience::Restart, async |mut steps| steps.request_access(request.clone()).await);
        Ok(Ticket::from_wire(reply.map_err(call_failure)?.into_inner())?)
    }
}
