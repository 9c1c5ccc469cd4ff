//! `--mpi=pmix`: libpmix serves the local tasks, and this carries what it needs from other nodes.

mod abi;
mod job;
mod library;
mod roll;
mod upcalls;

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::Context;
use bytes::Bytes;
use nix::poll::{PollFd, PollFlags};
use prost::Message;
use sluice_model::index_set::IndexSet;
use sluice_model::link::{Abort, FromNode, Gather, Gathered, Letter};

use self::abi::{Process, Status};
use self::library::Pmix;
use self::roll::Roll;
use self::upcalls::{Asker, Event, Events, Reply};
use super::channel::{self, Order, Variables};
use super::serve::Uplink;
use super::world::World;

/// What one node may put in a fence, and one task in all.
const MAX_DATA_BYTES: usize = 32 << 20;

/// A letter: a question for a rank's data, or with a status its answer.
#[derive(Message)]
struct Note {
    /// From 1, so that no letter is empty.
    #[prost(uint64, tag = "1")]
    question: u64,
    #[prost(uint32, tag = "2")]
    rank: u32,
    #[prost(sint32, optional, tag = "3")]
    status: Option<Status>,
    #[prost(bytes = "vec", tag = "4")]
    data: Vec<u8>,
}

struct Host<'a> {
    world: &'a World,
    pmix: Pmix,
    roll: Roll,
    collectives: HashMap<Bytes, VecDeque<Reply>>,
    /// By question, with the peer that was asked.
    fetches: HashMap<u64, (u32, Reply)>,
    last_question: u64,
    reports: Vec<FromNode>,
}

pub fn serve(
    world: &World,
    folder: &str,
    tasks_are_root: bool,
    tasks: Vec<UnixStream>,
    uplink: &mut Uplink,
) -> anyhow::Result<()> {
    let events = Events::open()?;
    let (pmix, variables) = match start(world, folder, tasks_are_root) {
        Ok(started) => started,
        Err(error) => {
            channel::refuse_tasks(&tasks, &error);
            return Ok(());
        }
    };
    tasks.into_iter().zip(variables).for_each(|(task, variables)| channel::welcome(&task, variables));
    let (roll, collectives, fetches, reports) = Default::default();
    let mut host = Host { world, pmix, roll, collectives, fetches, last_question: 0, reports };
    while uplink.has_tasks() {
        uplink.wait(vec![PollFd::new(events.as_fd(), PollFlags::POLLIN)])?;
        // In this order, all that a task did is known before its end is.
        let orders = uplink.orders()?;
        events.take().into_iter().for_each(|event| host.event(event));
        orders.into_iter().for_each(|order| host.order(order));
        host.reports.drain(..).for_each(|report| uplink.channel.report(&report));
    }
    uplink.drain()?;
    // This removes the tasks' shared memory files. They have ended, so a failure here is not theirs.
    let _ = host.pmix.stop_server();
    Ok(())
}

/// Returns each local task's variables.
fn start(world: &World, folder: &str, tasks_are_root: bool) -> anyhow::Result<(Pmix, Vec<Variables>)> {
    let pmix = Pmix::load()?;
    let session = format!("{folder}/session");
    std::fs::create_dir(&session).with_context(|| format!("cannot make {session}"))?;
    pmix.start_server(job::server(world, folder))?;
    pmix.register_job(&world.namespace, world.here().ranks.len(), job::job(world, folder, &session))?;
    // Open MPI 4 names its files in /dev/shm by host and local rank, so two peers would use the same ones.
    let own_files = world.shares_host().then(|| ("OMPI_MCA_btl_vader_backing_directory".to_owned(), session));
    let register = |rank| {
        let variables = pmix.register_task(&Process::new(&world.namespace, rank), tasks_are_root)?;
        Ok(variables.into_iter().chain(own_files.clone()).collect())
    };
    let variables = world.local_ranks().map(register).collect::<anyhow::Result<_>>()?;
    Ok((pmix, variables))
}

impl Host<'_> {
    fn event(&mut self, event: Event) {
        match event {
            Event::Connected(rank, reply) => {
                self.reports.extend(self.roll.connected(rank));
                reply.send(abi::SUCCESS, Vec::new());
            }
            Event::Finalized(rank, reply) => {
                self.roll.finalized(rank);
                reply.send(abi::SUCCESS, Vec::new());
            }
            Event::Abort { rank, code, text } => self.reports.push(super::aborted(rank, code, &text)),
            Event::Collective { name, processes, data, reply } => match self.ranks(&processes) {
                Some(ranks) => self.join(name, &ranks, data, reply),
                None => reply.send(abi::NOT_SUPPORTED, Vec::new()),
            },
            Event::Fetch(process, reply) => self.ask(&process, reply),
            Event::Fetched { asker, data, .. } if data.len() > MAX_DATA_BYTES => {
                self.answer(asker, abi::OUT_OF_RESOURCE, Vec::new());
            }
            Event::Fetched { asker, status, data } => self.answer(asker, status, data),
            Event::Spawn => {
                self.reports.push(FromNode::Notice("MPI: spawning processes is not supported".into()))
            }
        }
    }

    fn order(&mut self, order: Order) {
        match order {
            Order::Gathered(gathered) => self.gathered(gathered),
            Order::Letter(letter) => self.letter(letter),
            Order::TaskEnded(task) => self.reports.extend(self.roll.ended(task)),
            Order::Begin(_) => {}
        }
    }

    /// `None` if any of them is not of this step.
    fn ranks(&self, processes: &[Process]) -> Option<IndexSet> {
        let size = self.world.size();
        let is_ours = |process: &Process| {
            process.is_in(&self.world.namespace) && (process.rank < size || process.rank == abi::EVERY_RANK)
        };
        let is_all = processes.is_empty() || processes.iter().any(|process| process.rank == abi::EVERY_RANK);
        let named = || processes.iter().map(|process| process.rank).collect();
        processes.iter().all(is_ours).then(|| if is_all { IndexSet::below(size) } else { named() })
    }

    fn join(&mut self, name: &str, ranks: &IndexSet, data: Vec<u8>, reply: Reply) {
        if data.len() > MAX_DATA_BYTES {
            let text = format!("MPI: a node's tasks put over {} MiB in a fence", MAX_DATA_BYTES >> 20);
            let rank = self.world.local_ranks().next().unwrap_or_default();
            return self.reports.push(FromNode::Abort(Abort { rank, code: 1, text }));
        }
        let peers = ranks.iter().map(|rank| self.world.peer_of[rank as usize]).collect();
        let tag = Bytes::from(format!("{name} {ranks}"));
        self.collectives.entry(tag.clone()).or_default().push_back(reply);
        self.reports.push(FromNode::Gather(Gather { tag, peers, data: data.into() }));
    }

    fn gathered(&mut self, Gathered { tag, data }: Gathered) {
        let Some(waiting) = self.collectives.get_mut(&tag) else { return };
        if let Some(reply) = waiting.pop_front() {
            reply.send(abi::SUCCESS, data.concat());
        }
        if waiting.is_empty() {
            self.collectives.remove(&tag);
        }
    }

    fn ask(&mut self, process: &Process, reply: Reply) {
        let peer =
            self.world.peer_of.get(process.rank as usize).filter(|_| process.is_in(&self.world.namespace));
        let Some(&peer) = peer else { return reply.send(abi::NOT_FOUND, Vec::new()) };
        self.last_question += 1;
        self.fetches.insert(self.last_question, (peer, reply));
        self.write(peer, Note { question: self.last_question, rank: process.rank, ..Note::default() });
    }

    fn answer(&mut self, asker: Asker, status: Status, data: Vec<u8>) {
        self.write(asker.peer, Note { question: asker.question, rank: 0, status: Some(status), data });
    }

    fn write(&mut self, peer: u32, note: Note) {
        self.reports.push(FromNode::Letter(Letter { peer, data: note.encode_to_vec().into() }));
    }

    fn letter(&mut self, Letter { peer, data }: Letter) {
        let Some(note) = Note::decode(data).ok().filter(|note| note.question > 0) else {
            let unanswered = self.fetches.extract_if(|_, (asked, _)| *asked == peer);
            return unanswered.for_each(|(_, (_, reply))| reply.send(abi::UNREACHABLE, Vec::new()));
        };
        let asker = || Asker { peer, question: note.question };
        if let Some(status) = note.status {
            if let Some((_, reply)) = self.fetches.remove(&note.question) {
                reply.send(status, note.data);
            }
        } else if self.pmix.fetch(&Process::new(&self.world.namespace, note.rank), asker()).is_err() {
            self.answer(asker(), abi::NOT_FOUND, Vec::new());
        }
    }
}
