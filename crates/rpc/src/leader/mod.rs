//! Reaches whichever of a cluster's controllers leads.
//!
//! A daemon holds a stream open to each, on which a controller says when it begins or ceases to lead. So
//! nothing polls, and a leader that has fallen silent is left the moment that its successor speaks.

mod follow;
mod until;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sluice_model::access::Role;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

pub use self::follow::{EPOCH_HEADER, Upstream};
pub use self::until::until;
use crate::client::causes;
use crate::keys::Credentials;
use crate::pb;
use crate::pb::leadership_client::LeadershipClient;
use crate::pb::survey_server::{Survey, SurveyServer};

/// Short enough for a command that tries once to hear the outcome.
const ANSWER_WAIT: Duration = Duration::from_secs(3);

struct Seat {
    host: String,
    address: String,
    port: u16,
}

/// Some of a cluster's controllers, and what this daemon shows them.
#[derive(Clone)]
pub struct Controllers {
    credentials: Credentials,
    seats: Arc<[Seat]>,
}

impl Controllers {
    /// Takes each one's host, address and port.
    pub fn new<'a>(
        credentials: &Credentials,
        all: impl IntoIterator<Item = (&'a str, &'a str, u16)>,
    ) -> Self {
        let seat = |(host, address, port): (&str, &str, u16)| Seat {
            host: host.into(),
            address: address.into(),
            port,
        };
        Self { credentials: credentials.clone(), seats: all.into_iter().map(seat).collect() }
    }

    fn channel(&self, seat: &Seat) -> io::Result<Channel> {
        crate::channel(&self.credentials, Role::Controller, &seat.address, seat.port)
    }

    /// A way to the leader, on connections of its own. Needs a tokio runtime.
    pub fn follow(&self) -> io::Result<Upstream> {
        match &*self.seats {
            [only] => Ok(self.channel(only)?.into()),
            seats => {
                let channels = seats.iter().map(|seat| Ok((seat.host.clone(), self.channel(seat)?)));
                Ok(Upstream::following(channels.collect::<io::Result<_>>()?))
            }
        }
    }

    /// Asks all at once, on new connections, and gives each one's host with its answer or why there is none.
    pub async fn ask_each<T: Send + 'static, F: Future<Output = Result<T, Status>> + Send + 'static>(
        &self,
        ask: impl Fn(LeadershipClient<Channel>) -> F,
    ) -> Vec<(String, Result<T, String>)> {
        let begin = |seat| {
            let question = self.channel(seat).map(|channel| ask(LeadershipClient::new(channel)));
            tokio::spawn(async move {
                let answer =
                    tokio::time::timeout(ANSWER_WAIT, question.map_err(|error| causes(&error))?).await;
                let silence = |_| format!("no answer in {} s", ANSWER_WAIT.as_secs());
                answer.map_err(silence)?.map_err(|status| causes(&status))
            })
        };
        let (questions, mut answers) = (Vec::from_iter(self.seats.iter().map(begin)), Vec::new());
        for (seat, question) in self.seats.iter().zip(questions) {
            answers.push((seat.host.clone(), question.await.unwrap_or_else(|error| Err(error.to_string()))));
        }
        answers
    }

    /// How each stands now.
    pub async fn probe(&self) -> Vec<pb::ControllerProbe> {
        let began = Instant::now();
        let answers = self.ask_each(|mut controller| async move {
            let standing = controller.watch(pb::Empty {}).await?.into_inner().message().await?;
            Ok((standing.ok_or_else(|| Status::unavailable("it is stopping"))?, began.elapsed()))
        });
        let probe = |(host, answer): (String, Result<(pb::Standing, Duration), String>)| {
            let (standing, failure, latency) = match answer {
                Ok((standing, latency)) => (Some(standing), String::new(), latency),
                Err(failure) => (None, failure, began.elapsed()),
            };
            pb::ControllerProbe { host, standing, failure, latency_us: latency.as_micros() as u64 }
        };
        answers.await.into_iter().map(probe).collect()
    }

    /// Answers `scontrol ping`.
    pub fn survey_server(self) -> SurveyServer<Self> {
        SurveyServer::new(self)
    }
}

#[tonic::async_trait]
impl Survey for Controllers {
    async fn list_controllers(
        &self,
        request: Request<pb::Empty>,
    ) -> Result<Response<pb::ControllerList>, Status> {
        crate::caller(&request)?;
        let controllers = if self.seats.len() > 1 { self.probe().await } else { Vec::new() };
        Ok(Response::new(pb::ControllerList { controllers }))
    }
}
