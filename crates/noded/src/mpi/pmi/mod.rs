//! `--mpi=pmi2`: both versions of MPICH's process management interface, on the socket in `PMI_FD`.

mod mapping;
mod names;
mod state;
#[cfg(test)]
mod tests;
mod wire;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags};

use self::state::{Effect, State};
use super::channel::{self, Order};
use super::serve::Uplink;
use super::stream::Stream;
use super::world::World;

pub fn serve(world: &World, sockets: Vec<UnixStream>, uplink: &mut Uplink) -> anyhow::Result<()> {
    let mut tasks = Vec::new();
    for (socket, rank) in sockets.into_iter().zip(world.local_ranks()) {
        let variables = [
            ("PMI_RANK".into(), rank.to_string()),
            ("PMI_SIZE".into(), world.size().to_string()),
            ("PMI_JOBID".into(), world.name.clone()),
        ];
        channel::welcome(&socket, variables.into());
        tasks.push(Some(Stream::new(socket)?));
    }
    let mut state = State::new(world);
    while uplink.has_tasks() {
        let (locals, polled): (Vec<_>, Vec<_>) = tasks
            .iter()
            .enumerate()
            .filter_map(|(local, task)| Some((local, interest(task.as_ref()?))))
            .unzip();
        for (local, _) in locals.into_iter().zip(uplink.wait(polled)?).filter(|(_, is_ready)| *is_ready) {
            listen(&mut state, local, &mut tasks[local]);
        }
        for order in uplink.orders()? {
            match order {
                Order::Gathered(gathered) => state.gathered(gathered),
                Order::Letter(letter) => state.letter(letter),
                Order::TaskEnded(ended) => {
                    let Some(local) = world.local_of(ended.rank) else { continue };
                    // Its last words may be an abort.
                    listen(&mut state, local, &mut tasks[local]);
                    state.task_ended(local);
                }
                Order::Begin(_) => {}
            }
        }
        for effect in state.take_effects() {
            match effect {
                Effect::Report(report) => uplink.channel.report(&report),
                Effect::Reply(local, bytes) => {
                    let Some(task) = &mut tasks[local] else { continue };
                    task.outbound.extend_from_slice(&bytes);
                    task.flush();
                }
            }
        }
    }
    Ok(())
}

/// A task that does not read its answers is not heard, which bounds them.
fn interest(task: &Stream) -> PollFd<'_> {
    PollFd::new(task.as_fd(), if task.outbound.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT })
}

fn listen(state: &mut State, local: usize, slot: &mut Option<Stream>) {
    let Some(task) = slot else { return };
    task.flush();
    if !task.outbound.is_empty() {
        return;
    }
    let is_open = task.fill();
    if !(state.input(local, &mut task.inbound) && is_open) {
        *slot = None;
    }
}
