//! Everything a supervisor needs, worked out by the agent so that the supervisor looks nothing up.
//!
//! A plan passes only between processes of one executable, so its encoding is no stored format.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use nix::sys::memfd::{MFdFlags, memfd_create};
use prost::Message;
use serde::{Deserialize, Serialize};
use sluice_model::agent::Grant;
use sluice_model::file_pattern::{PatternValues, TaskValues};
use sluice_model::ids::JobId;
use sluice_model::step::Permit;
use sluice_rpc::link::Admitted;
use sluice_rpc::{FromWire, ToWire, pb};

use super::process::ProcessRules;
use super::tasks::TaskLayout;
use crate::cgroup::Confinement;
use crate::spool::AttemptFolder;
use crate::stage::StagePlan;

/// What a keeper is handed.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub job: u32,
    pub task: String,
    pub node: String,
    pub folder: AttemptFolder,
    pub environment: Environment,
    pub confinement: Option<Confinement>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    Hook(HookPlan),
    Step(Box<StepPlan>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HookPlan {
    /// Paths or glob patterns.
    pub programs: Vec<PathBuf>,
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub struct StepPlan {
    pub duty: Duty,
    pub stage: StagePlan,
    pub kill_wait: Duration,
    pub unkillable_timeout: Duration,
    pub unkillable_program: Option<PathBuf>,
    pub gather_usage: bool,
    /// How long a command's host may go without answering.
    pub silence: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub enum Duty {
    /// The extern step's: to hold a cgroup until the job ends.
    Hold,
    Script(Box<ScriptPlan>),
    Tasks(Box<TasksPlan>),
    Broadcast(Box<BroadcastPlan>),
}

#[derive(Serialize, Deserialize)]
pub struct ScriptPlan {
    pub process: ProcessPlan,
    pub arguments: Vec<CString>,
    pub input: String,
    pub output: String,
    pub error: String,
    /// Encoded.
    pub container: Option<Vec<u8>>,
    /// A line to begin the error file with.
    pub notice: Option<String>,
    pub cpus: Option<Vec<u32>>,
}

/// What the script and the tasks of one step have in common.
#[derive(Serialize, Deserialize)]
pub struct ProcessPlan {
    pub account: Account,
    pub work_dir: OsString,
    pub append: bool,
    pub umask: u32,
    /// Each `LimitKind` by name, and its soft limit.
    pub limits: Vec<(String, u64)>,
    /// The user named the limits, so is told of one that the node cannot grant.
    pub limits_requested: bool,
    pub login_environment: bool,
    /// These two in the order that they run.
    pub task_prologs: Vec<PathBuf>,
    pub task_epilogs: Vec<PathBuf>,
}

/// The rest comes from srun, over the link.
#[derive(Serialize, Deserialize)]
pub struct TasksPlan {
    pub link: LinkPlan,
    pub layout: TaskLayout,
    pub rules: ProcessRules,
    pub names: FileNames,
    /// The whole step's.
    pub cpus: Option<Vec<u32>>,
    /// `TmpFS`
    pub temporary: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct BroadcastPlan {
    pub link: LinkPlan,
    pub account: Account,
}

/// What it takes to serve a command that the agent has admitted.
#[derive(Serialize, Deserialize)]
pub struct LinkPlan {
    /// The node's certificate and key.
    pub own_pem: String,
    permit: Vec<u8>,
    peer: u32,
}

impl LinkPlan {
    pub fn new(admitted: &Admitted, own_pem: &str) -> Self {
        let permit: pb::Permit = admitted.permit().to_wire();
        Self { own_pem: own_pem.into(), permit: permit.encode_to_vec(), peer: admitted.peer() }
    }

    pub fn admitted(&self) -> anyhow::Result<Admitted> {
        let permit = Permit::from_wire(pb::Permit::decode(self.permit.as_slice())?)?;
        Admitted::new(permit, self.peer).context("the permit has no such node")
    }
}

/// What the patterns in file names stand for, beside what a permit says.
#[derive(Serialize, Deserialize)]
pub struct FileNames {
    array: Option<(u32, Option<u32>)>,
    job_name: String,
    user: String,
}

impl FileNames {
    pub fn of(grant: &Grant) -> Self {
        let array = grant.array.as_ref().map(|part| (part.array.0, part.index()));
        Self { array, job_name: grant.spec.name.clone(), user: grant.owner.user.clone() }
    }

    fn values<'a>(&'a self, admitted: &'a Admitted) -> PatternValues<'a> {
        let attempt = admitted.layout().attempt;
        PatternValues {
            job: attempt.job,
            array: self.array.map(|(array, index)| (JobId(array), index)),
            name: &self.job_name,
            user: &self.user,
            node: Some(&admitted.share().share.node),
            restarts: attempt.number,
        }
    }

    pub fn expand(&self, pattern: &str, admitted: &Admitted, rank: u32) -> String {
        let task = TaskValues { step: admitted.layout().step, node_index: admitted.position(), rank };
        self.values(admitted).expand_for_task(pattern, task)
    }
}

/// As in a C string, a zero byte ends an argument.
pub fn arguments(words: &[Bytes]) -> Vec<CString> {
    words.iter().filter_map(|word| CString::new(word.split(|byte| *byte == 0).next()?).ok()).collect()
}

/// A job's user as this node knows them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// The node has an entry for the uid.
    pub is_known: bool,
}

impl Plan {
    /// A file in memory that holds this and then the script.
    pub fn to_file(&self, script: &[u8]) -> anyhow::Result<File> {
        let mut file = File::from(memfd_create(c"plan", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&postcard::to_extend(self, Vec::new())?)?;
        file.write_all(script)?;
        Ok(file)
    }

    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<(Self, &[u8])> {
        Ok(postcard::take_from_bytes(bytes)?)
    }
}

/// A process's variables. One that holds a zero byte cannot be passed on, and is left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Environment(BTreeMap<CString, CString>);

impl Environment {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.set_bytes(name.as_bytes(), value.to_string().as_bytes());
    }

    pub fn set_some(&mut self, name: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(name, value));
    }

    pub fn set_bytes(&mut self, name: &[u8], value: &[u8]) {
        self.0.extend(CString::new(name).ok().zip(CString::new(value).ok()));
    }

    /// Sets a `NAME=value`.
    pub fn put(&mut self, entry: &[u8]) {
        if let Some(split) = entry.iter().position(|byte| *byte == b'=').filter(|split| *split > 0) {
            self.set_bytes(&entry[..split], &entry[split + 1..]);
        }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(&CString::new(name).ok()?).map(|value| OsStr::from_bytes(value.as_bytes()))
    }

    pub fn remove_if(&mut self, unwanted: impl Fn(&[u8]) -> bool) {
        self.0.retain(|name, _| !unwanted(name.as_bytes()));
    }

    /// Adds all of `other`, whose values win.
    pub fn merge(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0
            .iter()
            .map(|(name, value)| (OsStr::from_bytes(name.as_bytes()), OsStr::from_bytes(value.as_bytes())))
    }

    /// Every `NAME=value` and its zero byte, in one allocation.
    pub fn block(&self) -> Vec<u8> {
        let pieces =
            self.0.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes_with_nul()]);
        pieces.collect::<Vec<_>>().concat()
    }
}

/// The entries of an [`Environment::block`].
pub fn entries_in(block: &[u8]) -> Vec<&CStr> {
    block
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
        .collect()
}
