//! What the agent keeps on disk, so that it can be killed at any point.
//!
//! ```text
//! identity.json
//! gpu-health                      faults that the controller has yet to store, and each GPU's last counts
//! profiles/                       until dbd has them
//! cache/                          images and datasets, unless `cache.dir` is set
//! mps/                            the pipes of MPS's daemons
//! jobs/JOB-ATTEMPT/slurm_script   only the job's user may read this, and only the agent's may write the rest
//!                  journal
//!                  hosts          an elastic job's nodes
//!                  tag-HASH       the digest that an image's tag has for this job
//!                  TASK.control
//!                  STEP.pid       its supervisor's, while that runs
//!                  switched-out   from `gang.suspend_command` until `gang.resume_command`
//!                  STEP.hatch
//!                  STEP.journal   for a step of srun, until the controller has stored its end
//!                  spent          and from then on, one bit
//!                  sbcast-N.*     as for a step, while files are coming
//! ```

mod control;
mod hatch;
mod identity;
mod journal;
mod spent;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use sluice_model::agent::{StepOutcome, Termination, TerminationCause};
use sluice_model::ids::{AttemptId, JobId, StepId};

pub use self::control::{Inbox, Remote};
pub use self::hatch::{Hatch, Introduction};
pub use self::identity::Identity;
pub use self::journal::{Journal, Record};
pub use self::spent::Spent;
use crate::machine::{History, Progress};
use crate::task::{Task, TaskEnd};

/// Users pass through to their scripts, but cannot list.
const FOLDER_MODE: u32 = 0o711;

pub struct Spool {
    root: PathBuf,
    _lock: File,
}

/// An attempt as a new agent finds it.
pub struct Found {
    pub id: AttemptId,
    /// A task counts as running if it started and left no result, whether or not it is alive.
    pub history: History,
    pub alive: BTreeMap<Task, Remote>,
}

impl Spool {
    /// Makes the spool if need be, and keeps other agents out of it.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let open = || {
            let jobs = root.join("jobs");
            // The root may hold other programs' files, so it loses only others' right to write.
            claim(root, |mode| mode & !0o022 | FOLDER_MODE)?;
            claim(&jobs, |_| FOLDER_MODE)?;
            let lock = File::open(&jobs)?;
            lock.try_lock().context("another node agent is using it")?;
            anyhow::Ok(Self { root: root.canonicalize()?, _lock: lock })
        };
        open().with_context(|| format!("cannot use {} as SlurmdSpoolDir", root.display()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, id: AttemptId) -> AttemptFolder {
        AttemptFolder(self.root.join(format!("jobs/{id}")))
    }

    /// Reads every attempt, and clears away those of which nothing whole was written.
    pub fn scan(&self) -> anyhow::Result<Vec<Found>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.root.join("jobs"))? {
            let Some(id) = entry?.file_name().to_str().and_then(parse_attempt) else { continue };
            let folder = self.folder(id);
            let unreadable = || format!("cannot read {}", folder.0.display());
            // In this order: a task that is not alive now has written all that it will.
            let alive = folder.alive().with_context(unreadable)?;
            let mut history = folder.history().with_context(unreadable)?;
            history.tasks.extend(alive.keys().map(|task| (*task, Progress::Running)));
            match history == History::default() {
                true => folder.erase()?,
                false => found.push(Found { id, history, alive }),
            }
        }
        Ok(found)
    }

    /// Records that a reboot ended every attempt. A prolog or epilog that it cut short has not failed.
    pub fn write_off(&self) -> anyhow::Result<()> {
        for Found { id, history, .. } in self.scan()? {
            let folder = self.folder(id);
            folder.append(&Record::Terminating(Termination {
                attempt: id,
                cause: TerminationCause::NodeFailure,
            }))?;
            for task in history.running() {
                let outcome = if task.is_hook() { TaskEnd::SUCCESS } else { StepOutcome::Lost };
                folder.append(&Record::Ended(task, TaskEnd::now(outcome)))?;
            }
        }
        Ok(())
    }
}

/// What is known of each attempt, but for the steps of srun. It changes nothing, so it may run beside an agent.
pub fn peek(root: &Path) -> anyhow::Result<BTreeMap<AttemptId, History>> {
    let read = || {
        let mut attempts = BTreeMap::new();
        for entry in fs::read_dir(root.join("jobs"))? {
            let entry = entry?;
            if let Some(id) = entry.file_name().to_str().and_then(parse_attempt) {
                AttemptFolder(entry.path()).replay(None, attempts.entry(id).or_default())?;
            }
        }
        Ok(attempts)
    };
    or_default_if_missing(read()).with_context(|| format!("cannot read {}", root.display()))
}

/// Makes the folder if need be, and gives it a new mode unless it is another's or everyone's.
fn claim(folder: &Path, new_mode: impl Fn(u32) -> u32) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let found = fs::metadata(folder)?;
    let (owner, mode) = (found.uid(), found.mode() & 0o7777);
    ensure!(owner == nix::unistd::geteuid().as_raw(), "it belongs to another user, uid {owner}");
    ensure!(mode & libc::S_ISVTX == 0, "every user shares it; give the agent a folder of its own");
    if new_mode(mode) != mode {
        fs::set_permissions(folder, Permissions::from_mode(new_mode(mode)))?;
    }
    Ok(())
}

fn or_default_if_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn parse_attempt(name: &str) -> Option<AttemptId> {
    let (job, number) = name.split_once('-')?;
    Some(AttemptId { job: JobId(job.parse().ok()?), number: number.parse().ok()? })
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptFolder(PathBuf);

impl AttemptFolder {
    /// With a task, the journal that has its records.
    pub fn journal(&self, task: Option<Task>) -> PathBuf {
        self.0.join(
            task.filter(|task| task.has_caller()).map_or("journal".into(), |task| format!("{task}.journal")),
        )
    }

    pub fn hatch(&self, task: Task) -> PathBuf {
        self.0.join(format!("{task}.hatch"))
    }

    fn spent(&self) -> PathBuf {
        self.0.join("spent")
    }

    pub fn control(&self, task: Task) -> PathBuf {
        self.0.join(format!("{task}.control"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Lists an elastic job's nodes.
    pub fn host_file(&self) -> PathBuf {
        self.0.join("hosts")
    }

    pub fn pid_link(&self, task: impl std::fmt::Display) -> PathBuf {
        self.0.join(format!("{task}.pid"))
    }

    /// Those of its steps that run.
    pub fn supervisors(&self) -> Vec<Pid> {
        let pid = |task| fs::read_link(self.pid_link(task)).ok()?.to_str()?.parse().ok().map(Pid::from_raw);
        self.tasks_with(".pid").unwrap_or_default().into_iter().filter_map(pid).collect()
    }

    pub fn switched_out(&self) -> PathBuf {
        self.0.join("switched-out")
    }

    /// What a prolog or epilog prints.
    pub fn hook_output(&self, task: &str) -> PathBuf {
        self.0.join(format!("{task}.out"))
    }

    /// Named as Slurm names it, since scripts test `$0` to learn whether they run as a job.
    pub fn script(&self) -> PathBuf {
        self.0.join("slurm_script")
    }

    pub fn append(&self, record: &Record) -> anyhow::Result<()> {
        let path = self.journal(record.task());
        let append = || match DirBuilder::new().mode(FOLDER_MODE).create(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Journal::open(&path)?.append(record),
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    /// By renaming, so that the job never reads half of it.
    pub fn write_hosts(&self, node_list: &str) -> anyhow::Result<()> {
        let (path, draft) = (self.host_file(), self.0.join("hosts.new"));
        let lines =
            String::from_iter(sluice_model::hostlist::expand(node_list)?.into_iter().map(|name| name + "\n"));
        let written = DirBuilder::new()
            .recursive(true)
            .mode(FOLDER_MODE)
            .create(&self.0)
            .and_then(|()| fs::write(&draft, lines));
        written
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn history(&self) -> io::Result<History> {
        let mut history = History { spent: Spent::read(&self.spent())?, ..History::default() };
        self.replay(None, &mut history)?;
        self.tasks_with(".journal")?
            .into_iter()
            .try_for_each(|task| self.replay(Some(task), &mut history))?;
        Ok(history)
    }

    pub fn progress_of(&self, task: Task) -> io::Result<Option<Progress>> {
        let mut history = History::default();
        self.replay(Some(task), &mut history)?;
        Ok(history.tasks.remove(&task))
    }

    fn replay(&self, task: Option<Task>, history: &mut History) -> io::Result<()> {
        for record in or_default_if_missing(Journal::read(&self.journal(task)))? {
            match record {
                Record::Granted(grant) => history.grant = Some(grant),
                Record::Terminating(termination) => history.terminating = Some(termination.cause),
                Record::Started(task) => drop(history.tasks.insert(task, Progress::Running)),
                Record::Ended(task, end) => drop(history.tasks.insert(task, Progress::Ended(end))),
            }
        }
        Ok(())
    }

    /// Those that have a file of this kind.
    fn tasks_with(&self, suffix: &str) -> io::Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            tasks.extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse::<Task>().ok()));
        }
        Ok(tasks)
    }

    fn alive(&self) -> io::Result<BTreeMap<Task, Remote>> {
        let open = |task| Remote::open(&self.control(task)).map(|remote| Some((task, remote?))).transpose();
        self.tasks_with(".control")?.into_iter().filter_map(open).collect()
    }

    /// For a step of srun. Its permit is spent first, so that no kill in between revives it.
    pub fn erase_step(&self, step: StepId) -> anyhow::Result<()> {
        Spent::insert_into(&self.spent(), step)
            .with_context(|| format!("cannot clear step {step} from {}", self.0.display()))?;
        self.erase_task(Task::Step(step))
    }

    /// For one that has a journal of its own.
    pub fn erase_task(&self, task: Task) -> anyhow::Result<()> {
        let files = [self.control(task), self.hatch(task), self.pid_link(task), self.journal(Some(task))];
        let erased = files.into_iter().try_for_each(|file| or_default_if_missing(fs::remove_file(file)));
        erased.with_context(|| format!("cannot clear step {task} from {}", self.0.display()))
    }

    pub fn erase(&self) -> anyhow::Result<()> {
        fs::remove_dir_all(&self.0).with_context(|| format!("cannot remove {}", self.0.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sluice_model::agent::Order;

    use super::*;
    use crate::fixtures::{attempt, grant};

    fn spool_with_job() -> (tempfile::TempDir, Spool, AttemptFolder) {
        let root = tempfile::tempdir().unwrap();
        let spool = Spool::open(root.path()).unwrap();
        let folder = spool.folder(attempt(1));
        folder.append(&Record::Granted(Arc::new(grant(1)))).unwrap();
        (root, spool, folder)
    }

    #[test]
    fn a_launch_is_running_while_its_pipe_is_open_and_unstarted_if_it_never_arrived() {
        let (_root, spool, folder) = spool_with_job();
        let (_, reader) = Remote::create(&folder.control(Task::BATCH)).unwrap();
        let inbox = Inbox::new(reader);
        let found = spool.scan().unwrap().remove(0);
        assert_eq!(found.history.running().collect::<Vec<_>>(), [Task::BATCH]);
        found.alive[&Task::BATCH].send(Order::Suspend(attempt(1))).unwrap();
        assert_eq!(inbox.take(), [Order::Suspend(attempt(1))]);

        drop(inbox);
        crate::descriptors::wait([std::os::fd::AsFd::as_fd(&found.alive[&Task::BATCH])], None);
        assert!(spool.scan().unwrap()[0].history.tasks.is_empty());
    }

    #[test]
    fn a_reboot_draws_a_new_incarnation_and_loses_running_steps() {
        let (root, spool, folder) = spool_with_job();
        let (first, _) = Identity::renew(None, "first boot").unwrap();
        first.write(root.path()).unwrap();
        let stored = Identity::read(root.path()).unwrap();
        assert_eq!(Identity::renew(stored.clone(), "first boot").unwrap(), (first.clone(), false));
        let (second, rebooted) = Identity::renew(stored, "second boot").unwrap();
        assert!(rebooted && second.incarnation != first.incarnation);

        folder.append(&Record::Started(Task::BATCH)).unwrap();
        spool.write_off().unwrap();
        let history = folder.history().unwrap();
        assert_eq!(history.end_of(Task::BATCH).unwrap().outcome, StepOutcome::Lost);
        assert_eq!(history.terminating, Some(TerminationCause::NodeFailure));
    }

    #[test]
    fn a_step_that_is_forgotten_leaves_one_bit() {
        let (_root, spool, folder) = spool_with_job();
        let steps = || (0..100).step_by(2).map(StepId::Numbered).chain([StepId::Interactive]);
        for (step, task) in steps().map(|step| (step, Task::Step(step))) {
            Remote::create(&folder.control(task)).unwrap();
            Hatch::create(&folder.hatch(task)).unwrap();
            folder.append(&Record::Ended(task, TaskEnd::now(TaskEnd::SUCCESS))).unwrap();
            assert!(folder.history().unwrap().end_of(task).is_some());
            folder.erase_step(step).unwrap();
        }
        let history = spool.scan().unwrap().remove(0).history;
        assert!(history.tasks.is_empty() && steps().all(|step| history.spent.contains(step)));
        assert!(!history.spent.contains(StepId::Numbered(1)));
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 2);
        assert_eq!(folder.spent().metadata().unwrap().len(), 13);
    }

    #[test]
    fn two_agents_cannot_share_a_spool() {
        let (root, _spool, _) = spool_with_job();
        let refusal = format!("{:#}", Spool::open(root.path()).err().unwrap());
        assert!(refusal.contains("another node agent"), "{refusal}");
    }

    #[test]
    fn a_folder_that_all_users_share_is_refused_and_left_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o1777)).unwrap();
        assert!(Spool::open(root.path()).is_err());
        assert_eq!(root.path().metadata().unwrap().mode() & 0o7777, 0o1777);
    }
}
