//! What users and administrators do, through commands that try again until they are answered.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sluice_ctld::machine::{Applicant, ListenerId, Machine, News, Parting};
use sluice_ctld::record::Blob;
use sluice_model::access::{Caller, Witness};
use sluice_model::command::{JobAction, JobChanges, JobCommand, NodeChanges, NodeTransition, RequeueRequest};
use sluice_model::gres::Gres;
use sluice_model::ids::{Gid, JobId, JobRef, RequestId, StepId, Uid};
use sluice_model::interactive::{JobNews, Release};
use sluice_model::job::Owner;
use sluice_model::resources::Resources;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{ArraySpec, Holder, JobSpec, Submission};
use sluice_model::step::{Permit, StepAsk, StepRequest, StepShape};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::view::JobFilter;
use sluice_noded::machine::{Call, CallId};

use super::controller::Message;
use super::menu::{Fault, GPUS, LICENSES, Sabotage};
use super::world::{Action, World};

const USER: Uid = Uid(1000);
const PATIENCE: Duration = Duration::from_secs(60);

type Work = Rc<dyn Fn(&mut Machine, RequestId) -> Action>;

#[derive(Default)]
pub struct Users {
    pub acknowledged: Vec<JobId>,
    pub commands: Vec<Command>,
    /// The last moment at which a request can still arrive.
    pub busy_until: Timestamp,
}

/// An salloc or srun, which holds a call open.
pub struct Command {
    subject: Subject,
    /// The epoch of its controller, and its name there.
    line: Option<(u64, ListenerId)>,
    pub is_over: bool,
}

#[derive(Clone)]
enum Subject {
    Allocation(JobId),
    Step(StepRequest),
}

fn caller(uid: Uid) -> Caller {
    Caller::new(uid, Gid(uid.0), Witness::Trusted)
}

fn nothing() -> Action {
    Box::new(|_| {})
}

fn resources(nodes: u32, gpus: u64) -> Resources {
    Resources { min_nodes: Some(nodes), gres_per_node: vec![Gres::gpus(None, gpus)], ..Resources::default() }
}

impl World {
    pub fn act(&mut self) {
        let node = self.nodes[self.rng.usize(..self.nodes.len())].spec.name.clone();
        match self.rng.u8(0..20) {
            0..8 => self.submit_any(),
            8..13 => self.run_step(),
            13..17 => self.command_any_job(),
            17 => {
                let state = [NodeTransition::Down, NodeTransition::Drain][self.rng.usize(..2)];
                self.set_node(node, state);
            }
            18 if self.rng.bool() => {
                let config = self.config.clone();
                self.request(move |machine, _| {
                    let _ = machine.reconfigure(&caller(Uid::ROOT), config.clone());
                    nothing()
                });
            }
            _ => self.administer(),
        }
    }

    /// `work` returns what the command does with its answer.
    fn request(&mut self, work: impl Fn(&mut Machine, RequestId) -> Action + 'static) {
        let id = RequestId(self.serial());
        self.try_request(Rc::new(work), id, self.now + PATIENCE, Rc::default());
    }

    fn try_request(&mut self, work: Work, id: RequestId, gives_up: Timestamp, is_answered: Rc<Cell<bool>>) {
        if is_answered.get() || gives_up < self.now {
            return;
        }
        let id = if self.is_sabotaged(Sabotage::RetryDrawsNewId) { RequestId(self.serial()) } else { id };
        let (epoch, own_work, answered) = (self.store.epoch, work.clone(), is_answered.clone());
        let call = move |machine: &mut Machine| -> Action {
            let answer = own_work(machine, id);
            Box::new(move |world| {
                if !world.strikes(Fault::AnswerLost, 10) && !answered.replace(true) {
                    answer(world);
                }
            })
        };
        let arrival = self.now
            + if self.strikes(Fault::RequestLate, 10) { self.span(0..20_000) } else { Duration::ZERO };
        if !self.strikes(Fault::RequestLost, 10) {
            self.at(arrival, move |world| world.post(epoch, Message::Call(Box::new(call))));
        }
        let retry = self.now + self.span(250..4000);
        self.users.busy_until = self.users.busy_until.max(arrival).max(retry);
        self.at(retry, move |world| world.try_request(work, id, gives_up, is_answered));
    }

    /// Each submission has a name of its own, by which the rules know it.
    fn submission(&mut self, resources: Resources) -> Submission {
        let name = format!("submission-{}", self.serial());
        let spec = JobSpec { name, work_dir: "/".into(), resources: resources.into(), ..JobSpec::default() };
        Submission { spec, ..Submission::default() }
    }

    fn submit_any(&mut self) {
        let mut asked = resources(self.rng.u32(1..=2), self.rng.u64(1..=GPUS));
        asked.licenses = "nim:1".parse().ok().filter(|_| self.rng.u8(0..6) == 0).map(Box::new);
        let mut job = self.submission(asked);
        let rng = &mut self.rng;
        (job.spec.no_kill, job.spec.requeue) = (rng.u8(0..4) == 0, Some(rng.u8(0..5) > 0));
        job.spec.time_limit = (rng.u8(0..4) > 0).then(|| TimeLimit(rng.u32(1..=3)));
        job.spec.partitions = vec![if rng.u8(0..4) == 0 { "urgent" } else { "main" }.into()];
        let mut parts = 1;
        match rng.u8(0..10) {
            0 => {
                job.array =
                    "0-3".parse().ok().map(|indexes| ArraySpec { indexes, throttle: rng.bool().then_some(2) })
            }
            1 => (parts, job.spec.resources) = (2, resources(1, 2).into()),
            2 | 3 => job.spec.holder = Some(Holder::Salloc),
            4 => job.hold = true,
            6 => {
                let asked = std::sync::Arc::make_mut(&mut job.spec.resources);
                (asked.is_elastic, asked.max_nodes) = (true, Some(3));
            }
            5 => {
                let kind = ["after", "afterany", "afterok", "afternotok"][rng.usize(..4)];
                let on =
                    rng.choice(&self.users.acknowledged).and_then(|on| format!("{kind}:{on}").parse().ok());
                job.dependency = on.unwrap_or_default();
            }
            _ => {}
        }
        self.submit(vec![job; parts]);
    }

    /// It can start only if nothing has leaked.
    pub fn submit_for_everything(&mut self) {
        let licenses = LICENSES.parse().ok().map(Box::new);
        let job = self.submission(Resources { licenses, ..resources(self.nodes.len() as u32, GPUS) });
        self.submit(vec![job]);
    }

    fn submit(&mut self, parts: Vec<Submission>) {
        let owner =
            Arc::new(Owner { uid: USER, gid: Gid(USER.0), user: "user".into(), group: "users".into() });
        let script = self.rng.u8(0..3);
        self.request(move |machine, id| {
            let applicant = Applicant::new(caller(USER), owner.clone());
            let blobs = [Blob::new(vec![script]), Blob::new(Vec::new())];
            let Ok(submitted) = machine.submit_components(&applicant, id, parts.clone(), blobs) else {
                return nothing();
            };
            let (job, is_allocation) = (submitted.job, parts[0].spec.holder.is_some());
            Box::new(move |world| {
                world.tell(|| format!("job {job} is acknowledged"));
                world.count("jobs acknowledged");
                world.users.acknowledged.push(job);
                world.check_acknowledged();
                if is_allocation {
                    world.begin_command(Subject::Allocation(job));
                }
            })
        });
    }

    fn command_any_job(&mut self) {
        let recent = self.users.acknowledged.iter().rev().take(8);
        let Some(&job) = self.rng.choice(recent) else { return };
        let shrink = JobChanges { min_nodes: Some(1), ..JobChanges::default() };
        let (step, action) = match self.rng.u8(0..9) {
            0 => (None, JobAction::Cancel),
            1 => (None, JobAction::Hold),
            2 => (None, JobAction::Suspend),
            3 => (None, JobAction::Resume),
            4 => (None, JobAction::Update(shrink.into())),
            5 => (Some(StepId::Numbered(self.rng.u32(0..2))), JobAction::Cancel),
            _ => (None, JobAction::Requeue(RequeueRequest::default())),
        };
        self.command_job(JobRef { step, ..job.into() }, action);
    }

    pub fn command_job(&mut self, job: JobRef, action: JobAction) {
        self.tell(|| format!("job {job} is to {action:?}"));
        let filter = JobFilter { jobs: vec![job], ..JobFilter::default() };
        self.request(move |machine, request| {
            let command = JobCommand { request, filter: filter.clone(), action: action.clone() };
            machine.command(&caller(Uid::ROOT), &Default::default(), &command);
            nothing()
        });
    }

    pub fn set_node(&mut self, node: String, state: NodeTransition) {
        self.tell(|| format!("{node} is set to {state:?}"));
        let changes = NodeChanges {
            nodes: vec![node],
            state: Some(state),
            reason: Some("drill".into()),
            ..Default::default()
        };
        self.request(move |machine, _| {
            let _ = machine.update_nodes(&caller(Uid::ROOT), &changes);
            nothing()
        });
    }

    fn run_step(&mut self) {
        let Some(state) = self.leader().map(|leader| leader.machine.state().clone()) else { return };
        let running =
            Vec::from_iter(state.jobs.values().filter(|job| job.running().is_some()).map(|job| job.id));
        let Some(job) = self.rng.choice(running) else { return };
        let nodes = self.rng.u32(1..=2);
        let resources =
            Resources { max_nodes: Some(nodes), tasks: Some(nodes), ..resources(nodes, 1) }.into();
        let shape = StepShape { resources, exact: true, ..StepShape::default() };
        let (name, no_kill) = ("step".into(), self.rng.bool());
        let parts = vec![StepAsk { job: job.into(), name, shape, time_limit: None, no_kill, ports: None }];
        let request = RequestId(self.serial());
        let key = request.0.to_be_bytes().repeat(4).into();
        self.begin_command(Subject::Step(StepRequest {
            request,
            parts,
            key,
            origin: Default::default(),
            resumed: None,
        }));
    }

    fn begin_command(&mut self, subject: Subject) {
        self.users.commands.push(Command { subject, line: None, is_over: false });
        self.call_again();
    }

    pub fn any_command(&mut self) -> Option<usize> {
        let commands = &self.users.commands;
        self.rng.choice(Vec::from_iter((0..commands.len()).filter(|index| !commands[*index].is_over)))
    }

    pub fn call_again(&mut self) {
        let Some(epoch) = self.leader().is_some().then_some(self.store.epoch) else { return };
        for index in 0..self.users.commands.len() {
            if self.users.commands[index].is_over || self.users.commands[index].line.is_some() {
                continue;
            }
            let (listener, subject) = (ListenerId(self.serial()), self.users.commands[index].subject.clone());
            self.users.commands[index].line = Some((epoch, listener));
            let begin = move |machine: &mut Machine| match subject {
                Subject::Allocation(job) => machine.attend(listener, &caller(USER), job),
                Subject::Step(request) => machine.run_step(listener, &caller(USER), request),
            };
            self.post(epoch, Message::Listen(listener, Box::new(begin)));
        }
    }

    pub fn drop_lines(&mut self, of_epoch: impl Fn(u64) -> bool) {
        self.users.commands.iter_mut().for_each(|command| _ = command.line.take_if(|line| of_epoch(line.0)));
    }

    pub fn cut_command_off(&mut self, index: usize) {
        self.hang_up(index, Parting::CutOff);
    }

    pub fn kill_command(&mut self, index: usize) {
        self.users.commands[index].is_over = true;
        self.hang_up(index, Parting::Died);
    }

    fn hang_up(&mut self, index: usize, parting: Parting) {
        if let Some((epoch, listener)) = self.users.commands[index].line.take() {
            self.post(epoch, Message::HangUp(listener, parting));
        }
    }

    pub fn hear(&mut self, listener: ListenerId, news: News) {
        let is_its = |command: &Command| command.line.is_some_and(|line| line.1 == listener);
        let Some(index) = self.users.commands.iter().position(is_its) else { return };
        let command = &mut self.users.commands[index];
        match (news, &mut command.subject) {
            (news, _) if news.is_last() => (command.line, command.is_over) = (None, true),
            (News::Job(JobNews::Started(_)), &mut Subject::Allocation(job)) => {
                let release = Release { job, exit: ExitStatus::SUCCESS, interrupted: false };
                self.after(0..30_000, move |world| {
                    world.request(move |machine, _| {
                        let _ = machine.release_allocation(&caller(USER), release);
                        nothing()
                    });
                    world.after(0..5000, move |world| world.kill_command(index));
                });
            }
            (News::Created(voucher), Subject::Step(request)) => {
                request.resumed = voucher.permit.parts.first().map(|part| part.step);
                self.show_permit(index, &voucher.permit, 0..50);
                if self.strikes(Fault::PermitRepeated, 4) {
                    self.show_permit(index, &voucher.permit, 0..60_000);
                }
            }
            _ => {}
        }
    }

    fn show_permit(&mut self, command: usize, permit: &Permit, delay: std::ops::Range<u64>) {
        for (layout, own) in permit.peers() {
            let Some(node) = self.nodes.iter().position(|node| node.spec.name == own.share.node) else {
                continue;
            };
            let (id, &Permit { store, purpose, user, .. }) = (CallId(self.serial()), permit);
            let call = Call {
                id,
                store,
                purpose,
                user,
                attempt: layout.attempt,
                step: layout.step,
                share: own.share.clone(),
            };
            self.after(delay.clone(), move |world| world.take_call(node, command, call));
        }
    }
}
