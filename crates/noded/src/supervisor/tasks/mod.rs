//! Runs a step of srun on one node: waits for the launch, watches the tasks, and sees their output delivered.

mod audience;
mod child;
mod inlet;
mod lobby;
mod outlet;
mod scribe;
mod streams;
mod team;
mod terminal;
mod waiting;
mod watch;

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sluice_model::agent::{Order, StepOutcome};
use sluice_model::link::{FromNode, Measurement, TaskLaunch};
use sluice_model::signal::Signal;
use sluice_rpc::link::Admitted;

use self::audience::Audience;
use self::lobby::Lobby;
use self::team::Team;
use self::waiting::Waiting;
use self::watch::{Mood, Watch};
use super::channel::Fault;
use super::client::{self, Client};
use super::crew::Crew;
use super::staging::{Halt, Staging};
use super::visitors::Visitors;
use super::{Ears, after};
use crate::descriptors::Interests;
use crate::launch::plan::{Plan, StepPlan, TasksPlan};
use crate::spool::Inbox;
use crate::task::TaskEnd;

/// How long a step that is over waits for its visitors, and a cancelled one for its srun.
const PARTING_LIMIT: Duration = Duration::from_secs(2);
/// How srun passes on `--oom-kill-step`.
const OOM_KILL_STEP: &[u8] = b"SLURM_OOM_KILL_STEP=1";

/// A step without processes.
struct Ending {
    end: TaskEnd,
    last: FromNode,
    /// The node is wanted back, whether or not srun takes the rest of the output.
    is_urgent: bool,
    staging: Option<Staging>,
}

impl Ending {
    fn unlaunched(outcome: StepOutcome, why: String) -> Self {
        Self { end: TaskEnd::now(outcome), last: FromNode::Failed(why), is_urgent: true, staging: None }
    }
}

struct Session<'a> {
    plan: &'a Plan,
    step: &'a StepPlan,
    tasks: &'a TasksPlan,
    admitted: Admitted,
    inbox: Inbox,
}

pub fn run(
    plan: &Plan,
    step: &StepPlan,
    tasks: &TasksPlan,
    ears: Ears,
    socket: TcpStream,
) -> anyhow::Result<TaskEnd> {
    // Any process may send SIGCONT to another of its session, so no two steps share one.
    nix::unistd::setsid()?;
    let session = Session { plan, step, tasks, admitted: tasks.link.admitted()?, inbox: ears.inbox };
    let link = client::accept(socket, &tasks.link.own_pem, &session.admitted.permit().key, step.silence)?;
    let (mut srun, mut lobby) = (Client::new(link, step.silence), Lobby::default());
    let launch = lobby.await_launch(&mut srun, &session.inbox);
    let mut audience = Audience { srun: Some(srun), visitors: Visitors::new(ears.hatch, step.silence, true) };
    let ending = match launch {
        Ok(launch) => session.watch(&launch, &mut lobby, &mut audience),
        Err((outcome, why)) => Ending::unlaunched(outcome, why),
    };
    audience.finish(ending.last);
    session.see_off(audience, ending.is_urgent);
    ending.staging.into_iter().for_each(Staging::strike);
    Ok(ending.end)
}

impl Session<'_> {
    fn watch(&self, launch: &TaskLaunch, lobby: &mut Lobby, audience: &mut Audience) -> Ending {
        let Self { plan, step, tasks, admitted, inbox } = self;
        let mut crew = match Crew::new(plan, step) {
            Ok(crew) => crew,
            Err(error) => {
                return Ending::unlaunched(TaskEnd::node_fault(&error).outcome, format!("{error:#}"));
            }
        };
        let mut team = Team::new(tasks, admitted, launch);
        let mut waiting = Waiting { position: admitted.position(), inbox, audience, lobby };
        if let Err(Halt { outcome, why }) = team.set_stage((plan, step, tasks), launch, &crew, &mut waiting) {
            let end = crew.conclude(outcome, admitted.position(), |text| {
                audience.tell(FromNode::Notice(super::user::complaint(text)))
            });
            return Ending { end, last: FromNode::Failed(why), is_urgent: true, staging: team.staging };
        }
        team.fault = team.start(plan, tasks, admitted, launch, &mut crew).err();
        let mood = Mood::new(launch.context.environment.iter().any(|entry| entry == OOM_KILL_STEP));
        Watch { plan, position: admitted.position(), inbox, audience, crew, team, mood }.run(lobby)
    }

    /// Waits until the commands have closed their links. srun may take as long as its reader likes,
    /// unless the step is cancelled.
    fn see_off(&self, mut audience: Audience, mut is_urgent: bool) {
        let mut deadline = None;
        loop {
            if is_urgent {
                audience.srun.iter_mut().for_each(Client::lift_window);
            }
            audience.flush();
            deadline = deadline.or((is_urgent || audience.srun.is_none()).then(|| after(PARTING_LIMIT)));
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late || (audience.srun.is_none() && audience.visitors.is_empty()) {
                return;
            }
            let mut interests = Interests::default();
            interests.add(self.inbox.as_fd(), true, false);
            audience.watch(&mut interests);
            let ready = interests.wait(deadline.into_iter().chain(audience.deadline()).min());
            is_urgent |= self.inbox.take().iter().any(is_fatal);
            audience.hear_srun(&ready);
            audience.visitors.attend(&ready, |_| Measurement::default());
        }
    }
}

fn is_fatal(order: &Order) -> bool {
    match order {
        Order::Signal(order) => order.signal == Signal::KILL,
        other => matches!(other, Order::Terminate(_) | Order::TerminateStep(_)),
    }
}

/// Too many tasks for the node's processes, descriptors or terminals must not drain it.
fn cannot_start(error: std::io::Error) -> Fault {
    Fault::Job(format!("cannot start a task: {}", super::describe(&error)))
}
