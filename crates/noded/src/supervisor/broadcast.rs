//! Has sbcast's files received by a child that is the job's user and within its limits, until the job ends.

use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sluice_model::agent::{Order, StepOutcome};
use sluice_model::signal::Signal;

use super::crew::Crew;
use super::{after, client, killed_by, user};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{BroadcastPlan, Plan, StepPlan};
use crate::spool::Inbox;
use crate::task::TaskEnd;
use crate::{descriptors, processes};

/// How long the receiver has to remove a file that is not whole.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(5);

pub fn run(
    plan: &Plan,
    step: &StepPlan,
    files: &BroadcastPlan,
    inbox: &Inbox,
    socket: TcpStream,
) -> anyhow::Result<TaskEnd> {
    let admitted = files.link.admitted()?;
    let link =
        client::accept(socket.try_clone()?, &files.link.own_pem, &admitted.permit().key, step.silence)?;
    let mut crew = Crew::new(plan, step)?;
    let receive = || {
        // SAFETY: the child never returns to the owners of the others.
        unsafe { descriptors::close_all_but(&[link.as_fd()]) };
        processes::expose_to_oom_killer();
        crew.cgroup.iter().try_for_each(StepCgroup::enter)?;
        user::assume(&files.account)?;
        crate::broadcast::receive(link)
    };
    let outcome = match processes::fork(|| i32::from(receive().is_err())) {
        Ok(pid) => {
            crew.add_task(pid, 0);
            watch(&mut crew, inbox, &socket)
        }
        Err(error) => StepOutcome::JobFault(format!("cannot start the receiver: {error}")),
    };
    Ok(crew.conclude(outcome, 0, |_| {}))
}

fn watch(crew: &mut Crew<'_>, inbox: &Inbox, socket: &TcpStream) -> StepOutcome {
    let mut deadline = None;
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        descriptors::wait([crew.as_fd(), inbox.as_fd()], deadline);
        if let Some((_, exit)) = crew.reap().pop() {
            return StepOutcome::Exited(exit);
        }
        if inbox.take().iter().any(|order| matches!(order, Order::Terminate(_))) {
            // This fails if the command has gone already.
            let _ = socket.shutdown(Shutdown::Both);
            deadline.get_or_insert(after(CLEAN_UP_LIMIT));
        }
    }
    StepOutcome::Exited(killed_by(Signal::KILL))
}
