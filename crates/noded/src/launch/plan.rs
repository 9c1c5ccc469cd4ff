//! Everything a supervisor needs, worked out by the agent so that the supervisor looks nothing up.
//!
//! A plan passes only between processes of one executable, so its encoding is no stored format.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::cgroup::Confinement;
use crate::spool::AttemptFolder;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub job: u32,
    pub task: String,
    pub node: String,
    pub folder: AttemptFolder,
    pub environment: Environment,
    pub confinement: Option<Confinement>,
    pub work: Work,
}

#[derive(Debug, Serialize, Deserialize)]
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

#[derive(Debug, Serialize, Deserialize)]
pub struct StepPlan {
    /// The extern step has none: it only holds a cgroup until the job ends.
    pub script: Option<ScriptPlan>,
    pub kill_wait: Duration,
    pub unkillable_timeout: Duration,
    pub unkillable_program: Option<PathBuf>,
    pub gather_usage: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScriptPlan {
    pub account: Account,
    pub arguments: Vec<CString>,
    pub work_dir: String,
    pub input: String,
    pub output: String,
    pub error: String,
    pub append: bool,
    pub umask: u32,
    /// Each `LimitKind` by name, and its soft limit.
    pub limits: Vec<(String, u64)>,
    /// The user named the limits, so is told of one that the node cannot grant.
    pub limits_requested: bool,
    pub cpus: Option<Vec<u32>>,
    pub login_environment: bool,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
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
    /// A file in memory that holds the plan and then the script.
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

    pub fn entries(&self) -> Vec<CString> {
        let entry = |(name, value): (&CString, &CString)| [name.as_bytes(), b"=", value.as_bytes()].concat();
        self.0.iter().filter_map(|pair| CString::new(entry(pair)).ok()).collect()
    }
}
