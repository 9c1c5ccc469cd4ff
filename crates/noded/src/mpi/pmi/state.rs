//! What a PMI server knows and answers. No I/O.

use std::collections::{HashMap, VecDeque};

use bytes::BytesMut;
use sluice_model::link::{Abort, FromNode, Gather, Gathered, Letter};

use super::mapping;
use super::names::{KEEPER, Names, Note, Question};
use super::wire::{self, Answer, Envelope, Request, Version};
use crate::mpi::world::World;

const MAPPING_KEY: &str = "PMI_process_mapping";
/// For the keys and values of the whole step, and again for one node's attributes.
const MAX_TABLE_BYTES: usize = 256 << 20;
/// For what one node puts between two fences.
const MAX_FRESH_BYTES: usize = 16 << 20;
const MAX_UNANSWERED: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// To the task at this position.
    Reply(usize, Vec<u8>),
    Report(FromNode),
}

#[derive(Default)]
struct Table {
    entries: HashMap<String, String>,
    bytes: usize,
}

impl Table {
    fn put(&mut self, key: String, value: String) -> Result<(), String> {
        let replaced = self.entries.get(&key).map_or(0, |old| key.len() + old.len());
        let bytes = self.bytes - replaced + key.len() + value.len();
        if bytes > MAX_TABLE_BYTES {
            return Err(format!("the step's keys and values exceed {} MiB", MAX_TABLE_BYTES >> 20));
        }
        self.bytes = bytes;
        self.entries.insert(key, value);
        Ok(())
    }
}

struct Task {
    rank: u32,
    version: Version,
    fence: Option<Envelope>,
    has_ended: bool,
}

/// A request that waits for its answer, and the task that made it.
type Caller = (usize, Envelope);

pub struct State<'a> {
    world: &'a World,
    mapping: Option<String>,
    tasks: Vec<Task>,
    store: Table,
    /// What was put here since the last fence, and its size.
    fresh: (Vec<(String, String)>, usize),
    is_gathering: bool,
    attributes: Table,
    awaiting_attribute: Vec<(String, Caller)>,
    names: Names,
    awaiting_name: VecDeque<Caller>,
    has_aborted: bool,
    has_refused: bool,
    effects: Vec<Effect>,
}

impl<'a> State<'a> {
    pub fn new(world: &'a World) -> Self {
        let task = |rank| Task { rank, version: Version::One, fence: None, has_ended: false };
        Self {
            world,
            mapping: mapping::describe(&world.peer_of),
            tasks: world.local_ranks().map(task).collect(),
            store: Table::default(),
            fresh: Default::default(),
            is_gathering: false,
            attributes: Table::default(),
            awaiting_attribute: Vec::new(),
            names: Names::default(),
            awaiting_name: VecDeque::new(),
            has_aborted: false,
            has_refused: false,
            effects: Vec::new(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Serves the whole requests in `input`. Returns whether the task can still be understood.
    pub fn input(&mut self, local: usize, input: &mut BytesMut) -> bool {
        loop {
            let served = match wire::read(self.tasks[local].version, input) {
                Ok(None) => return true,
                Ok(Some((request, envelope))) => self.request(request, (local, envelope)),
                Err(why) => Err(why),
            };
            if let Err(why) = served {
                let rank = self.tasks[local].rank;
                self.abort(rank, format!("MPI: rank {rank} broke the PMI protocol: {why}"));
                return false;
            }
        }
    }

    pub fn task_ended(&mut self, local: usize) {
        self.tasks[local].has_ended = true;
        self.advance_fence();
    }

    fn request(&mut self, request: Request, caller: Caller) -> Result<(), String> {
        if self.awaiting_attribute.len() + self.awaiting_name.len() >= MAX_UNANSWERED {
            return Err(format!("over {MAX_UNANSWERED} requests are waiting"));
        }
        let task = &mut self.tasks[caller.0];
        let rank = task.rank;
        match request {
            Request::Fence if task.fence.is_some() => return Err("it entered a fence twice".into()),
            Request::Fence => {
                task.fence = Some(caller.1);
                self.advance_fence();
            }
            Request::GetNodeAttribute { key, wait: true } if !self.attributes.entries.contains_key(&key) => {
                self.awaiting_attribute.push((key, caller));
            }
            Request::Name(question) => self.ask(question, caller),
            Request::Abort { code, text } => {
                self.effects.push(Effect::Report(crate::mpi::aborted(rank, code, &text)))
            }
            Request::SpawnPart => {}
            request => {
                let answer = self.answer(request, caller.0, caller.1.version);
                self.reply(caller, answer);
            }
        }
        Ok(())
    }

    /// For the requests that are answered at once.
    fn answer(&mut self, request: Request, local: usize, version: Version) -> Answer {
        let (world, task) = (self.world, &mut self.tasks[local]);
        let one = |name, value: &dyn ToString| Ok(vec![(name, value.to_string())]);
        match request {
            Request::Init(wanted) => {
                task.version = wanted.ok_or("only versions 1 and 2 are spoken")?;
                let (major, minor) = if task.version == Version::One { ("1", "1") } else { ("2", "0") };
                Ok(vec![("pmi_version", major.into()), ("pmi_subversion", minor.into())])
            }
            Request::FullInit => Ok(vec![
                ("pmi-version", "2".into()),
                ("pmi-subversion", "0".into()),
                ("rank", task.rank.to_string()),
                ("size", world.size().to_string()),
                ("appnum", world.here().part.to_string()),
                ("debugged", "FALSE".into()),
                ("pmiverbose", "FALSE".into()),
            ]),
            Request::Limits => wire::limits(),
            Request::AppNumber => one("appnum", &world.here().part),
            Request::UniverseSize => one("size", &world.size()),
            Request::JobName => one(if version == Version::One { "kvsname" } else { "jobid" }, &world.name),
            Request::Put { key, value } => self.put(key, value),
            Request::Get { key } => {
                let mapping = self.mapping.as_ref().filter(|_| key == MAPPING_KEY);
                found(version, self.store.entries.get(&key).or(mapping).cloned())
            }
            Request::GetJobAttribute { key } => found(version, self.job_attribute(&key)),
            Request::GetNodeAttribute { key, .. } => {
                found(version, self.attributes.entries.get(&key).cloned())
            }
            Request::PutNodeAttribute { key, value } => self.put_node_attribute(key, value),
            Request::Finalize => {
                // A script may run another program on the same socket.
                task.version = Version::One;
                Ok(Vec::new())
            }
            Request::Unknown(command) => self.refuse(&format!("the PMI request {command:?}")),
            _ => self.refuse("spawning processes"),
        }
    }

    fn put(&mut self, key: String, value: String) -> Answer {
        let bytes = self.fresh.1 + key.len() + value.len();
        if bytes > MAX_FRESH_BYTES {
            return Err(format!("a node may put {} MiB between two fences", MAX_FRESH_BYTES >> 20));
        }
        self.store.put(key.clone(), value.clone())?;
        self.fresh.0.push((key, value));
        self.fresh.1 = bytes;
        Ok(Vec::new())
    }

    fn job_attribute(&self, key: &str) -> Option<String> {
        match key {
            MAPPING_KEY => self.mapping.clone(),
            "universeSize" => Some(self.world.size().to_string()),
            _ => None,
        }
    }

    fn put_node_attribute(&mut self, key: String, value: String) -> Answer {
        self.attributes.put(key.clone(), value.clone())?;
        let waiting: Vec<_> = self.awaiting_attribute.extract_if(.., |(wanted, _)| *wanted == key).collect();
        for (_, caller) in waiting {
            self.reply(caller, found(Version::Two, Some(value.clone())));
        }
        Ok(Vec::new())
    }

    /// MPI libraries seldom show the reason in an answer, so the user is told too, once.
    fn refuse(&mut self, what: &str) -> Answer {
        let why = format!("{what} is not supported");
        if !std::mem::replace(&mut self.has_refused, true) {
            self.effects.push(Effect::Report(FromNode::Notice(format!("MPI: {why}"))));
        }
        Err(why)
    }

    /// Joins the other peers once every task here waits.
    fn advance_fence(&mut self) {
        if self.is_gathering || self.tasks.iter().all(|task| task.fence.is_none()) {
            return;
        }
        if let Some(task) = self.tasks.iter().find(|task| task.has_ended && task.fence.is_none()) {
            let text = format!("MPI: ranks are waiting for rank {}, which has ended", task.rank);
            return self.abort(task.rank, text);
        }
        if self.tasks.iter().all(|task| task.fence.is_some()) {
            self.is_gathering = true;
            let data = serde_json::to_vec(&std::mem::take(&mut self.fresh).0).unwrap_or_default().into();
            let gather = Gather { tag: "fence".into(), peers: self.world.all_peers(), data };
            self.effects.push(Effect::Report(FromNode::Gather(gather)));
        }
    }

    pub fn gathered(&mut self, gathered: Gathered) {
        let merged = gathered.data.iter().try_for_each(|part| {
            let pairs: Vec<(String, String)> =
                serde_json::from_slice(part).map_err(|_| "another node sent malformed keys")?;
            pairs.into_iter().try_for_each(|(key, value)| self.store.put(key, value))
        });
        // A barrier of version 1 has no way to fail.
        if let Err(why) = merged {
            return self.abort(self.world.local_ranks().next().unwrap_or_default(), format!("MPI: {why}"));
        }
        self.is_gathering = false;
        for local in 0..self.tasks.len() {
            if let Some(envelope) = self.tasks[local].fence.take() {
                self.reply((local, envelope), Ok(Vec::new()));
            }
        }
    }

    fn ask(&mut self, question: Question, caller: Caller) {
        self.awaiting_name.push_back(caller);
        self.write(KEEPER, &Note::Question(question));
    }

    fn write(&mut self, peer: u32, note: &Note) {
        let data = serde_json::to_vec(note).unwrap_or_default().into();
        self.effects.push(Effect::Report(FromNode::Letter(Letter { peer, data })));
    }

    pub fn letter(&mut self, letter: Letter) {
        match serde_json::from_slice(&letter.data) {
            Ok(Note::Question(question)) => {
                let answer = self.names.answer(question);
                self.write(letter.peer, &Note::Answer(answer));
            }
            Ok(Note::Answer(answer)) => {
                let Some(caller) = self.awaiting_name.pop_front() else { return };
                let answer = answer.map(|port| match caller.1.version {
                    Version::One => vec![("info", "ok".into()), ("port", port)],
                    // Clients differ in the field that they read.
                    Version::Two => vec![("found", "TRUE".into()), ("port", port.clone()), ("value", port)],
                });
                self.reply(caller, answer);
            }
            Err(_) if letter.peer == KEEPER => {
                for caller in std::mem::take(&mut self.awaiting_name) {
                    self.reply(caller, Err("the tasks on the node that kept the names have ended".into()));
                }
            }
            Err(_) => {}
        }
    }

    fn reply(&mut self, (local, envelope): Caller, answer: Answer) {
        self.effects.push(Effect::Reply(local, envelope.seal(answer)));
    }

    fn abort(&mut self, rank: u32, text: String) {
        if !std::mem::replace(&mut self.has_aborted, true) {
            self.effects.push(Effect::Report(FromNode::Abort(Abort { rank, code: 1, text })));
        }
    }
}

fn found(version: Version, value: Option<String>) -> Answer {
    match (version, value) {
        (Version::One, Some(value)) => Ok(vec![("value", value)]),
        (Version::One, None) => Err("key not found".into()),
        (Version::Two, Some(value)) => Ok(vec![("found", "TRUE".into()), ("value", value)]),
        (Version::Two, None) => Ok(vec![("found", "FALSE".into())]),
    }
}
