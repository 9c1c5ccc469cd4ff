//! Asks for an allocation without a script, waits for it, and gives it up, in the words of srun or salloc.

use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use sluice_model::ids::JobId;
use sluice_model::interactive::{JobNews, JobOver, Release, RunningJobs};
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{Holder, Submission};
use sluice_rpc::client::{Patience, Steps};
use sluice_rpc::{ToWire, pb};
use tonic::{Response, Status, Streaming};

use super::chosen_status;
use super::feed::{Feed, Followed};
use crate::links::wait_readable;
use crate::options::Options;
use crate::session::{self, Cluster};
use crate::signals::{self, Signals};

/// Each of these cancels a job that is waiting.
pub const INTERRUPTS: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

const BUSY: &str = "Requested nodes are busy";
const UNSUITED: &str = "Requested partition configuration not available now";

/// Who asks for an allocation, and how.
#[derive(Clone, Copy)]
pub struct Asker {
    pub holder: Holder,
    pub quiet: bool,
    /// `--immediate`
    pub patience: Option<Duration>,
}

/// An allocation that has started. Its descriptor is readable while there may be news.
pub struct Held {
    pub job: JobId,
    pub jobs: RunningJobs,
    feed: Feed<JobNews>,
}

/// `--immediate[=SECONDS]`. As in Slurm, one second means no wait at all, and zero means no limit.
pub fn patience(options: &Options) -> Result<Option<Duration>> {
    let seconds = |text: &str| match text {
        "" => Ok(1),
        text => text.parse::<u32>().map_err(|_| format!("expected a number of seconds, not \"{text}\"")),
    };
    Ok(match options.read("immediate", seconds)? {
        None | Some(0) => None,
        Some(1) => Some(Duration::ZERO),
        Some(seconds) => Some(Duration::from_secs(seconds.into())),
    })
}

/// Ends the job, or cancels it if it has not started.
pub fn release(cluster: &mut Cluster, release: Release) -> Result<()> {
    let wire: pb::Release = release.to_wire();
    let reply = cluster.client.steps(Patience::Restart, async |mut steps| steps.release_job(wire).await);
    reply.map(drop).with_context(|| format!("cannot release job {}", release.job))
}

impl Held {
    /// What has come since the job started, without waiting. An error is the last.
    pub fn news(&mut self) -> Vec<Result<JobNews>> {
        let news = self.feed.take();
        for item in &news {
            if let Ok(JobNews::Started(jobs)) = item {
                self.jobs = jobs.clone();
            }
        }
        news
    }
}

impl AsFd for Held {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.feed.as_fd()
    }
}

struct Attendance(JobId);

impl Followed for Attendance {
    type Wire = pb::JobNews;
    type News = JobNews;

    async fn call(&self, mut steps: Steps) -> Result<Response<Streaming<pb::JobNews>>, Status> {
        steps.attend(pb::JobNumber { id: self.0.0 }).await
    }

    fn hear(&mut self, news: &JobNews) -> bool {
        matches!(news, JobNews::Ended(_))
    }
}

/// How a wait ended.
enum Outcome {
    Started(RunningJobs),
    Ended(JobOver),
    Interrupted,
    OutOfPatience(Reason),
}

impl Asker {
    fn name(self) -> &'static str {
        if self.holder == Holder::Srun { "srun" } else { "salloc" }
    }

    pub fn say(self, line: impl Display) {
        if !self.quiet {
            session::note(format_args!("{}: {line}", self.name()));
        }
    }

    /// Submits the components and waits until they run. If they never will, the user has been told why, and
    /// the inner error is the status to exit with. `catch` is called once there is a job to cancel.
    pub fn acquire(
        self,
        cluster: &mut Cluster,
        mut components: Vec<Submission>,
        catch: impl FnOnce() -> io::Result<Signals>,
    ) -> Result<Result<(Held, Signals), ExitCode>> {
        for Submission { spec, .. } in &mut components {
            spec.holder = Some(self.holder);
            Arc::make_mut(&mut spec.resources).is_immediate = self.patience == Some(Duration::ZERO);
        }
        let submitted = super::submit(cluster, components)?;
        let (job, signals) = (submitted.job, catch()?);
        submitted.warnings.iter().for_each(|warning| self.say(format_args!("warning: {warning}")));
        let waited = Feed::follow(self.name(), Attendance(job))
            .and_then(|feed| Ok((self.wait(job, &feed, &signals)?, feed)));
        let mut cancel = || {
            // From here a second Ctrl-C ends the command, should the controller be away.
            signals.allow(signals::ENDING);
            release(cluster, Release { job, exit: ExitStatus::SUCCESS, interrupted: true })
        };
        match waited {
            Ok((Outcome::Started(jobs), feed)) => Ok(Ok((Held { job, jobs, feed }, signals))),
            Ok((Outcome::Ended(over), _)) => {
                match over.state {
                    JobState::Cancelled => self.say("Job has been cancelled"),
                    state => self.say(format_args!("Job {job} ended as {state} before it could be used")),
                }
                Err(RejectionKind::AlreadyDone.because("").into())
            }
            Ok((Outcome::Interrupted, _)) => {
                cancel()?;
                self.say_revoked(job);
                if self.holder != Holder::Srun {
                    self.say("Job aborted due to signal");
                }
                Ok(Err(chosen_status("SLURM_EXIT_ERROR", 1)))
            }
            Ok((Outcome::OutOfPatience(reason), _)) => {
                cancel()?;
                Ok(Err(self.give_up(job, reason)))
            }
            Err(failure) => Err(failure.context(format!("cannot wait for job {job}"))),
        }
    }

    pub fn say_revoked(self, job: JobId) {
        let stop = if self.holder == Holder::Srun { "" } else { "." };
        self.say(format_args!("Job allocation {job} has been revoked{stop}"));
    }

    fn wait(self, job: JobId, feed: &Feed<JobNews>, signals: &Signals) -> Result<Outcome> {
        let deadline = self.patience.map(|patience| Instant::now() + patience);
        let (mut queued_for, mut has_queued) = (None, false);
        loop {
            wait_readable(&[feed.as_fd(), signals.as_fd()], deadline.filter(|_| queued_for.is_some()))?;
            if signals.take_fatal().is_some() {
                return Ok(Outcome::Interrupted);
            }
            let mut arrived = feed.take().into_iter();
            while let Some(news) = arrived.next() {
                match news? {
                    JobNews::Waiting(Reason::Prolog) => queued_for = None,
                    JobNews::Waiting(reason) => {
                        if !has_queued && self.patience != Some(Duration::ZERO) {
                            self.say_queued(job, reason);
                        }
                        (queued_for, has_queued) = (Some(reason), true);
                    }
                    JobNews::Started(jobs) => {
                        if has_queued {
                            self.say(format_args!("job {job} has been allocated resources"));
                        }
                        feed.put_back(arrived);
                        return Ok(Outcome::Started(jobs));
                    }
                    JobNews::Message(text) => self.say(text),
                    JobNews::Ended(over) => return Ok(Outcome::Ended(over)),
                }
            }
            if let Some(reason) = queued_for.filter(|_| deadline.is_some_and(|end| end <= Instant::now())) {
                return Ok(Outcome::OutOfPatience(reason));
            }
        }
    }

    fn say_queued(self, job: JobId, reason: Reason) {
        if let Some(text) = hindrance(reason) {
            self.say(text);
        }
        if self.holder != Holder::Srun {
            self.say(format_args!("Pending job allocation {job}"));
        }
        self.say(format_args!("job {job} queued and waiting for resources"));
    }

    fn give_up(self, job: JobId, reason: Reason) -> ExitCode {
        let has_waited = self.patience != Some(Duration::ZERO);
        let why = match reason {
            _ if has_waited && self.holder != Holder::Srun => "Connection timed out",
            _ if has_waited => BUSY,
            Reason::Dependency | Reason::BeginTime | Reason::JobHeldUser | Reason::JobHeldAdmin => {
                RejectionKind::InvalidDependency.name()
            }
            Reason::Limit => RejectionKind::AccountingPolicy.name(),
            reason => hindrance(reason).unwrap_or(BUSY),
        };
        session::error(self.name(), format_args!("Unable to allocate resources: {why}"));
        if self.holder != Holder::Srun {
            self.say_revoked(job);
        }
        chosen_status("SLURM_EXIT_IMMEDIATE", 1)
    }
}

/// Slurm's words for a wait that other jobs' ending will not cure.
fn hindrance(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::JobHeldUser | Reason::JobHeldAdmin => Some("Job is in held state, pending scheduler release"),
        Reason::PartitionNodeLimit
        | Reason::PartitionTimeLimit
        | Reason::PartitionConfig
        | Reason::PartitionDown
        | Reason::PartitionInactive => Some(UNSUITED),
        Reason::ReqNodeNotAvail | Reason::NodesUnavailable => {
            Some("Required node not available (down, drained or reserved)")
        }
        Reason::Reservation => Some("Requested reservation not usable now"),
        _ => None,
    }
}
