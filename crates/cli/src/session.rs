//! What every command does around its work: reach the cluster, report errors, exit.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_config::{Config, Source};
use sluice_model::access::Private;
use sluice_model::command::{JobAction, JobCommand, JobOutcomes};
use sluice_model::ids::RequestId;
use sluice_model::rejection::RejectionKind;
use sluice_model::reservation::{ReservationList, ReservationView};
use sluice_model::step::{StepPage, StepView};
use sluice_model::topology::Topology;
use sluice_model::view::{ClusterView, ConfigView, JobFilter, JobPage, JobQuery, JobView, Pong};
use sluice_model::without_error_numbers;
use sluice_rpc::client::{Accounting, CallError, Client, Controller, Patience};
use sluice_rpc::{FromWire, ToWire, pb};
use tonic::{Response, Status};

use crate::options::{Options, Syntax};

/// The status that a shell reports for a command ended by SIGPIPE.
const READER_LEFT: u8 = 128 + libc::SIGPIPE as u8;

/// Reads the options and runs a command's body. An error is printed as `NAME: error: ...`, with status 1.
pub fn run(
    syntax: &Syntax,
    arguments: Vec<OsString>,
    body: impl FnOnce(Options) -> Result<ExitCode>,
) -> ExitCode {
    syntax.read(arguments).map_or_else(|status| status, |options| finish(syntax.name, body(options)))
}

/// SIGPIPE stays ignored, or a daemon's restart could end the command. A reader that left shows as a
/// bare `io::Error` instead, and ends the command quietly.
pub fn finish(command: &str, outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|failure| {
        if reader_left(&failure) {
            return ExitCode::from(READER_LEFT);
        }
        error(command, format_args!("{failure:#}"));
        ExitCode::FAILURE
    })
}

pub fn reader_left(failure: &anyhow::Error) -> bool {
    failure.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_ref()).and_then(|()| output.flush()).context("cannot write the output")
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn error(command: &str, message: impl Display) {
    note(format_args!("{command}: error: {}", without_error_numbers(&message.to_string())));
}

/// The daemons outlast a mistake in the configuration, so history can be read in spite of one.
pub fn read_config() -> Option<Config> {
    Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() })
        .ok()
        .map(|loaded| loaded.config)
}

/// Drawn once for a request, and repeated when it is retried.
pub fn request_id() -> Result<RequestId> {
    getrandom::u64().map(RequestId).map_err(|why| anyhow!("cannot draw a request id: {why}"))
}

/// The cluster that slurm.conf names. Calls wait out a restart, and a refusal is a bare `Rejection`.
pub struct Cluster {
    pub client: Client,
}

impl Cluster {
    /// Nothing is connected until the first call.
    pub fn new(command: &str) -> Result<Self> {
        let mut client = Client::new(command, &sluice_config::conf_file()).context("cannot start")?;
        client.choose_cluster(crate::clusters::chosen().as_deref());
        Ok(Self { client })
    }

    /// One call to dbd, which is repeated if the connection fails.
    pub fn call_dbd<W>(
        &mut self,
        call: impl AsyncFnMut(Accounting) -> Result<Response<W>, Status>,
    ) -> Result<W> {
        Ok(self.client.accounting(Patience::Restart, call).map_err(call_failure)?.into_inner())
    }

    /// One call to the controller, which is repeated if the connection fails.
    pub fn call<W>(
        &mut self,
        patience: Patience,
        mut call: impl AsyncFnMut(Controller) -> Result<Response<W>, Status>,
    ) -> Result<W> {
        let reply = self.client.controller(patience, async |controller| call(controller).await);
        Ok(reply.map_err(call_failure)?.into_inner())
    }

    pub fn ping(&mut self, patience: Patience) -> Result<Pong> {
        Ok(Pong::from_wire(self.call(patience, async |mut controller| controller.ping(pb::Empty {}).await)?)?)
    }

    pub fn view(&mut self) -> Result<ClusterView> {
        let view =
            self.call(Patience::Restart, async |mut controller| controller.show_cluster(pb::Empty {}).await);
        Ok(ClusterView::from_wire(view?)?)
    }

    /// The view, for a command that cannot do without these parts of it.
    pub fn view_of(&mut self, needed: &[Private]) -> Result<ClusterView> {
        let view = self.view()?;
        match needed.iter().find(|kind| view.withheld.contains(kind)) {
            Some(kind) => {
                Err(RejectionKind::AccessDenied.because(format!("PrivateData hides the {kind}")).into())
            }
            None => Ok(view),
        }
    }

    pub fn reservations(&mut self) -> Result<Vec<ReservationView>> {
        let list = self
            .call(Patience::Restart, async |mut controller| controller.list_reservations(pb::Empty {}).await);
        Ok(ReservationList::from_wire(list?)?.reservations)
    }

    pub fn config(&mut self) -> Result<ConfigView> {
        let view =
            self.call(Patience::Restart, async |mut controller| controller.show_config(pb::Empty {}).await);
        Ok(ConfigView::from_wire(view?)?)
    }

    pub fn topology(&mut self) -> Result<Topology> {
        let found =
            self.call(Patience::Restart, async |mut controller| controller.show_topology(pb::Empty {}).await);
        Ok(Topology::from_wire(found?)?)
    }

    pub fn jobs(&mut self, query: &JobQuery) -> Result<Vec<JobView>> {
        let query: pb::JobQuery = query.to_wire();
        // Each page is converted as it comes, so that the next can use its memory.
        let jobs = self.client.controller(Patience::Restart, async |mut controller| {
            let (mut pages, mut jobs) = (controller.list_jobs(query.clone()).await?.into_inner(), Vec::new());
            while let Some(page) = pages.message().await? {
                match JobPage::from_wire(page) {
                    Ok(page) => jobs.extend(page.jobs),
                    Err(damaged) => return Ok(Err(damaged)),
                }
            }
            Ok(Ok(jobs))
        });
        Ok(jobs.map_err(call_failure)??)
    }

    /// The steps that have not ended, of the jobs that the query selects.
    pub fn steps(&mut self, query: &JobQuery) -> Result<Vec<StepView>> {
        let query: pb::JobQuery = query.to_wire();
        let pages = self.client.steps(Patience::Restart, async |mut steps| {
            sluice_rpc::client::read_all(steps.list_steps(query.clone()).await?).await
        });
        let mut steps = Vec::new();
        for page in pages.map_err(call_failure)? {
            steps.extend(StepPage::from_wire(page)?.steps);
        }
        Ok(steps)
    }

    pub fn command_jobs(&mut self, filter: JobFilter, action: JobAction) -> Result<JobOutcomes> {
        // An empty filter would match every job.
        ensure!(filter != JobFilter::default(), "No job identification provided");
        let command: pb::JobCommand = JobCommand { request: request_id()?, filter, action }.to_wire();
        let outcomes = self
            .call(Patience::Restart, async |mut controller| controller.command_jobs(command.clone()).await);
        Ok(JobOutcomes::from_wire(outcomes?)?)
    }
}

pub fn call_failure(error: CallError) -> anyhow::Error {
    match error {
        CallError::Rejected(rejection) => rejection.into(),
        other => other.into(),
    }
}
