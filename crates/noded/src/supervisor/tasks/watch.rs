//! The loop that runs while a step has processes.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sluice_model::agent::{Order, StepOutcome, TerminationCause};
use sluice_model::link::{FromNode, TaskEnded, ToNode};
use sluice_model::signal::{ExitStatus, Signal};

use super::audience::Audience;
use super::lobby::Lobby;
use super::scribe::Scribe;
use super::team::Team;
use super::waiting::Waiting;
use super::{Ending, is_fatal};
use crate::descriptors::{Interests, Ready};
use crate::launch::plan::Plan;
use crate::spool::Inbox;
use crate::supervisor::channel::Fault;
use crate::supervisor::crew::{Crew, cancellation};
use crate::supervisor::staging::Halt;
use crate::supervisor::visitors::Wish;
use crate::supervisor::{after, user};
use crate::{mpi, processes};

/// How long the MPI server has for its last words.
const MPI_LIMIT: Duration = Duration::from_secs(2);
/// How long the removal of PMIx's folder may hold up the step's result.
const MPI_FOLDER_LIMIT: Duration = Duration::from_secs(5);
/// How long a process that the tasks left behind, such as a `tee`, has to finish their output.
const LINGER_LIMIT: Duration = Duration::from_secs(2);
/// How long a cancelled step waits for its labelled output to be written.
const SCRIBE_LIMIT: Duration = Duration::from_secs(5);
/// Under `--oom-kill-step`: the kernel's victim need not be a task, whose end would be heard of.
const OOM_INTERVAL: Duration = Duration::from_millis(500);

pub struct Watch<'a> {
    pub plan: &'a Plan,
    /// This node's, in the step.
    pub position: u32,
    pub inbox: &'a Inbox,
    pub audience: &'a mut Audience,
    pub crew: Crew<'a>,
    pub team: Team,
    pub mood: Mood,
}

#[derive(Default)]
pub struct Mood {
    /// `--oom-kill-step`
    dies_with_any_process: bool,
    /// The controller has told the step to end.
    is_cancelled: bool,
    is_abandoned: bool,
    has_told_of_cancellation: bool,
    has_started: bool,
    /// Held back until srun knows that the tasks have started.
    endings: VecDeque<TaskEnded>,
}

impl Mood {
    pub fn new(dies_with_any_process: bool) -> Self {
        Self { dies_with_any_process, ..Self::default() }
    }
}

impl Watch<'_> {
    pub fn run(mut self, lobby: &mut Lobby) -> Ending {
        self.settle();
        lobby.orders.drain(..).for_each(|order| self.obey(order));
        lobby.messages.drain(..).for_each(|message| self.hear(message));
        while self.crew.is_busy() || self.team.start_due_epilogs(&mut self.crew) {
            self.turn(self.mood.dies_with_any_process.then(|| after(OOM_INTERVAL)));
        }
        self.await_mpi();
        self.await_output();
        self.save_container(lobby);
        let outcome = match self.team.fault.clone() {
            Some(fault) => fault.outcome(),
            None if self.mood.is_abandoned => StepOutcome::Abandoned,
            None => StepOutcome::Exited(self.team.worst_exit()),
        };
        let end =
            self.crew.conclude(outcome, self.position, |text| complain(&self.team, self.audience, text));
        self.team.streams.drain(self.audience);
        self.await_scribe();
        self.hear_scribe();
        self.remove_mpi_folder();
        let last =
            self.team.fault.take().map_or(FromNode::Done, |fault| FromNode::Failed(fault.text().into()));
        Ending { end, last, is_urgent: self.mood.is_cancelled, staging: self.team.staging.take() }
    }

    /// On the step's first node, unless the step was cut short.
    fn save_container(&mut self, lobby: &mut Lobby) {
        let is_due = self.position == 0 && self.crew.is_running() && self.team.fault.is_none();
        let Some(staging) = self.team.staging.as_mut().filter(|_| is_due) else { return };
        let mut waiting =
            Waiting { position: self.position, inbox: self.inbox, audience: self.audience, lobby };
        self.team.fault = match staging.save(&mut waiting) {
            Ok(()) => None,
            Err(Halt { outcome: StepOutcome::JobFault(why), .. }) => Some(Fault::Job(why)),
            Err(_) => Some(Fault::Job("the step was ended before its container was saved".into())),
        };
    }

    fn await_mpi(&mut self) {
        let deadline = after(MPI_LIMIT);
        while self.team.mpi.as_ref().is_some_and(|server| !server.is_over()) && Instant::now() < deadline {
            self.turn(Some(deadline));
        }
        self.team.mpi.iter().for_each(|server| self.crew.dismiss_helper(server.pid()));
    }

    /// As the user, who chose what is in it.
    fn remove_mpi_folder(&self) {
        let Some(folder) = self.team.mpi.as_ref().and_then(mpi::Server::folder) else { return };
        let remove = || _ = std::fs::remove_dir_all(folder);
        processes::signal(user::do_as(self.team.account(), &[], MPI_FOLDER_LIMIT, remove), Signal::KILL);
    }

    /// Not into the step's error file, which may be the one that takes nothing.
    fn hear_scribe(&mut self) {
        if let Some(text) = self.team.scribe.as_mut().and_then(Scribe::listen) {
            self.audience.tell(FromNode::Notice(user::complaint(&format!("{}: {text}", self.plan.node))));
        }
    }

    fn await_output(&mut self) {
        let deadline = after(LINGER_LIMIT);
        while self.crew.is_running() && self.may_get_output() && Instant::now() < deadline {
            self.turn(Some(deadline));
        }
    }

    /// The scribe exits when its last pipe closes.
    fn may_get_output(&self) -> bool {
        let is_relayed = self.audience.srun.is_some() && self.team.streams.has_outlets();
        let is_transcribed = self.team.scribe.as_ref().is_some_and(|scribe| self.crew.has_helper(scribe.pid));
        (is_relayed || is_transcribed) && self.crew.has_members()
    }

    fn await_scribe(&mut self) {
        let Some(scribe) = &self.team.scribe else { return };
        scribe.release();
        self.crew.reap();
        let (pid, mut deadline) = (scribe.pid, None);
        while self.crew.has_helper(pid) {
            deadline = deadline.or(self.mood.is_cancelled.then(|| after(SCRIBE_LIMIT)));
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return processes::signal([pid], Signal::KILL);
            }
            self.turn(deadline);
        }
    }

    fn turn(&mut self, deadline: Option<Instant>) {
        self.team.streams.feed();
        self.audience.flush();
        if self.audience.visitors.take_departure() {
            self.team.streams.drop_orphaned_input();
        }
        self.notice_abandonment();
        let ready = self.wait(deadline);
        self.team.streams.relay(&ready, self.audience);
        let ended = if ready.has(&self.crew) { self.crew.reap() } else { Vec::new() };
        self.team.listen();
        if self.team.scribe.as_ref().and_then(Scribe::fd).is_some_and(|fd| ready.has(fd)) {
            self.hear_scribe();
        }
        for (pid, exit) in ended {
            self.team.note_end(pid, exit).into_iter().for_each(|rank| self.task_ended(rank, exit));
        }
        if ready.has(self.inbox) {
            self.inbox.take().into_iter().for_each(|order| self.obey(order));
        }
        self.audience.hear_srun(&ready).into_iter().for_each(|message| self.hear(message));
        self.notice_abandonment();
        let wishes = self.audience.visitors.attend(&ready, |position| self.crew.measure(position));
        wishes.into_iter().for_each(|wish| self.grant(wish));
        if let Some(server) = self.team.mpi.as_mut().filter(|server| ready.has(server)) {
            server.exchange().into_iter().for_each(|message| self.audience.tell_srun(message));
        }
        self.settle();
    }

    fn wait(&self, deadline: Option<Instant>) -> Ready {
        let mut interests = Interests::default();
        let scribe = self.team.scribe.as_ref().and_then(Scribe::fd);
        for fd in [self.inbox.as_fd(), self.crew.as_fd()].into_iter().chain(self.team.channel()).chain(scribe)
        {
            interests.add(fd, true, false);
        }
        self.audience.watch(&mut interests);
        self.team.streams.watch(&mut interests, self.audience.has_room());
        if let Some(server) = self.team.mpi.as_ref().filter(|server| !server.is_over()) {
            let is_congested = self.audience.srun.as_ref().is_some_and(|srun| srun.is_congested());
            interests.add(server.as_fd(), !is_congested, server.wants_write());
        }
        interests.wait([deadline, self.crew.deadline(), self.audience.deadline()].into_iter().flatten().min())
    }

    /// Does what has become due.
    fn settle(&mut self) {
        if let Some(started) = self.team.release(&mut self.crew) {
            self.mood.has_started = true;
            self.audience.tell(FromNode::Started(started));
        }
        while let Some(ended) = self.mood.endings.pop_front_if(|_| self.mood.has_started) {
            self.audience.tell(FromNode::TaskEnded(ended));
        }
        let is_out_of_memory = || self.mood.dies_with_any_process && self.crew.oom_kills() > 0;
        if self.crew.is_running() && (self.team.fault.is_some() || is_out_of_memory()) {
            self.crew.kill();
        }
        // Those of a step that is being ended wait for the last task, and so escape its SIGKILL.
        if self.crew.is_running() {
            self.team.start_due_epilogs(&mut self.crew);
        }
        self.crew.keep_time();
    }

    fn task_ended(&mut self, rank: u32, exit: ExitStatus) {
        self.team.streams.task_ended(rank, self.audience);
        let ended =
            TaskEnded { rank, exit, out_of_memory: exit != ExitStatus::SUCCESS && self.crew.oom_kills() > 0 };
        self.team.mpi.iter_mut().for_each(|server| server.task_ended(ended));
        self.mood.endings.push_back(ended);
    }

    /// The tasks get `KillWait`: srun may have died of the very cancellation that is on its way here.
    fn notice_abandonment(&mut self) {
        if self.audience.srun.is_none() {
            self.team.streams.hang_up();
            if self.crew.is_running() && self.team.has_running_tasks() {
                self.mood.is_abandoned = true;
                self.crew.terminate();
            }
        }
    }

    fn obey(&mut self, order: Order) {
        self.mood.is_cancelled |= is_fatal(&order);
        match order {
            Order::Signal(order) => self.signal(order.signal),
            Order::Suspend(_) => self.crew.suspend(),
            Order::Resume(_) => self.crew.resume(),
            Order::Terminate(order) => self.cancel(order.cause, order.cause == TerminationCause::Superseded),
            Order::TerminateStep(order) => self.cancel(order.cause, order.at_once),
            _ => {}
        }
    }

    fn hear(&mut self, message: ToNode) {
        match (message, &self.audience.srun) {
            (ToNode::Input(data), Some(srun)) => self.team.streams.give(None, srun.piece(data)),
            (ToNode::EndOfInput, _) => self.team.streams.end_input(),
            (ToNode::Signal(signal), _) => self.signal(signal),
            (ToNode::Resize(size), _) => self.team.streams.resize(size),
            (ToNode::Terminate, _) => self.crew.terminate(),
            (other, _) => self.team.mpi.as_mut().map_or((), |server| server.deliver(other)),
        }
    }

    fn grant(&mut self, wish: Wish) {
        match wish {
            Wish::Input(rank, piece) => self.team.streams.give(rank, piece),
            Wish::Signal(signal) => self.signal(signal),
            Wish::Resize(size) => self.team.streams.resize(size),
        }
    }

    fn signal(&mut self, signal: Signal) {
        if matches!(signal, Signal::TERM | Signal::KILL) {
            self.tell_of_cancellation(TerminationCause::Cancelled, signal);
        }
        match signal {
            Signal::KILL => self.crew.kill(),
            _ => self.crew.signal_all(signal),
        }
    }

    fn cancel(&mut self, cause: TerminationCause, at_once: bool) {
        self.tell_of_cancellation(cause, if at_once { Signal::KILL } else { Signal::TERM });
        if at_once { self.crew.kill() } else { self.crew.terminate() }
    }

    /// Once, and only from the step's first node.
    fn tell_of_cancellation(&mut self, cause: TerminationCause, signal: Signal) {
        let Plan { job, task, node, .. } = self.plan;
        let is_news = self.position == 0 && self.crew.is_running() && self.team.has_running_tasks();
        if let Some(text) =
            cancellation(&format!("STEP {job}.{task}"), node, cause, signal).filter(|_| is_news)
            && !std::mem::replace(&mut self.mood.has_told_of_cancellation, true)
        {
            complain(&self.team, self.audience, &text);
        }
    }
}

fn complain(team: &Team, audience: &mut Audience, text: &str) {
    if !team.complain(text) {
        audience.tell(FromNode::Notice(user::complaint(text)));
    }
}
