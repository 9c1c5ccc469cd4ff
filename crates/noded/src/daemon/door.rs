//! The node's port, where srun, sattach, sstat and sbcast connect and show their permits.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use sluice_model::node::NodeSpec;
use sluice_rpc::keys::Credentials;
use sluice_rpc::link::{self, Admitted, Gate};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::greetings::Greetings;

/// Connections that have proved nothing, or are being refused. The oldest makes room for the next.
const MAX_STRANGERS: usize = 1024;
const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// What is read from a command that was refused, while it reads why.
const MAX_BYTES_AFTER_REFUSAL: u64 = 64 << 10;
/// After `accept` has failed, as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Gives a socket that listens for the node.
pub type Listen = Box<dyn Fn(&NodeSpec) -> io::Result<std::net::TcpListener>>;

/// A command with a genuine permit for this node.
pub struct Caller {
    pub admitted: Admitted,
    pub socket: std::net::TcpStream,
    /// What the node proves itself with.
    pub own_pem: String,
}

impl Caller {
    /// The permit, and the node's key.
    pub fn link(&self) -> (&Admitted, &str) {
        (&self.admitted, &self.own_pem)
    }
}

struct Porter {
    gate: Gate,
    credentials: Credentials,
    greetings: Greetings,
}

pub struct Door {
    listener: TcpListener,
    bound: SocketAddr,
    porter: Arc<Porter>,
    strangers: JoinSet<Option<Caller>>,
    oldest_first: VecDeque<AbortHandle>,
    paused_until: Option<Instant>,
}

fn bind(listen: &Listen, node: &NodeSpec) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let listener = listen(node)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        io::Result::Ok((TcpListener::from_std(listener)?, bound))
    };
    bind().with_context(|| format!("cannot listen for srun on port {}, the Port of {}", node.port, node.name))
}

impl Door {
    pub fn open(listen: &Listen, node: &NodeSpec, credentials: &Credentials) -> anyhow::Result<Self> {
        let ((listener, bound), porter) = (bind(listen, node)?, Porter::new(node, credentials)?);
        let (strangers, oldest_first, paused_until) = Default::default();
        Ok(Self { listener, bound, porter, strangers, oldest_first, paused_until })
    }

    /// On failure the old port stays open.
    pub fn move_to(&mut self, listen: &Listen, node: &NodeSpec) -> anyhow::Result<()> {
        (self.listener, self.bound) = bind(listen, node)?;
        Ok(())
    }

    pub fn renew_keys(&mut self, node: &NodeSpec, credentials: &Credentials) -> anyhow::Result<()> {
        self.porter = Porter::new(node, credentials)?;
        Ok(())
    }

    /// Where commands reach the node.
    pub fn address(&self, node: &NodeSpec) -> (String, u32) {
        let ip = self.bound.ip();
        (if ip.is_unspecified() { node.address.clone() } else { ip.to_string() }, self.bound.port().into())
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Caller {
        loop {
            let accept = async {
                if let Some(until) = self.paused_until {
                    tokio::time::sleep_until(until).await;
                }
                self.listener.accept().await
            };
            tokio::select! {
                biased;
                Some(greeted) = self.strangers.join_next() => if let Ok(Some(caller)) = greeted {
                    return caller;
                },
                accepted = accept => {
                    self.paused_until = accepted.is_err().then(|| Instant::now() + ACCEPT_PAUSE);
                    if let Ok((socket, from)) = accepted {
                        self.attend(self.porter.clone().greet(socket, from));
                    }
                }
            }
        }
    }

    pub fn refuse(&mut self, caller: Caller, why: String) {
        debug!("refused a command of uid {}: {why}", caller.admitted.permit().user);
        if let Ok(socket) = TcpStream::from_std(caller.socket) {
            self.attend(async move { refuse(socket, &why).await });
        }
    }

    fn attend(&mut self, work: impl Future<Output = Option<Caller>> + Send + 'static) {
        self.oldest_first.retain(|stranger| !stranger.is_finished());
        if self.oldest_first.len() >= MAX_STRANGERS {
            self.oldest_first.pop_front().iter().for_each(AbortHandle::abort);
        }
        let bounded = async { timeout(GREETING_LIMIT, work).await.ok().flatten() };
        self.oldest_first.push_back(self.strangers.spawn(bounded));
    }
}

impl Porter {
    fn new(node: &NodeSpec, credentials: &Credentials) -> io::Result<Arc<Self>> {
        let (gate, greetings) = (Gate::new(credentials, &node.name)?, Greetings::default());
        Ok(Arc::new(Self { gate, credentials: credentials.clone(), greetings }))
    }

    async fn greet(self: Arc<Self>, mut socket: TcpStream, from: SocketAddr) -> Option<Caller> {
        match self.admit(&mut socket).await {
            Ok(admitted) => Some(Caller {
                admitted,
                socket: socket.into_std().ok()?,
                own_pem: self.credentials.own_pem(),
            }),
            Err(why) => {
                debug!("refused a connection from {from}: {why}");
                refuse(socket, &why.to_string()).await
            }
        }
    }

    async fn admit(&self, socket: &mut TcpStream) -> anyhow::Result<Admitted> {
        let greeting = self.greetings.read(socket).await?;
        self.gate.admit(&greeting, SystemTime::now().into()).map_err(anyhow::Error::msg)
    }
}

async fn refuse(mut socket: TcpStream, why: &str) -> Option<Caller> {
    socket.write_all(&link::refusal(why)).await.ok()?;
    socket.shutdown().await.ok()?;
    tokio::io::copy(&mut socket.take(MAX_BYTES_AFTER_REFUSAL), &mut tokio::io::sink()).await.ok()?;
    None
}
