//! Serves a daemon's routes on its local socket and on mutual TLS, marking each request with its origin.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sluice_model::ids::{Gid, Uid};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;
use tracing::{debug, warn};

use crate::client::causes;
use crate::identity::{Origin, User};
use crate::keys::{Credentials, Facts, Revocations};
use crate::line::Line;
use crate::local::{Daemon, Folder};
use crate::quota::{Metered, Quota};
use crate::refusals::Refusals;
use crate::tls::{self, HANDSHAKE_TIMEOUT, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT};
use crate::{CONNECTION_WINDOW_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES};

/// Calls at a time on a command's connection, and on a daemon's, which carries a whole host's.
const MAX_LOCAL_CALLS: u32 = 8;
const MAX_REMOTE_CALLS: u32 = 1 << 16;
/// What one user's unfinished requests may hold, and all users'.
const MAX_USER_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
const MAX_USERS_BYTES: usize = 4 * MAX_USER_BYTES;
/// How long replies on their way get when the server stops.
const STOP_GRACE: Duration = Duration::from_millis(250);
/// `accept` fails when descriptors or memory run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves in the background of the current tokio runtime until it is stopped or dropped.
pub struct Server {
    routes: Routes,
    request_bytes: Arc<Quota<Uid>>,
    stop: watch::Sender<()>,
}

/// What each of a server's tasks holds.
#[derive(Clone)]
struct Serving {
    routes: Routes,
    request_bytes: Arc<Quota<Uid>>,
    stop: watch::Receiver<()>,
}

impl Server {
    /// The same routes can face both ways: [`crate::caller`] and [`crate::peer`] tell requests apart.
    pub fn new(routes: Routes) -> Self {
        let request_bytes = Quota::new(MAX_USER_BYTES, MAX_USERS_BYTES);
        Self { routes: routes.prepare(), request_bytes, stop: watch::Sender::new(()) }
    }

    /// Serves this host's commands, on `daemon`'s socket for the cluster that `conf_file` describes.
    pub fn listen_local(&self, conf_file: &Path, daemon: Daemon<'_>) -> io::Result<()> {
        let folder = Folder::create(conf_file)?;
        let (listener, lock) = folder.bind(daemon)?;
        listener.set_nonblocking(true)?;
        let accepting = self.serving().accept_local(UnixListener::from_std(listener)?, folder.sole_user());
        self.until_stopped(async move {
            let _lock = lock;
            accepting.await;
        });
        Ok(())
    }

    /// Serves one user's processes on a socket of the caller's.
    pub fn listen_for(&self, user: Uid, listener: UnixListener) {
        self.until_stopped(self.serving().accept_local(listener, Some(user)));
    }

    /// Serves other daemons, which must show a certificate of this cluster that is not revoked.
    pub fn listen_tls(&self, listener: std::net::TcpListener, credentials: &Credentials) -> io::Result<()> {
        let acceptor = tls::acceptor(credentials).map_err(io::Error::other)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        self.until_stopped(self.serving().accept_remote(listener, acceptor, credentials.revocations()));
        Ok(())
    }

    /// Takes no more calls, and gives those under way a moment to be answered.
    pub async fn stop(self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }

    fn serving(&self) -> Serving {
        Serving {
            routes: self.routes.clone(),
            request_bytes: Arc::clone(&self.request_bytes),
            stop: self.stop.subscribe(),
        }
    }

    fn until_stopped(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut stop = self.stop.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = work => {}
                _ = stop.changed() => {}
            }
        });
    }
}

impl Serving {
    async fn accept_local(self, listener: UnixListener, sole_user: Option<Uid>) {
        let quota = Quota::share_of_descriptors(5);
        loop {
            let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
            let Ok(process) = stream.peer_cred() else { continue };
            let user = User { uid: Uid(process.uid()), gid: Gid(process.gid()) };
            if sole_user.is_some_and(|uid| uid != user.uid) {
                continue;
            }
            // A command whose connection is closed tries again, so a full quota is back-pressure.
            let Some(slot) = quota.admit(user.uid) else {
                debug!("user {} has too many connections", user.uid);
                continue;
            };
            let serving = self.clone();
            tokio::spawn(async move {
                let _slot = slot;
                serving.serve(stream, Origin::Local(user), None).await;
            });
        }
    }

    async fn accept_remote(
        self,
        listener: TcpListener,
        acceptor: TlsAcceptor,
        revoked: watch::Receiver<Revocations>,
    ) {
        let (strangers, hosts) = (Quota::share_of_descriptors(16), Quota::share_of_descriptors(2));
        let refusals = Arc::new(Refusals::default());
        loop {
            let Some((stream, address)) = accepted(listener.accept().await).await else { continue };
            let Some(stranger) = strangers.admit(address.ip()) else { continue };
            let (mut serving, acceptor, hosts) = (self.clone(), acceptor.clone(), Arc::clone(&hosts));
            let (refusals, mut revoked) = (Arc::clone(&refusals), revoked.clone());
            tokio::spawn(async move {
                let greeted = tokio::select! {
                    greeted = handshake(&acceptor, stream) => greeted,
                    _ = serving.stop.changed() => return,
                };
                let is_good = |facts: &Facts| !revoked.borrow().covers(facts);
                match greeted {
                    Ok((stream, Some(facts))) if is_good(&facts) => {
                        drop(stranger);
                        let Some(_slot) = hosts.admit(facts.peer.host.clone()) else {
                            return warn!("{} has too many connections", facts.peer.host);
                        };
                        let (origin, facts) = (Origin::Daemon(facts.peer.clone()), Arc::new(facts));
                        tokio::select! {
                            () = serving.serve(stream, origin, Some(facts.clone())) => {}
                            Ok(_) = revoked.wait_for(|revoked| revoked.covers(&facts)) => {}
                        }
                    }
                    // It keeps its place among the strangers, and has a moment to join or to hear why it is refused.
                    Ok((stream, facts)) => {
                        let origin = facts.map_or(Origin::Stranger, |facts| Origin::Revoked(facts.peer));
                        if let Origin::Revoked(peer) = &origin {
                            let why = format!("the {} certificate of {} is revoked", peer.role, peer.host);
                            refusals.log(address.ip(), &io::Error::other(why));
                        }
                        let _ = timeout(HANDSHAKE_TIMEOUT, serving.serve(stream, origin, None)).await;
                    }
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        refusals.log(address.ip(), &error);
                    }
                    Err(error) => debug!("no handshake with {address}: {}", causes(&error)),
                }
            });
        }
    }

    async fn serve(
        mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: Origin,
        certificate: Option<Arc<Facts>>,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .auto_date_header(false);
        match origin {
            Origin::Local(_) => builder.max_concurrent_streams(MAX_LOCAL_CALLS),
            Origin::Stranger | Origin::Revoked(_) => builder.max_concurrent_streams(1),
            _ => builder
                .max_concurrent_streams(MAX_REMOTE_CALLS)
                .timer(TokioTimer::new())
                .keep_alive_interval(KEEP_ALIVE_INTERVAL)
                .keep_alive_timeout(KEEP_ALIVE_TIMEOUT),
        };
        let is_stopping = watch::Sender::new(false);
        let line =
            Line { is_stopping: is_stopping.subscribe(), is_local: matches!(origin, Origin::Local(_)) };
        let service = service_fn(move |mut request: http::Request<Incoming>| {
            if let Some(refusal) = origin.refusal(request.uri().path()) {
                return Either::Left(std::future::ready(Ok(refusal.into_http())));
            }
            let origin = origin.of_request(request.headers_mut());
            let mut request = request.map(|body| match &origin {
                Origin::Local(user) | Origin::Relayed(_, Some(user)) => {
                    Body::new(Metered { body, slot: self.request_bytes.empty_slot(user.uid) })
                }
                _ => Body::new(body),
            });
            request.extensions_mut().insert(origin);
            request.extensions_mut().insert(line.clone());
            if let Some(certificate) = &certificate {
                request.extensions_mut().insert(Arc::clone(certificate));
            }
            Either::Right(self.routes.clone().oneshot(request))
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => {}
            _ = self.stop.changed() => {
                is_stopping.send_replace(true);
                connection.as_mut().graceful_shutdown();
                let _ = timeout(STOP_GRACE, connection).await;
            }
        }
    }
}

pub(crate) async fn accepted<T>(result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        warn!("cannot accept a connection: {error}");
        sleep(ACCEPT_PAUSE).await;
    }
    result.ok()
}

async fn handshake(
    acceptor: &TlsAcceptor,
    stream: TcpStream,
) -> io::Result<(TlsStream<TcpStream>, Option<Facts>)> {
    stream.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let nameless = || io::Error::new(io::ErrorKind::InvalidData, "its certificate names no host and role");
    let facts = shown.map(|certificate| Facts::of(certificate).ok_or_else(nameless)).transpose()?;
    Ok((stream, facts))
}
