//! The rig's srun and salloc.

use std::sync::Arc;

use sluice_model::agent::{Report, StepEnded, StepOutcome};
use sluice_model::ids::{AttemptId, JobId, RequestId, StepId};
use sluice_model::interactive::{JobNews, Release};
use sluice_model::resources::Resources;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{Holder, Submission};
use sluice_model::step::{StepAsk, StepNews, StepRequest, StepShape};

use super::rig::{ALICE, Rig, caller};
use crate::machine::{ListenerId, News, Parting};

pub fn exited(code: u32, signal: u32) -> StepOutcome {
    StepOutcome::Exited(ExitStatus { code, signal })
}

/// Four tasks on each of two nodes.
pub fn whole_cluster(job: &mut Submission) {
    let resources = Arc::make_mut(&mut job.spec.resources);
    (resources.min_nodes, resources.tasks) = (Some(2), Some(8));
}

/// `srun --exact -N NODES -n TASKS`
pub fn ask(job: &str, nodes: u32, tasks: u32) -> StepAsk {
    let resources = Resources {
        min_nodes: Some(nodes),
        max_nodes: Some(nodes),
        tasks: Some(tasks),
        ..Resources::default()
    };
    let shape = StepShape { resources: resources.into(), exact: true, ..StepShape::default() };
    StepAsk {
        job: job.parse().unwrap(),
        name: "work".into(),
        shape,
        time_limit: None,
        no_kill: false,
        ports: None,
    }
}

fn describe(news: News) -> String {
    match news {
        News::Job(JobNews::Waiting(reason)) => format!("waiting {reason}"),
        News::Job(JobNews::Started(jobs)) => format!("started {}", jobs.components[0].allocation.node_list()),
        News::Job(JobNews::Ended(over)) => format!("ended {}", over.state),
        News::Job(other) => format!("{other:?}"),
        News::Step(StepNews::Waiting(_)) => "waiting".into(),
        News::Step(other) => format!("{other:?}"),
        News::Created(voucher) => {
            let peers =
                voucher.permit.peers().map(|(_, share)| format!(" {}:{}", share.address, share.ranks));
            format!("created {}{}", voucher.permit.parts[0].step, peers.collect::<String>())
        }
        News::Refused(rejection) => format!("refused {:?}", rejection.kind),
        News::Replaced => "replaced".into(),
    }
}

impl Rig {
    pub fn new_listener(&mut self) -> ListenerId {
        self.requests += 1;
        ListenerId(self.requests)
    }

    pub fn attend(&mut self, job: u32) -> ListenerId {
        let listener = self.new_listener();
        self.call(|machine| machine.attend(listener, &caller(ALICE), JobId(job)));
        listener
    }

    /// Submits, and attends.
    pub fn allocate(&mut self, holder: Holder, adjust: impl FnOnce(&mut Submission)) -> ListenerId {
        let job = self.submit(|job| {
            job.spec.holder = Some(holder);
            adjust(job);
        });
        self.attend(job)
    }

    pub fn give_back(&mut self, job: u32, code: u32) {
        let release = Release { job: JobId(job), exit: ExitStatus { code, signal: 0 }, interrupted: false };
        self.call(|machine| machine.release_allocation(&caller(ALICE), release)).unwrap();
    }

    pub fn step_request(&mut self, parts: Vec<StepAsk>) -> StepRequest {
        self.requests += 1;
        let key = self.requests.to_be_bytes().repeat(4).into();
        StepRequest {
            request: RequestId(self.requests),
            parts,
            key,
            origin: Default::default(),
            resumed: None,
        }
    }

    pub fn send_step(&mut self, request: &StepRequest) -> ListenerId {
        let listener = self.new_listener();
        self.call(|machine| machine.run_step(listener, &caller(ALICE), request.clone()));
        listener
    }

    pub fn srun(&mut self, ask: StepAsk) -> ListenerId {
        let request = self.step_request(vec![ask]);
        self.send_step(&request)
    }

    pub fn hang_up(&mut self, listener: ListenerId, parting: Parting) {
        self.call(|machine| machine.hang_up(listener, parting));
    }

    pub fn end_step(&mut self, node: &str, attempt: AttemptId, step: u32, outcome: StepOutcome) {
        let report =
            StepEnded { attempt, step: StepId::Numbered(step), outcome, ended: self.now, usage: None };
        self.report(node, Report::StepEnded(report.into()));
    }

    /// What a listener has been told since last asked.
    pub fn heard(&mut self, listener: ListenerId) -> Vec<String> {
        self.news.remove(&listener).into_iter().flatten().map(describe).collect()
    }

    /// `JOB.STEP STATE EXIT` for each step whose end has been accounted.
    pub fn ended_steps(&self) -> Vec<String> {
        let ended = self.step_ledger.iter().filter(|step| step.end.is_some());
        ended
            .map(|step| {
                let by = step.cancelled_by.map(|uid| format!(" by {uid}")).unwrap_or_default();
                format!("{}.{} {}{by} {}", step.attempt.job, step.step, step.state, step.exit)
            })
            .collect()
    }
}
