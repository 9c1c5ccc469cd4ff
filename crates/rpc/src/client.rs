//! A command's connection to its cluster: plain HTTP/2 on a local socket, retried while a daemon restarts.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sluice_model::dataset::{DataFile, ManifestPage, Version, VersionId};
use sluice_model::rejection::Rejection;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::body::Body;
use tonic::{Code, Status, Streaming};

use crate::local::{Daemon, find};
use crate::pb::accounting_client::AccountingClient;
use crate::pb::controller_client::ControllerClient;
use crate::pb::membership_client::MembershipClient;
use crate::pb::steps_client::StepsClient;
use crate::pb::survey_client::SurveyClient;
use crate::{CONNECTION_WINDOW_BYTES, FromWire, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES, ToWire, pb, status};

/// Names the one socket to use, in place of finding it from slurm.conf.
pub const SOCKET_VARIABLE: &str = "SLUICE_SOCKET";

const RESTART_WAIT: Duration = Duration::from_secs(60);
const SINGLE_TRY_WAIT: Duration = Duration::from_secs(5);
/// A shorter outage is not worth a word to the user.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub type Controller = ControllerClient<Connection>;
pub type Steps = StepsClient<Connection>;
pub type Membership = MembershipClient<Connection>;
pub type Accounting = AccountingClient<Connection>;

/// How long a call may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// One try of a few seconds, to learn whether the daemon is up.
    Once,
    /// Up to a minute, retries included: enough for a restart.
    Restart,
    /// For calls that wait by design: as long as the cluster has a socket on this host.
    Unlimited,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Rejected(Rejection),
    /// No daemon answered. A request that was sent may or may not have taken effect.
    #[error("Unable to contact {daemon}: {why}")]
    Unreachable { daemon: &'static str, why: String },
    #[error("{0}")]
    Failed(String),
}

enum Target {
    Cluster(PathBuf),
    Socket(PathBuf),
}

/// Blocking calls to the daemons. It connects at the first call and keeps the connection.
pub struct Client {
    runtime: Runtime,
    link: Link,
}

struct Link {
    target: Target,
    /// Starts the line that tells the user of a wait; without it, nothing is said.
    program: Option<String>,
    cluster: Option<HeaderValue>,
    held: Option<(Daemon<'static>, Connection)>,
    /// Whether a reply has begun in the current try.
    has_reply: Arc<AtomicBool>,
}

impl Client {
    /// For the command `program`, of the cluster that `conf_file` describes.
    pub fn new(program: &str, conf_file: &Path) -> io::Result<Self> {
        let target = match std::env::var_os(SOCKET_VARIABLE).filter(|socket| !socket.is_empty()) {
            Some(socket) => Target::Socket(socket.into()),
            None => Target::Cluster(conf_file.into()),
        };
        Self::to(target, Some(program.into()))
    }

    /// A client of one socket, that waits silently.
    pub fn at(socket: &Path) -> io::Result<Self> {
        Self::to(Target::Socket(socket.into()), None)
    }

    fn to(target: Target, program: Option<String>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self {
            runtime,
            link: Link { target, program, cluster: None, held: None, has_reply: Arc::default() },
        })
    }

    /// Sends the controller's calls to this cluster, or with `None` to the host's own.
    pub fn choose_cluster(&mut self, name: Option<&str>) {
        // What fits in no header is no cluster's name.
        let value =
            |name: &str| HeaderValue::from_bytes(name.as_bytes()).unwrap_or(HeaderValue::from_static("?"));
        (self.link.cluster, self.link.held) = (name.map(value), None);
    }

    /// Runs `call`, from its start again whenever the connection fails. So it must repeat its request
    /// id, and gather a stream ([`read_all`]) instead of printing it as it comes.
    pub fn controller<T>(
        &mut self,
        patience: Patience,
        mut call: impl AsyncFnMut(Controller) -> Result<T, Status>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(self.link.call(Daemon::Controller, patience, async |connection| {
            call(Controller::with_origin(connection, origin()).max_decoding_message_size(MAX_MESSAGE_BYTES))
                .await
        }))
    }

    /// As [`Self::controller`].
    pub fn steps<T>(
        &mut self,
        patience: Patience,
        mut call: impl AsyncFnMut(Steps) -> Result<T, Status>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(self.link.call(Daemon::Controller, patience, async |connection| {
            call(Steps::with_origin(connection, origin()).max_decoding_message_size(MAX_MESSAGE_BYTES)).await
        }))
    }

    /// As [`Self::controller`].
    pub fn membership<T>(
        &mut self,
        patience: Patience,
        mut call: impl AsyncFnMut(Membership) -> Result<T, Status>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(self.link.call(Daemon::Controller, patience, async |connection| {
            call(Membership::with_origin(connection, origin()).max_decoding_message_size(MAX_MESSAGE_BYTES))
                .await
        }))
    }

    /// How each controller stands. Empty unless there are several.
    pub fn survey(&mut self) -> Result<Vec<pb::ControllerProbe>, CallError> {
        self.runtime.block_on(self.link.call(Daemon::Controller, Patience::Once, async |connection| {
            match SurveyClient::with_origin(connection, origin()).list_controllers(pb::Empty {}).await {
                Err(status) if status.code() == Code::Unimplemented => Ok(Vec::new()),
                listed => Ok(listed?.into_inner().controllers),
            }
        }))
    }

    /// As [`Self::controller`].
    pub fn accounting<T>(
        &mut self,
        patience: Patience,
        mut call: impl AsyncFnMut(Accounting) -> Result<T, Status>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(self.link.call(Daemon::Accounting, patience, async |connection| {
            call(Accounting::with_origin(connection, origin()).max_decoding_message_size(MAX_MESSAGE_BYTES))
                .await
        }))
    }

    /// A version of a dataset, with all its files.
    pub fn manifest(
        &mut self,
        patience: Patience,
        id: VersionId,
    ) -> Result<(Version, Vec<DataFile>), CallError> {
        self.accounting(patience, async |mut dbd| {
            let mut pages = dbd.read_manifest(ToWire::<pb::VersionId>::to_wire(&id)).await?.into_inner();
            let (mut version, mut files) = (None, Vec::new());
            while let Some(page) = pages.message().await? {
                let page = ManifestPage::from_wire(page)?;
                version = version.or(page.version);
                files.extend(page.files);
            }
            let is_whole = |version: &Version| {
                version.files == files.len() as u64 && files.iter().all(DataFile::is_well_formed)
            };
            let version = version
                .filter(is_whole)
                .ok_or_else(|| Status::data_loss("its list of files is not whole"))?;
            Ok((version, files))
        })
    }
}

/// Every message of a streamed reply.
pub async fn read_all<T>(reply: tonic::Response<Streaming<T>>) -> Result<Vec<T>, Status> {
    let (mut stream, mut messages) = (reply.into_inner(), Vec::new());
    while let Some(message) = stream.message().await? {
        messages.push(message);
    }
    Ok(messages)
}

/// Why one try failed.
enum Failure {
    /// Worth trying again.
    Passing(String),
    Final(CallError),
}

impl Link {
    async fn call<T>(
        &mut self,
        daemon: Daemon<'static>,
        patience: Patience,
        mut call: impl AsyncFnMut(Connection) -> Result<T, Status>,
    ) -> Result<T, CallError> {
        let limit = match patience {
            Patience::Once => SINGLE_TRY_WAIT,
            Patience::Restart => RESTART_WAIT,
            Patience::Unlimited => Duration::MAX,
        };
        let mut last_failure = None::<String>;
        let (mut program, has_reply) = (self.program.clone(), Arc::clone(&self.has_reply));
        let mut tell_once = |why: &Option<String>| {
            if let Some(program) = program.take() {
                let why = why.as_deref().unwrap_or("no answer yet");
                let _ = writeln!(io::stderr(), "{program}: waiting for {}: {why}", title(daemon));
            }
        };
        let overdue = Instant::now() + QUIET_WAIT;
        let retrying = async {
            let (mut pause, mut paused) = (FIRST_PAUSE, Duration::ZERO);
            loop {
                has_reply.store(false, Ordering::Relaxed);
                let mut trying = pin!(self.try_once(daemon, &mut call));
                let outcome = match timeout_at(overdue, trying.as_mut()).await {
                    Ok(outcome) => outcome,
                    Err(_) => {
                        // A daemon that is frozen or cut off fails no try: it is only silent.
                        if patience == Patience::Restart && !has_reply.load(Ordering::Relaxed) {
                            tell_once(&last_failure);
                        }
                        trying.await
                    }
                };
                match outcome {
                    Ok(answer) => return Ok(answer),
                    Err(Failure::Final(error)) => return Err(error),
                    Err(Failure::Passing(why)) if patience == Patience::Once => {
                        return Err(unreachable(daemon, why));
                    }
                    Err(Failure::Passing(why)) => last_failure = Some(why),
                }
                if paused >= QUIET_WAIT {
                    tell_once(&last_failure);
                }
                sleep(pause).await;
                (pause, paused) = (LONGEST_PAUSE.min(pause * 2), paused + pause);
            }
        };
        let outcome = timeout(limit, retrying).await;
        let silence = || format!("no answer in {} s", limit.as_secs());
        outcome.unwrap_or_else(|_| Err(unreachable(daemon, last_failure.unwrap_or_else(silence))))
    }

    async fn try_once<T>(
        &mut self,
        daemon: Daemon<'static>,
        call: &mut impl AsyncFnMut(Connection) -> Result<T, Status>,
    ) -> Result<T, Failure> {
        let connection = match self.held.take() {
            Some((held, connection)) if held == daemon && !connection.sender.is_closed() => connection,
            _ => self.connect(daemon).await?,
        };
        let outcome = call(connection.clone()).await.map_err(classify);
        if !matches!(outcome, Err(Failure::Passing(_))) {
            self.held = Some((daemon, connection));
        }
        outcome
    }

    async fn connect(&self, daemon: Daemon<'static>) -> Result<Connection, Failure> {
        let hopeless = |why| Failure::Final(unreachable(daemon, why));
        let socket = match &self.target {
            Target::Socket(socket) => socket.clone(),
            Target::Cluster(file) => find(file)
                .and_then(|folder| folder.way_to(daemon))
                .ok_or_else(|| hopeless(no_cluster(file)))?,
        };
        let stream = UnixStream::connect(&socket).await.map_err(|error| {
            let why = format!("{}: {error}", socket.display());
            match error.kind() {
                io::ErrorKind::ConnectionRefused | io::ErrorKind::WouldBlock => Failure::Passing(why),
                _ => hopeless(why),
            }
        })?;
        let (sender, driver) = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(1 << 20)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| Failure::Passing(causes(&error)))?;
        tokio::spawn(driver);
        Ok(Connection { sender, cluster: self.cluster.clone(), has_reply: Arc::clone(&self.has_reply) })
    }
}

fn classify(status: Status) -> Failure {
    if let Some(rejection) = status::rejection(&status) {
        return Failure::Final(CallError::Rejected(rejection));
    }
    match (status.source(), status.code()) {
        // Only an error of this end's transport has a source.
        (Some(source), _) => Failure::Passing(causes(source)),
        (None, Code::Unavailable | Code::Unknown | Code::Cancelled) => {
            Failure::Passing(status.message().into())
        }
        (None, code) if status.message().is_empty() => Failure::Final(CallError::Failed(code.to_string())),
        (None, _) => Failure::Final(CallError::Failed(status.message().into())),
    }
}

fn no_cluster(conf_file: &Path) -> String {
    match std::fs::metadata(conf_file) {
        Ok(_) => format!(
            "no Sluice daemon runs on this host for {}; a login host needs noded",
            conf_file.display()
        ),
        Err(error) => {
            format!("{}: {error}; set SLURM_CONF, or start a cluster with `sluice up`", conf_file.display())
        }
    }
}

fn title(daemon: Daemon<'_>) -> &'static str {
    if daemon == Daemon::Accounting { "the accounting daemon" } else { "slurm controller" }
}

fn unreachable(daemon: Daemon<'_>, why: String) -> CallError {
    CallError::Unreachable { daemon: title(daemon), why }
}

fn origin() -> Uri {
    Uri::from_static("http://localhost")
}

/// An error and what lies beneath it, each said once.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut texts: Vec<String> =
        std::iter::successors(Some(error), |&error| error.source()).filter_map(plain).collect();
    texts.dedup();
    texts.join(": ")
}

/// One error's own words, without what its library adds for programmers.
fn plain(error: &(dyn Error + 'static)) -> Option<String> {
    match error.downcast_ref::<Status>() {
        Some(status) if status.source().is_some() => None,
        Some(status) if status.message().is_empty() => Some(status.code().to_string()),
        Some(status) => Some(status.message().into()),
        // rustls words a peer's plain exit as a warning, with a link to its manual.
        None if error.to_string().contains("close_notify") => {
            Some("the other end closed the connection".into())
        }
        None => Some(error.to_string()),
    }
}

/// An HTTP/2 connection on a local socket.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    cluster: Option<HeaderValue>,
    has_reply: Arc<AtomicBool>,
}

impl tower::Service<Request<Body>> for Connection {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<Response<Incoming>>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request
            .headers_mut()
            .extend(self.cluster.clone().map(|name| (crate::clusters::CLUSTER_HEADER, name)));
        let (reply, has_reply) = (self.sender.send_request(request), Arc::clone(&self.has_reply));
        Box::pin(async move { reply.await.inspect(|_| has_reply.store(true, Ordering::Relaxed)) })
    }
}
