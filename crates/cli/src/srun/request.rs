//! Asks the controller for a step, and waits until the job has room for it.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use sluice_model::ids::StepId;
use sluice_model::step::{StepAsk, StepNews, StepOrigin, StepRequest};
use sluice_rpc::client::Steps;
use sluice_rpc::link::{Dialer, StepKey};
use sluice_rpc::{ToWire, pb};
use tonic::{Response, Status, Streaming};

use super::NAME;
use crate::allocation::feed::{Feed, Followed};
use crate::allocation::job;
use crate::links::wait_readable;
use crate::session;
use crate::signals::Signals;

/// Steps often queue behind each other on purpose, so a short wait goes unmentioned.
const QUIET_WAIT: Duration = Duration::from_secs(10);

/// `--immediate` ran out, which has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("Unable to create step for job {0}: Requested nodes are busy")]
pub struct Busy(String);

pub struct Granted {
    pub dialer: Dialer,
    /// The step lives only as long as this call is open.
    pub news: Feed<StepNews>,
    pub has_waited: bool,
}

struct Request {
    request: StepRequest,
    granted: Arc<OnceLock<StepId>>,
}

impl Followed for Request {
    type Wire = pb::StepNews;
    type News = StepNews;

    async fn call(&self, mut steps: Steps) -> Result<Response<Streaming<pb::StepNews>>, Status> {
        let request: pb::StepRequest =
            StepRequest { resumed: self.granted.get().copied(), ..self.request.clone() }.to_wire();
        steps.run_step(request).await
    }

    fn hear(&mut self, news: &StepNews) -> bool {
        *news == StepNews::Ended
    }
}

pub fn request(
    parts: Vec<StepAsk>,
    submit_line: String,
    patience: Option<Duration>,
    quiet: bool,
    signals: &Signals,
) -> Result<Granted> {
    let (key, job) = (StepKey::generate()?, parts[0].job.id);
    let origin = StepOrigin { host: job::short_host_name()?, pid: std::process::id(), submit_line };
    let request =
        StepRequest { request: session::request_id()?, parts, key: key.public(), origin, resumed: None };
    let granted = Arc::default();
    let news = Feed::follow(NAME, Request { request, granted: Arc::clone(&granted) })?;
    let give_up_at = patience.map(|patience| Instant::now() + patience);
    let mut mention_at = (!quiet).then(|| Instant::now() + QUIET_WAIT);
    let mut hindrance = None;
    loop {
        let deadline = give_up_at.into_iter().chain(mention_at).min().filter(|_| hindrance.is_some());
        wait_readable(&[news.as_fd(), signals.as_fd()], deadline)?;
        if let Some(signal) = signals.take_fatal() {
            bail!("Cancelled pending job step with signal {}", signal as i32);
        }
        let mut arrived = news.take().into_iter();
        while let Some(item) = arrived.next() {
            match item? {
                StepNews::Waiting(why) => hindrance = Some(why),
                StepNews::Created(ticket) => {
                    news.put_back(arrived);
                    let dialer = Dialer::new(key, *ticket)?;
                    dialer.permit().parts.first().map(|part| granted.set(part.step));
                    return Ok(Granted { dialer, news, has_waited: hindrance.is_some() });
                }
                StepNews::Message(text) => session::note(format_args!("{NAME}: {text}")),
                StepNews::NodeLost(_) | StepNews::Preempted | StepNews::Terminating(_) => {}
                StepNews::Ended => {
                    return Err(anyhow!(
                        "Unable to create step for job {job}: it ended before it could start"
                    ));
                }
            }
        }
        let Some(why) = &hindrance else { continue };
        if give_up_at.is_some_and(|when| when <= Instant::now()) {
            return Err(Busy(job.to_string()).into());
        }
        if mention_at.take_if(|when| *when <= Instant::now()).is_some() {
            session::note(format_args!(
                "{NAME}: Job {job} step creation temporarily disabled, retrying ({why})"
            ));
        }
    }
}
