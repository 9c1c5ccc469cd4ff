//! A step's tasks on this node: starting them together, and what is kept of each.

use std::collections::HashMap;
use std::fs::File;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Context;
use nix::unistd::Pid;
use sluice_model::link::{Route, Started, Stream, TaskLaunch};
use sluice_model::signal::{ExitStatus, Signal};
use sluice_rpc::link::Admitted;

use super::cannot_start;
use super::child::Child;
use super::scribe::{Scribe, Transcript};
use super::streams::Streams;
use super::waiting::Waiting;
use crate::launch::plan::{Account, Environment, Plan, ProcessPlan, StepPlan, TasksPlan};
use crate::launch::tasks::TaskSetup;
use crate::mpi;
use crate::stage::Stage;
use crate::supervisor::channel::{Channel, Fault};
use crate::supervisor::crew::Crew;
use crate::supervisor::staging::{Halt, Staging};
use crate::supervisor::{killed_by, program, user};
use sluice_model::launch_settings::Mpi;

struct Member {
    setup: TaskSetup,
    pid: Pid,
    is_prepared: bool,
    exit: Option<ExitStatus>,
    /// Those that it has opened for output and error, while they are needed.
    files: [Option<File>; 2],
    /// Its error stream, if that is no file and an epilog will need it.
    error: Option<OwnedFd>,
}

pub struct Team {
    process: ProcessPlan,
    /// Whether output and error go to files.
    has_files: [bool; 2],
    /// Of the whole step.
    task_count: u32,
    members: Vec<Member>,
    running: HashMap<Pid, usize>,
    channel: Channel,
    /// The tasks wait until this closes.
    start_line: Option<PipeWriter>,
    /// Where the step's notices go, if the first task's errors go to a file.
    notice_file: Option<File>,
    due_epilogs: Vec<usize>,
    /// The first, after which the step is killed.
    pub fault: Option<Fault>,
    pub streams: Streams,
    pub scribe: Option<Scribe>,
    pub mpi: Option<mpi::Server>,
    /// Until the server has it.
    mpi_folder: Option<mpi::Folder>,
    pub staging: Option<Staging>,
}

impl Team {
    pub fn new(tasks: &TasksPlan, admitted: &Admitted, launch: &TaskLaunch) -> Self {
        Self {
            process: tasks.rules.for_tasks(launch),
            has_files: [&launch.output, &launch.error].map(|route| matches!(route, Route::File(_))),
            task_count: admitted.permit().task_count(),
            members: Vec::new(),
            running: HashMap::new(),
            channel: Channel::default(),
            start_line: None,
            notice_file: None,
            due_epilogs: Vec::new(),
            fault: None,
            streams: Streams::default(),
            scribe: None,
            mpi: None,
            mpi_folder: None,
            staging: None,
        }
    }

    /// Does what must be done before any process of the step exists.
    pub fn set_stage(
        &mut self,
        (plan, step, tasks): (&Plan, &StepPlan, &TasksPlan),
        launch: &TaskLaunch,
        crew: &Crew<'_>,
        waiting: &mut Waiting<'_>,
    ) -> Result<(), Halt> {
        let account = &self.process.account;
        self.mpi_folder =
            (launch.mpi == Mpi::Pmix).then(|| mpi::Folder::make(&tasks.temporary, account)).transpose()?;
        let mut container = launch.context.container.as_deref().cloned();
        if let Some(container) = container.as_mut().filter(|_| launch.awaits_digest) {
            waiting.await_digest()?.parse().into_iter().for_each(|digest| container.resolve(digest));
        }
        let environment = || {
            let mut environment = Environment::default();
            launch.context.environment.iter().for_each(|entry| environment.put(entry));
            environment
        };
        self.staging = Staging::new(
            (plan, step),
            &self.process,
            container.as_ref(),
            environment,
            tasks.cpus.as_deref(),
            crew.cgroup.as_ref(),
        );
        let Some(staging) = &mut self.staging else { return Ok(()) };
        staging.plan().folders.extend(self.mpi_folder.as_ref().map(|folder| folder.path().to_owned()));
        staging.set(waiting)
    }

    /// After an error some tasks may have been forked. They have run nothing, provided that they are
    /// killed before this is dropped.
    pub fn start(
        &mut self,
        plan: &Plan,
        tasks: &TasksPlan,
        admitted: &Admitted,
        launch: &TaskLaunch,
        crew: &mut Crew<'_>,
    ) -> Result<(), Fault> {
        let setups = tasks.layout.tasks(launch).map_err(Fault::Job)?;
        self.start_mpi(tasks, admitted, launch, crew)?;
        let ((channel, voice), (start_line, held)) =
            (Channel::open().map_err(cannot_start)?, std::io::pipe().map_err(cannot_start)?);
        (self.channel, self.start_line) = (channel, Some(held));
        let commands: HashMap<_, _> = launch.commands.iter().map(|own| (own.rank, &own.arguments)).collect();
        for (index, mut setup) in setups.into_iter().enumerate() {
            setup.environment.merge(plan.environment.clone());
            let expand = |pattern: &str| tasks.names.expand(pattern, admitted, setup.rank);
            let wiring =
                self.streams.wire(launch, setup.rank, &self.process.account, expand).map_err(cannot_start)?;
            let child = Child {
                index,
                process: &self.process,
                command: commands.get(&setup.rank).unwrap_or(&&launch.context.arguments),
                setup: &mut setup,
                wiring: &wiring,
                mpi: self.mpi.as_mut().map(|server| server.take_port(index)).transpose()?,
                cgroup: crew.cgroup.as_ref(),
                stage: self.stage(),
                voice: &voice,
                start_line: &start_line,
            };
            let pid = child.start(launch.wait_for_children).map_err(cannot_start)?;
            crew.add_task(pid, setup.rank);
            self.running.insert(pid, index);
            let [_, _, error] = wiring.wires;
            let error = error.end.filter(|_| !self.process.task_epilogs.is_empty());
            self.members.push(Member {
                setup,
                pid,
                is_prepared: false,
                exit: None,
                files: [None, None],
                error,
            });
        }
        Ok(())
    }

    fn start_mpi(
        &mut self,
        tasks: &TasksPlan,
        admitted: &Admitted,
        launch: &TaskLaunch,
        crew: &mut Crew<'_>,
    ) -> Result<(), Fault> {
        let setup = mpi::Setup {
            kind: launch.mpi,
            permit: admitted.permit(),
            peer: admitted.peer(),
            environment: &launch.context.environment,
            tasks_are_root: self.stage().is_some_and(Stage::maps_to_root),
        };
        let enter = || {
            user::enter_job(
                &self.process,
                tasks.cpus.as_deref(),
                crew.cgroup.as_ref(),
                None,
                user::Leads::Session,
            )
        };
        self.mpi = mpi::Server::start(&setup, self.mpi_folder.take(), enter)
            .map_err(|error| Fault::Job(format!("{error:#}")))?;
        self.mpi.iter().for_each(|server| crew.add_helper(server.pid()));
        Ok(())
    }

    fn stage(&self) -> Option<&Stage> {
        self.staging.as_ref()?.stage.as_ref()
    }

    pub fn account(&self) -> &Account {
        &self.process.account
    }

    pub fn channel(&self) -> Option<BorrowedFd<'_>> {
        self.channel.fd()
    }

    /// Takes in what the children have said on their channel.
    pub fn listen(&mut self) {
        while let Some((word, files)) = self.channel.listen() {
            match word.map(|prepared| (self.members.get_mut(prepared.index), prepared.pid)) {
                Ok((Some(member), pid)) => {
                    let mut files = files.into_iter();
                    member.files = self.has_files.map(|has_file| has_file.then(|| files.next()).flatten());
                    (member.pid, member.is_prepared) = (Pid::from_raw(pid as i32), true);
                }
                Ok((None, _)) => {}
                Err(fault) => drop(self.fault.get_or_insert(fault)),
            }
        }
    }

    /// Lets the tasks go, if they are waiting and the last has just become ready.
    pub fn release(&mut self, crew: &mut Crew<'_>) -> Option<Started> {
        self.start_line.as_ref()?;
        if self.fault.is_some() || self.running.values().any(|index| !self.members[*index].is_prepared) {
            return None;
        }
        if let Err(error) = self.share_out_files(crew) {
            self.fault = Some(Fault::Job(format!("{error:#}")));
            return None;
        }
        self.start_line = None;
        Some(Started { pids: self.members.iter().map(|member| member.pid.as_raw() as u32).collect() })
    }

    fn share_out_files(&mut self, crew: &mut Crew<'_>) -> anyhow::Result<()> {
        let first_error = self.members.first().and_then(|first| first.files[1].as_ref());
        self.notice_file = first_error.map(File::try_clone).transpose()?;
        let mut transcripts = Vec::new();
        for outlet in std::mem::take(&mut self.streams.for_scribe) {
            let member = self.members.binary_search_by_key(&outlet.rank, |member| member.setup.rank).ok();
            let file = member
                .and_then(|at| self.members[at].files[usize::from(outlet.stream == Stream::Error)].take());
            transcripts.extend(file.map(|file| Transcript::new(outlet, file)));
        }
        if !transcripts.is_empty() {
            let scribe = Scribe::start(&self.process.account, transcripts, self.task_count);
            crew.add_helper(
                self.scribe.insert(scribe.context("cannot start the process that labels output")?).pid,
            );
        }
        for member in &mut self.members {
            let [_, error] = std::mem::take(&mut member.files);
            member.error = member
                .error
                .take()
                .or(error.filter(|_| !self.process.task_epilogs.is_empty()).map(OwnedFd::from));
        }
        Ok(())
    }

    /// Its rank, if the process was a task's.
    pub fn note_end(&mut self, pid: Pid, exit: ExitStatus) -> Option<u32> {
        let index = self.running.remove(&pid)?;
        self.members[index].exit = Some(exit);
        if self.members[index].is_prepared && self.fault.is_none() {
            self.due_epilogs.push(index);
        }
        Some(self.members[index].setup.rank)
    }

    /// True if there were any.
    pub fn start_due_epilogs(&mut self, crew: &mut Crew<'_>) -> bool {
        let mut any = false;
        for index in self.due_epilogs.drain(..) {
            let Member { setup, pid, error, .. } = &mut self.members[index];
            let (error, environment, cpus) = (error.take(), &setup.environment, setup.cpus.as_deref());
            let ended =
                program::Ended { pid: *pid, environment, cpus, error: error.as_ref().map(AsFd::as_fd) };
            if let Some(epilog) = program::start_epilogs(&self.process, &ended, crew.cgroup.as_ref()) {
                crew.add_epilog(epilog);
                any = true;
            }
        }
        any
    }

    pub fn has_running_tasks(&self) -> bool {
        !self.running.is_empty()
    }

    /// As in Slurm: the signal of the first rank that died of one, or else the highest code. A task that will
    /// not die counts as killed.
    pub fn worst_exit(&self) -> ExitStatus {
        let exits = || self.members.iter().map(|member| member.exit.unwrap_or(killed_by(Signal::KILL)));
        exits().find(|exit| exit.signal != 0).or(exits().max_by_key(|exit| exit.code)).unwrap_or_default()
    }

    /// Writes a notice to the first task's error file. False if it has none.
    pub fn complain(&self, text: &str) -> bool {
        self.notice_file.as_ref().map(|file| user::complain_as(&self.process.account, file, text)).is_some()
    }
}
