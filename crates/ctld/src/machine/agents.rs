//! What node agents say, and bringing one up to date when it registers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sluice_config::ReturnToService;
use sluice_model::agent::{Order, Registration, Released, Report, Termination, TerminationCause, Welcome};
use sluice_model::dataset::MAX_CACHED;
use sluice_model::gpu::GpuOutage;
use sluice_model::gres::{Gres, MAX_GPU_KINDS_PER_NODE, MAX_GPUS_PER_NODE};
use sluice_model::ids::{AttemptId, JobId, StepId};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_sched::NodeIndex;

use super::{Effect, Machine};
use crate::record::Outage;
use crate::state::Node;

/// A boot time is worked out from the clock, so it wanders a little without any reboot.
const BOOT_TIME_SLACK: Duration = Duration::from_secs(30);

const FOREIGN_JOBS: &str =
    "Has jobs that the controller's store lacks: check StateSaveLocation, or set the node DOWN to kill them";

/// Why a node that registers is unfit for the work it is configured for.
fn unfitness(node: &Node, registration: &Registration) -> Option<String> {
    let (has, needs) = (&registration.hardware, &node.spec.hardware);
    let low = [
        ("socket*core*thread count", u64::from(has.cpus()), u64::from(needs.cpus())),
        ("RealMemory", has.memory_mb, needs.memory_mb),
        ("TmpDisk", has.tmp_disk_mb, needs.tmp_disk_mb),
    ];
    let low = low.into_iter().find(|(_, has, needs)| has < needs);
    (registration.problem.clone())
        .or_else(|| node.gpu_shortfall(&registration.gpus))
        .or_else(|| low.map(|(what, has, needs)| format!("Low {what} ({has} < {needs})")))
}

impl Machine {
    /// Takes a node's first report on a new stream.
    pub fn register(&mut self, registration: &Registration) -> Result<(), Rejection> {
        let name = &registration.node;
        let unknown =
            || RejectionKind::InvalidNodeName.because(format!("the controller has no node named {name}"));
        let index = *self.state.node_indexes.get(name).ok_or_else(unknown)?;
        let kinds = || Gres::count_gpus(registration.gpus.iter().map(|gpu| gpu.kind.as_deref())).len();
        if registration.gpus.len() > MAX_GPUS_PER_NODE || kinds() > MAX_GPU_KINDS_PER_NODE {
            let why = format!("a node may have {MAX_GPUS_PER_NODE} GPUs of {MAX_GPU_KINDS_PER_NODE} types");
            return Err(RejectionKind::InvalidGres.because(why));
        }
        let is_foreign = registration.store.is_some_and(|store| store != self.state.header.store);
        // A welcome would have it kill those jobs, when the state folder may only have failed to mount.
        if is_foreign
            && !registration.held.is_empty()
            && self.state.nodes[index].record.down != Some(Outage::Ordered)
        {
            self.drain(name, FOREIGN_JOBS);
            return Err(RejectionKind::InvalidNodeState.because(FOREIGN_JOBS));
        }
        let (header, heartbeat_ms) = (&self.state.header, self.heartbeat().as_millis() as u32);
        let order = Order::Welcome(Welcome { store: header.store, epoch: header.epoch, heartbeat_ms });
        self.effects.push(Effect::Order { node: name.clone(), order });
        if is_foreign {
            // What it holds is another store's. It will clear that and register again.
            self.disconnect(name);
            return Ok(());
        }

        self.excuse_common_silence();
        let before = self.state.nodes[index].clone();
        let lost_track = before.record.incarnation.is_some_and(|known| known != registration.incarnation);
        self.accept(index, registration, lost_track);
        let held: BTreeSet<_> = registration.held.iter().copied().collect();
        for &attempt in &held {
            if self.job(attempt.job).is_none_or(|job| job.position_on(attempt, name).is_none()) {
                self.abandon(name, attempt, TerminationCause::Superseded);
            }
        }
        before.jobs.iter().for_each(|id| self.reconcile(*id, name, &held, lost_track));
        registration.faults.iter().for_each(|fault| self.gpu_failed(index, fault.clone()));
        self.node_came_up(index);
        self.effects.push(Effect::RosterChanged);
        Ok(())
    }

    /// Notes what a node says of itself, and whether that lets it work.
    fn accept(&mut self, index: NodeIndex, registration: &Registration, lost_track: bool) {
        let (now, returns) = (self.now, self.state.config.controller.return_to_service);
        let node = self.state.nodes[index].clone();
        let unfit = unfitness(&node, registration);
        let rebooted = lost_track && registration.agent.booted > node.record.booted + BOOT_TIME_SLACK;
        let is_in_service = node.record.down.is_none() && !node.record.drain && !node.record.fail;
        // An administrator's DOWN outlasts a mere reconnection, but not a restart of the agent.
        let restarted =
            node.record.reason.as_ref().is_none_or(|reason| registration.agent.started > reason.at);
        let comes_back = match (node.record.down, returns) {
            (Some(Outage::Unresponsive), ReturnToService::IfItWasUnresponsive | ReturnToService::Always) => {
                true
            }
            (Some(_), ReturnToService::Always) => restarted,
            _ => false,
        };
        let reason = self.own_reason("Node unexpectedly rebooted");
        self.edit_node(index, |node| {
            (node.is_connected, node.is_silent, node.heard, node.registered) = (true, false, now, now);
            node.agent = Some(Arc::new(registration.agent.clone()));
            node.configuration = registration.configuration;
            node.strays.clear();
            node.repartitions.clear();
            node.cached = Arc::default();
            let record = node.record_mut();
            record.gpus.clone_from(&registration.gpus);
            // A GPU that is gone from a node that lacks none has been replaced.
            let is_there =
                |outage: &GpuOutage| (0..).zip(&registration.gpus).any(|(at, gpu)| outage.covers(at, gpu));
            record.gpu_outages.retain(|outage| unfit.is_some() || is_there(outage));
            (record.address, record.port) = (registration.address.clone(), registration.port);
            record.invalid = unfit.is_some();
            if record.incarnation.replace(registration.incarnation) != Some(registration.incarnation) {
                record.booted = registration.agent.booted;
            }
            if comes_back && unfit.is_none() {
                record.down = None;
                record.reason.take_if(|_| !record.drain && !record.fail);
            } else if rebooted && is_in_service && returns != ReturnToService::Always {
                (record.down, record.reason) = (Some(Outage::Rebooted), Some(reason));
            }
        });
        unfit.inspect(|why| self.drain(&registration.node, why));
    }

    fn reconcile(&mut self, id: JobId, node: &str, held: &BTreeSet<AttemptId>, lost_track: bool) {
        let Some(job) = self.job(id) else { return };
        let Some((attempt, position)) =
            job.occupation().and_then(|held| Some((held.0, job.position_on(held.0, node)?)))
        else {
            return;
        };
        match (job.running(), &job.cleanup) {
            // It may have run already, so it is not sent again. One that the node still holds, it reports on.
            (Some(_), _) if lost_track && !held.contains(&attempt) => self.gone_from(node, attempt),
            (Some(run), _) => {
                self.grant(&job, position, &run.granted().node_list());
                if run.suspended_at.is_some() {
                    self.order(node, Order::Suspend(attempt));
                } else if run.suspended_ms > 0 {
                    self.order(node, Order::Resume(attempt));
                }
                self.send_missed_signals(&job, position, node);
                self.reconcile_steps(id, node);
            }
            (None, Some(cleanup)) => {
                self.order(node, Order::Terminate(Termination { attempt, cause: cleanup.cause }))
            }
            (None, None) => {}
        }
    }

    /// Has a node kill an attempt that no job counts on, and keeps work off the node until it has.
    pub(super) fn abandon(&mut self, node: &str, attempt: AttemptId, cause: TerminationCause) {
        let Some(&index) = self.state.node_indexes.get(node) else { return };
        self.edit_node(index, |node| _ = node.strays.insert(attempt));
        self.order(node, Order::Terminate(Termination { attempt, cause }));
    }

    pub fn disconnect(&mut self, node: &str) {
        if let Some(&index) = self.state.node_indexes.get(node) {
            self.edit_node(index, |node| node.is_connected = false);
            self.effects.push(Effect::RosterChanged);
        }
    }

    /// Takes a report from a registered node. It is believed only about attempts that are on that node.
    pub fn report(&mut self, node: &str, report: Report) {
        let Some(&index) = self.state.node_indexes.get(node) else { return };
        let known = &self.state.nodes[index];
        if !known.is_connected {
            return;
        }
        if known.is_silent && known.record.down.is_some() {
            // It was given up meanwhile, and only a registration can say what it now holds.
            self.disconnect(node);
            return self.effects.push(Effect::Disconnect(node.into()));
        }
        match report {
            Report::Register(_) => {}
            Report::Heartbeat(load) => {
                let now = self.now;
                self.edit_node(index, |node| {
                    (node.heard, node.is_silent) = (now, false);
                    node.agent.iter_mut().for_each(|agent| Arc::make_mut(agent).load = load);
                });
            }
            Report::PrologEnded(report) => self.prolog_ended(node, &report),
            Report::StepEnded(report) => match report.step {
                StepId::Batch => self.script_ended(node, &report),
                StepId::Extern => {}
                StepId::Interactive | StepId::Numbered(_) => self.share_ended(node, &report),
            },
            Report::Released(report) => self.released(index, node, &report),
            Report::GpuFault(fault) => self.gpu_failed(index, fault),
            Report::Readings(readings) => self.take_readings(index, readings),
            Report::Cached(mut cached) => {
                cached.versions.truncate(MAX_CACHED);
                cached.versions.sort();
                self.edit_node(index, |node| node.cached = cached.versions.into());
            }
            Report::Drain(why) => self.drain(node, &why),
        }
    }

    /// Nothing of the attempt is left on a node, which is a failure if it should still be running.
    fn gone_from(&mut self, node: &str, attempt: AttemptId) {
        let Some(position) = self.job(attempt.job).and_then(|job| job.position_on(attempt, node)) else {
            return;
        };
        if self.running_attempt(attempt).is_some() {
            self.lose_node(attempt.job, node);
        }
        self.clean_up(attempt, |cleanup| cleanup.nodes = cleanup.nodes.difference(&position.into()));
    }

    fn released(&mut self, index: NodeIndex, node: &str, report: &Released) {
        let attempt = report.attempt;
        if report.epilog_failed {
            self.drain(node, "Epilog error");
        }
        self.gone_from(node, attempt);
        if self.state.nodes[index].strays.contains(&attempt) {
            self.edit_node(index, |node| _ = node.strays.remove(&attempt));
        }
        self.order(node, Order::Forget(attempt));
    }
}
