//! Limits, licences and who may use what, on the pretend clock.

mod admission;
mod changes;
mod everything;
mod licenses;
mod random;
mod reservations;
mod rights;
mod running;
mod why;

use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounts::{Association, Limits, Qos, QosList, Registry};
use sluice_model::command::{JobAction, JobChanges, Replacement};
use sluice_model::gres::Gres;
use sluice_model::ids::{AssociationId, Gid, JobId, QosId, RequestId, Uid};
use sluice_model::job::Owner;
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Sharing;
use sluice_model::spec::{ArraySpec, JobSpec, Submission};
use sluice_model::time::TimeLimit;

use super::rig::{Rig, caller};
use crate::machine::Applicant;
use crate::record::Blob;

/// Their ids count from 1000.
const USERS: [&str; 3] = ["ann", "bob", "cy"];
const NODES: &str = "NodeName=a[1-2] CPUs=8 RealMemory=8000 Gres=gpu:a100:4\n\
                     NodeName=h[1-2] CPUs=8 RealMemory=8000 Gres=gpu:h100:4";

struct Site {
    rig: Rig,
    registry: Registry,
}

/// `GrpJobs=2 MaxTRESPerJob:gres/gpu=4`
fn set_limits(limits: &mut Limits, text: &str) {
    for (key, value) in text.split_whitespace().filter_map(|word| word.split_once('=')) {
        let (name, tres) = key.split_once(':').unwrap_or((key, ""));
        limits.set(name.parse().unwrap(), tres, value.parse().ok());
    }
}

/// `qos=low gpus=h100:2 t=10 exclusive`
fn submission(options: &str) -> Submission {
    let mut job =
        Submission { spec: JobSpec { work_dir: "/".into(), ..JobSpec::default() }, ..Submission::default() };
    for word in options.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let (spec, number) = (&mut job.spec, value.parse::<u32>().ok());
        let resources = Arc::make_mut(&mut spec.resources);
        match key {
            "account" => spec.account = Some(value.into()),
            "qos" => spec.qos = Some(value.into()),
            "wckey" => spec.wckey = Some(value.into()),
            "p" => spec.partitions = value.split(',').map(Into::into).collect(),
            "t" => spec.time_limit = number.map(TimeLimit),
            "time-min" => spec.time_min = number.map(TimeLimit),
            "n" => resources.tasks = number,
            "N" => {
                let (least, most) = value.split_once('-').unwrap_or((value, value));
                (resources.min_nodes, resources.max_nodes) = (least.parse().ok(), most.parse().ok());
            }
            "w" => resources.required_nodes = vec![value.into()],
            "reservation" => resources.reservations = value.split(',').map(Into::into).collect(),
            "gpus" => resources.gres_per_node = Gres::parse_gpu_list(value).unwrap(),
            "no-gpus" => resources.declines_gpus = true,
            "L" => resources.licenses = Some(Box::new(value.parse().unwrap())),
            "exclusive" => resources.sharing = Sharing::Exclusive,
            "array" => job.array = Some(ArraySpec { indexes: value.parse().unwrap(), throttle: None }),
            "elastic" => resources.is_elastic = true,
            "hold" => job.hold = true,
            _ => panic!("no such option: {word}"),
        }
    }
    job
}

impl Site {
    /// Ann and Bob are in `vision`, and Cy in `speech`, both beneath `lab`. All may use every QOS.
    fn new(settings: &str) -> Self {
        let enforce = if settings.contains("Enforce=") { "" } else { "AccountingStorageEnforce=limits,qos" };
        let mut site =
            Self { rig: Rig::new(&format!("{NODES}\n{enforce}\n{settings}")), registry: Registry::default() };
        site.join(None, "root", None);
        for (parent, account) in [("root", "lab"), ("lab", "vision"), ("lab", "speech")] {
            site.join(Some(parent), account, None);
        }
        for (account, user) in ["vision", "vision", "speech"].into_iter().zip(USERS) {
            site.join(Some(account), account, Some(user));
        }
        site.qos("normal", "");
        site
    }

    fn join(&mut self, parent: Option<&str>, account: &str, user: Option<&str>) {
        let association = Association {
            id: AssociationId(self.registry.associations.len() as u32 + 1),
            cluster: self.rig.machine.state().header.cluster.clone(),
            account: account.into(),
            user: user.map(Into::into),
            parent: parent.map(|name| self.association(name).id),
            is_default: user.is_some(),
            ..Association::default()
        };
        self.registry.associations.push(association);
    }

    /// Of a user or an account.
    fn association(&mut self, name: &str) -> &mut Association {
        self.registry
            .associations
            .iter_mut()
            .find(|one| one.user.as_ref().unwrap_or(&one.account) == name)
            .unwrap()
    }

    fn apply(&mut self) {
        self.registry.version += 1;
        let registry = Arc::new(self.registry.clone());
        self.rig.call(|machine| machine.set_registry(registry));
    }

    fn limit(&mut self, name: &str, limits: &str) {
        set_limits(&mut self.association(name).limits, limits);
        self.apply();
    }

    /// Adds or changes a QOS. Words without a value are flags.
    fn qos(&mut self, name: &str, terms: &str) {
        self.edit_qos(name, |qos| {
            set_limits(&mut qos.limits, terms);
            qos.flags.extend(
                terms
                    .split_whitespace()
                    .filter_map(|word| word.parse::<sluice_model::accounts::QosFlag>().ok()),
            );
        });
    }

    fn edit_qos(&mut self, name: &str, edit: impl FnOnce(&mut Qos)) {
        let all = &mut self.registry.qos;
        let at = all.iter().position(|qos| qos.name == name).unwrap_or_else(|| {
            all.push(Qos::named(QosId(all.len() as u32 + 1), name));
            all.len() - 1
        });
        edit(&mut all[at]);
        let items = all.iter().map(|qos| qos.name.clone()).collect();
        self.association("root").qos = QosList { own: Some(Replacement { items }), ..QosList::default() };
        self.apply();
    }

    /// ` : ` parts the components of a heterogeneous job. Cy's groups may not use partition `staff`.
    fn try_submit(&mut self, user: &str, options: &str) -> Result<u32, Rejection> {
        let uid = 1000 + USERS.iter().position(|known| *known == user).unwrap_or(USERS.len()) as u32;
        let owner = Owner { uid: Uid(uid), gid: Gid(uid), user: user.into(), group: user.into() };
        let closed = Vec::from_iter((user == "cy").then(|| "staff".to_string()));
        let applicant = Applicant { caller: caller(uid), owner: owner.into(), closed, preset: None };
        let (components, blobs) = (
            options.split(" : ").map(submission).collect(),
            [b"#!/bin/sh".to_vec(), Vec::new()].map(Blob::new),
        );
        self.rig.requests += 1;
        let request = RequestId(self.rig.requests);
        Ok(self.rig.call(|machine| machine.submit_components(&applicant, request, components, blobs))?.job.0)
    }

    fn submit(&mut self, user: &str, options: &str) -> u32 {
        self.try_submit(user, options).unwrap()
    }

    fn refusal(&mut self, user: &str, options: &str) -> RejectionKind {
        self.try_submit(user, options).unwrap_err().kind
    }

    fn update(&mut self, uid: u32, job: u32, changes: JobChanges) -> Result<(), RejectionKind> {
        self.rig.command(uid, &job.to_string(), JobAction::Update(changes.into()))
    }

    fn job(&self, id: u32) -> Arc<crate::state::Job> {
        self.rig.machine.state().jobs[&JobId(id)].clone()
    }

    fn finish(&mut self, job: u32) {
        self.rig.finish(&job.to_string(), 0);
    }

    /// For each job that has not ended: its nodes, or why it waits.
    fn queue(&mut self) -> Vec<String> {
        self.rig.now = self.rig.now + Duration::from_secs(1);
        self.rig.pass(1);
        self.rig.machine.plan_ahead();
        let snapshot = self.rig.machine.snapshot();
        let jobs = snapshot.state.jobs.values().filter(|job| job.ending.is_none());
        let views = jobs.map(|job| snapshot.job_view(job, None, false, self.rig.now));
        let line = |view: sluice_model::view::JobView| match view.reason {
            Reason::None => view.node_list,
            Reason::Limit => view.reason_suffix,
            reason => reason.to_string(),
        };
        views.map(line).collect()
    }

    /// The same, with `R` for a job that runs.
    fn reasons(&mut self) -> Vec<String> {
        let is_reason = |line: &String| line.starts_with(char::is_uppercase);
        self.queue().into_iter().map(|line| if is_reason(&line) { line } else { "R".into() }).collect()
    }

    fn restart(&mut self) {
        self.rig.restart();
        self.apply();
        self.rig.machine.state().config.clone().nodes.iter().for_each(|node| {
            let state = self.rig.machine.state().clone();
            let jobs = state.node_named(&node.name).unwrap().jobs.iter().map(|id| &state.jobs[id]);
            let held: Vec<_> = jobs.filter_map(|job| Some(job.occupation()?.0)).collect();
            self.rig.register(&node.name, |registration| registration.held = held);
        });
    }
}
