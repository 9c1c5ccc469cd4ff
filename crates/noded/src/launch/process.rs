//! How a job's processes are set up: the site's rules, and what follows from them for one script or step.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sluice_config::AgentSettings;
use sluice_model::link::TaskLaunch;
use sluice_model::spec::{LimitKind, OpenMode, ProcessContext};

use super::plan::{Account, ProcessPlan};

#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessRules {
    account: Account,
    /// Each `LimitKind` by name.
    propagated_limits: Vec<String>,
    memory_mb: u64,
    append: bool,
    task_prolog: Option<PathBuf>,
    task_epilog: Option<PathBuf>,
}

fn names(kinds: &[LimitKind]) -> Vec<String> {
    kinds.iter().map(ToString::to_string).collect()
}

impl ProcessRules {
    pub fn new(agent: &AgentSettings, account: Account, memory_mb: u64) -> Self {
        Self {
            account,
            propagated_limits: names(&agent.propagated_limits),
            memory_mb,
            append: agent.append_output,
            task_prolog: agent.task_prolog.clone(),
            task_epilog: agent.task_epilog.clone(),
        }
    }

    pub fn apply(
        &self,
        context: &ProcessContext,
        work_dir: &Path,
        open_mode: Option<OpenMode>,
    ) -> ProcessPlan {
        let chosen = context.propagate.as_ref().map(|choice| names(&choice.kinds));
        let propagated = chosen.as_ref().unwrap_or(&self.propagated_limits);
        let limits = context.limits.iter().map(|limit| (limit.kind.to_string(), limit.value));
        // Linux does not enforce this one, but programs read it to size themselves.
        let memory = Some(self.memory_mb.saturating_mul(1 << 20)).filter(|bytes| *bytes > 0);
        let memory = memory.map(|bytes| (LimitKind::ResidentSet.to_string(), bytes));
        ProcessPlan {
            account: self.account.clone(),
            work_dir: work_dir.as_os_str().to_owned(),
            append: open_mode.map_or(self.append, |mode| mode == OpenMode::Append),
            umask: context.umask,
            limits: limits.filter(|(name, _)| propagated.contains(name)).chain(memory).collect(),
            limits_requested: chosen.is_some(),
            login_environment: context.login_environment,
            task_prologs: self.task_prolog.iter().cloned().collect(),
            task_epilogs: self.task_epilog.iter().cloned().collect(),
        }
    }

    /// The user's own prolog and epilog run within the site's.
    pub fn for_tasks(&self, launch: &TaskLaunch) -> ProcessPlan {
        let mut plan =
            self.apply(&launch.context, Path::new(OsStr::from_bytes(&launch.work_dir)), launch.open_mode);
        plan.task_prologs.extend(launch.task_prolog.iter().map(PathBuf::from));
        plan.task_epilogs.splice(..0, launch.task_epilog.iter().map(PathBuf::from));
        plan
    }
}
