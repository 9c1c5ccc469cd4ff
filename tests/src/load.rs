//! A steady load of short GPU jobs, and the check that the cluster kept its promises about them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Shell, eventually};

/// The kernel frees a GPU's lock when the last process of its job has gone, however that ended.
const JOB: &str = r#"#!/bin/bash
#SBATCH --output=/dev/null
IFS=,
for gpu in ${SLURM_JOB_GPUS:?}; do
  exec {lock}>>"load/gpu-$SLURMD_NODENAME-$gpu"
  flock -n $lock || echo "job $SLURM_JOB_ID found GPU $gpu of $SLURMD_NODENAME in use" >>load/clashes
done
echo "$SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} $SLURM_JOB_NAME" >>load/starts
sleep 0.2
"#;
const HISTORY: &str = "sacct -anPXD -S now-1day -o JobIDRaw,Restarts,JobName,State";
const NAME_PREFIX: &str = "load-";
/// How many more jobs each wait is for.
const PROGRESS: usize = 4;
const PAUSE: Duration = Duration::from_millis(40);
/// With this many jobs yet to start, it submits slowly.
const BACKLOG: usize = 8;
const LONG_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Record {
    /// The name of each job whose id sbatch printed.
    acknowledged: Vec<(u32, String)>,
    refusals: Vec<String>,
}

/// What a job's script said as it began.
struct Start {
    job: u32,
    attempt: u32,
    name: String,
}

/// Submits one job after another until [`Self::check`]. A working folder has one at a time.
pub struct Load {
    shell: Shell,
    record: Arc<Mutex<Record>>,
    is_stopping: Arc<AtomicBool>,
    submitter: Option<JoinHandle<()>>,
}

impl Load {
    /// Returns once some jobs have run.
    pub fn start(shell: &Shell) -> Self {
        shell.run("mkdir load");
        fs::write(shell.path("load/job"), JOB).unwrap();
        let mut load = Self {
            shell: shell.clone(),
            record: Arc::default(),
            is_stopping: Arc::default(),
            submitter: None,
        };
        let (shell, record, is_stopping) = (shell.clone(), load.record.clone(), load.is_stopping.clone());
        load.submitter = Some(thread::spawn(move || submit(&shell, &record, &is_stopping)));
        load.await_progress();
        load
    }

    /// Waits until more submits have been acknowledged, and more jobs have started.
    #[track_caller]
    pub fn await_progress(&self) {
        self.await_acknowledgements();
        let before = starts(&self.shell).len();
        eventually("more jobs to start", || (starts(&self.shell).len() >= before + PROGRESS).then_some(()));
    }

    #[track_caller]
    pub fn await_acknowledgements(&self) {
        let count = || self.record.lock().unwrap().acknowledged.len();
        let before = count();
        eventually("more submits to be acknowledged", || (count() >= before + PROGRESS).then_some(()));
    }

    /// What sbatch said each time that it failed.
    pub fn refusals(&self) -> Vec<String> {
        self.record.lock().unwrap().refusals.clone()
    }

    /// Stops submitting, waits for the jobs, and checks that no acknowledged job was lost, no submit made
    /// two jobs, no attempt ran twice, no GPU had two jobs at once, and sacct has each attempt once.
    #[track_caller]
    pub fn check(mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.submitter.take().unwrap().join().unwrap();
        let unfinished = format!("squeue -h -o '%j %i %T %R' | sed -n /^{NAME_PREFIX}/p; echo none");
        self.shell.await_output(&unfinished, "none");
        assert_eq!(fs::read_to_string(self.shell.path("load/clashes")).unwrap_or_default(), "");

        // A submit that failed may have made a job all the same, if only its answer was lost.
        let (starts, mut jobs) = (starts(&self.shell), BTreeMap::new());
        let mut attempts = BTreeSet::new();
        for Start { job, attempt, name } in &starts {
            assert!(attempts.insert((*job, *attempt)), "attempt {attempt} of job {job} ran twice");
            assert_eq!(jobs.entry(name).or_insert(*job), job, "the submit {name} made two jobs");
        }
        for (job, name) in &self.record.lock().unwrap().acknowledged {
            assert_eq!(jobs.get(name), Some(job), "job {job} ({name}) was acknowledged and never ran");
        }

        let completed = format!("{HISTORY} | grep -c '|{NAME_PREFIX}.*|COMPLETED$'");
        self.shell.await_output(&completed, &jobs.len().to_string());
        let history = self.history();
        assert_eq!(history.keys().collect::<BTreeSet<_>>(), jobs.values().collect(), "the jobs in sacct");
        for (job, rows) in &history {
            let is_whole = rows.iter().map(|(attempt, _)| *attempt).eq(0..rows.len() as u32);
            let completed = rows.iter().position(|(_, state)| state == "COMPLETED");
            assert!(is_whole && completed == Some(rows.len() - 1), "sacct has for job {job}: {rows:?}");
            assert!(attempts.contains(&(*job, rows.len() as u32 - 1)), "job {job} completed and did not run");
        }
        for (job, attempt) in attempts {
            assert!((attempt as usize) < history[&job].len(), "sacct lacks attempt {attempt} of job {job}");
        }
        self.shell.run("rm -r load");
    }

    /// The number and state of each attempt of each job, in order.
    fn history(&self) -> BTreeMap<u32, Vec<(u32, String)>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for line in self.shell.run(HISTORY).lines() {
            let [job, attempt, name, state] = line.split('|').collect::<Vec<_>>()[..] else { continue };
            if name.starts_with(NAME_PREFIX) {
                jobs.entry(job.parse().unwrap()).or_default().push((attempt.parse().unwrap(), state.into()));
            }
        }
        jobs.values_mut().for_each(|rows| rows.sort());
        jobs
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }
}

fn submit(shell: &Shell, record: &Mutex<Record>, is_stopping: &AtomicBool) {
    for number in (0..).take_while(|_| !is_stopping.load(Ordering::Relaxed)) {
        let name = format!("{NAME_PREFIX}{number}");
        let outcome =
            shell.attempt(&format!("sbatch --parsable -J {name} --gres=gpu:{} load/job", 1 + number % 2));
        let mut record = record.lock().unwrap();
        match outcome.stdout.parse() {
            Ok(job) => record.acknowledged.push((job, name)),
            Err(_) => record.refusals.push(outcome.stderr),
        }
        let is_behind =
            outcome.status != Some(0) || record.acknowledged.len() > starts(shell).len() + BACKLOG;
        drop(record);
        thread::sleep(if is_behind { LONG_PAUSE } else { PAUSE });
    }
}

fn starts(shell: &Shell) -> Vec<Start> {
    let text = fs::read_to_string(shell.path("load/starts")).unwrap_or_default();
    let start = |line: &str| {
        let [job, attempt, name] = line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a job wrote {line:?}")
        };
        Some(Start { job: job.parse().unwrap(), attempt: attempt.parse().unwrap(), name: name.into() })
    };
    text.split_inclusive('\n').filter_map(start).collect()
}
