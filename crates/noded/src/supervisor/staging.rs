//! Runs the stager for a step, and stays attentive while it works.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use sluice_model::agent::StepOutcome;
use sluice_model::container::Container;

use crate::cgroup::StepCgroup;
use crate::descriptors::{self, Received};
use crate::helper::Helper;
use crate::launch::plan::{Environment, Plan, ProcessPlan, StepPlan};
use crate::processes;
use crate::stage::{self, Errand, Request, Stage, StagePlan, Word};

/// The agent's variables that say how registries and tools are reached.
const PASSED_ON: [&str; 9] = [
    "PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
];
const MAX_LINE_BYTES: usize = 8 << 10;

/// Why a step does not go on.
pub struct Halt {
    pub outcome: StepOutcome,
    pub why: String,
}

impl From<anyhow::Error> for Halt {
    /// An image or a dataset that cannot be had must not drain the node.
    fn from(error: anyhow::Error) -> Self {
        Self { outcome: StepOutcome::JobFault(format!("{error:#}")), why: format!("{error:#}") }
    }
}

/// Whoever waits for the step.
pub trait Onlooker {
    fn say(&mut self, line: String);
    fn resolved(&mut self, _digest: String) {}
    /// Returns when one of `fds` may be ready.
    fn wait(&mut self, fds: &[BorrowedFd<'_>]) -> Result<(), Halt>;
}

pub struct Staging {
    node: String,
    request: Request,
    saves: bool,
    pub stage: Option<Stage>,
}

impl Staging {
    /// `None` for a step with neither a container nor datasets.
    pub fn new(
        (plan, step): (&Plan, &StepPlan),
        process: &ProcessPlan,
        container: Option<&Container>,
        environment: impl FnOnce() -> Environment,
        cpus: Option<&[u32]>,
        cgroup: Option<&StepCgroup>,
    ) -> Option<Self> {
        (container.is_some() || step.stage.has_datasets()).then(|| Self {
            node: plan.node.clone(),
            request: Request {
                errand: Errand::Set,
                plan: step.stage.clone(),
                account: process.account.clone(),
                cgroup: cgroup.cloned(),
                cpus: cpus.map(Vec::from),
                folder: plan.folder.clone(),
                step_link: plan.folder.pid_link(&plan.task),
                container: container.map(Request::encode),
                environment: environment(),
                umask: process.umask,
            },
            saves: container.is_some_and(|container| container.save.is_some()),
            stage: None,
        })
    }

    pub fn plan(&mut self) -> &mut StagePlan {
        &mut self.request.plan
    }

    /// After an error the caller must kill what is left of the stager.
    pub fn set(&mut self, onlooker: &mut impl Onlooker) -> Result<(), Halt> {
        self.stage = Some(Stage::new(self.run(onlooker)?)?);
        Ok(())
    }

    /// `--container-save`, if it was given.
    pub fn save(&mut self, onlooker: &mut impl Onlooker) -> Result<(), Halt> {
        let interior = self.stage.as_ref().and_then(|stage| stage.scenery.interior.as_ref());
        let Some(interior) = interior.filter(|_| self.saves) else { return Ok(()) };
        self.request.errand = Errand::Save(interior.layers.clone());
        self.run(onlooker).map(drop)
    }

    fn run(&self, onlooker: &mut impl Onlooker) -> Result<Vec<OwnedFd>, Halt> {
        let start = || {
            let ((words, theirs), (lines, written)) = (descriptors::pair()?, std::io::pipe()?);
            descriptors::set_nonblocking(&lines)?;
            // The exec leaves the node's key behind.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("sluice-stage").args(Helper::Stage.arguments()).env_clear();
            command
                .envs(std::env::vars_os().filter(|(name, _)| PASSED_ON.iter().any(|passed| name == passed)));
            command
                .env("SLURMD_NODENAME", &self.node)
                .stdin(stage::to_file(&self.request)?)
                .stdout(theirs)
                .stderr(written);
            // The step's crew reaps it.
            command.spawn().map(drop)?;
            anyhow::Ok((words, lines))
        };
        let (words, mut lines) = start().map_err(|error| error.context("cannot start the stager"))?;
        let mut unended = Vec::new();
        loop {
            onlooker.wait(&[words.as_fd(), lines.as_fd()])?;
            // In this order, every line that came before a word is shown before that is acted on.
            let word = descriptors::receive(words.as_fd());
            let _ = lines.by_ref().take(64 << 10).read_to_end(&mut unended);
            while let Some(end) = unended
                .iter()
                .position(|byte| *byte == b'\n')
                .or((unended.len() > MAX_LINE_BYTES).then_some(MAX_LINE_BYTES))
            {
                let line: Vec<_> = unended.drain(..=end).collect();
                onlooker.say(format!(
                    "sluice: {}: {}",
                    self.node,
                    printable(&String::from_utf8_lossy(&line))
                ));
            }
            let why = match word {
                Received::Nothing => continue,
                Received::Closed => "the stager has ended without a word".into(),
                Received::Message(bytes, fds) => match postcard::from_bytes(&bytes) {
                    Ok(Word::Set | Word::Saved) => return Ok(fds),
                    Ok(Word::Resolved(digest)) => {
                        onlooker.resolved(digest);
                        continue;
                    }
                    Ok(Word::Failed(why)) => printable(&why),
                    Err(error) => error.to_string(),
                },
            };
            return Err(anyhow::anyhow!(why).into());
        }
    }

    /// Call it once the step has no process. Unmounting and removing take time, so a child that outlives the
    /// supervisor does both.
    pub fn strike(self) {
        let Self { request, stage, .. } = self;
        // Its entries are held by this link.
        let _ = std::fs::remove_file(&request.step_link);
        let Ok((gate, held)) = std::io::pipe() else { return };
        // If there is no child, the next step's clears up for this one too.
        let _ = processes::fork(|| {
            // SAFETY: the child never returns to the owners of the others.
            unsafe {
                descriptors::close_all_but(&Vec::from_iter(
                    stage.iter().flat_map(Stage::descriptors).chain([gate.as_fd()]),
                ))
            };
            processes::expose_to_oom_killer();
            // Until the supervisor has let go of the namespaces, so that their end is this process's wait.
            let _ = (&gate).read(&mut [0]);
            // SAFETY: as above.
            unsafe { descriptors::close_all_but(&[]) };
            stage::tidy(&request.plan, stage.is_none());
            0
        });
        drop((stage, held));
    }
}

/// A registry or an image chooses some of what is said.
fn printable(text: &str) -> String {
    text.trim_end().replace(char::is_control, " ")
}
