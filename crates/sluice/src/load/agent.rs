//! One emulated node agent. It speaks the real protocol on a connection of its own, and starts no process.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sluice_model::agent::{Order, Registration, Released, Report, StepEnded, StepOutcome};
use sluice_model::ids::{AttemptId, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::node::NodeSpec;
use sluice_model::signal::ExitStatus;
use sluice_model::view::Load;
use sluice_rpc::{FromWire, ToWire, pb, services};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

use super::fleet::Shared;

/// The pauses between tries to connect, which are noded's.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Granted,
    /// Its script is running here.
    Running,
    /// Its script has ended here.
    Ended,
    /// Its script was on another node, and this one was told to let go.
    Released,
}

pub struct Attempt {
    pub id: AttemptId,
    pub gpus: IndexSet,
    pub stage: Stage,
    /// Whether it ended as soon as it started.
    pub is_quick: bool,
}

impl Attempt {
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Released)
    }
}

pub struct Node {
    pub registration: Registration,
    /// Those that the controller has not told it to forget.
    pub attempts: Vec<Attempt>,
    /// `None` unless it is registered. It holds at most two reports for each attempt.
    pub link: Option<mpsc::UnboundedSender<pb::Report>>,
}

impl Node {
    pub fn new(spec: &NodeSpec, configuration: u64) -> Self {
        let mut gpus = spec.configured_gpus();
        let (count, cores) = (gpus.len() as u32, spec.hardware.cores_per_socket);
        for (gpu, position) in gpus.iter_mut().zip(0..) {
            let socket = position * spec.hardware.sockets / count;
            gpu.uuid = Some(format!("GPU-{:032x}", fastrand::u128(..)));
            gpu.cores = (socket * cores..(socket + 1) * cores).collect();
        }
        let (node, hardware) = (spec.name.clone(), spec.hardware);
        let registration =
            Registration { node, incarnation: 1, hardware, gpus, configuration, ..Registration::default() };
        Self { registration, attempts: Vec::new(), link: None }
    }

    /// A report that finds no link is repeated on the next.
    pub fn send(&self, report: &Report) {
        if let Some(link) = &self.link {
            let _ = link.send(report.to_wire());
        }
    }

    pub fn release(&self, attempt: AttemptId) {
        self.send(&Report::Released(Released { attempt, epilog_failed: false }));
    }

    /// Says all that there is to say of an attempt that is over.
    pub fn report(&self, attempt: &Attempt) {
        if attempt.stage == Stage::Ended {
            self.send(&Report::StepEnded(Box::new(StepEnded {
                attempt: attempt.id,
                step: StepId::Batch,
                outcome: StepOutcome::Exited(ExitStatus::SUCCESS),
                ended: SystemTime::now().into(),
                usage: None,
            })));
        }
        if attempt.is_over() {
            self.release(attempt.id);
        }
    }

    /// Ends the attempt at this position, with success if its script is here.
    pub fn end(&mut self, position: usize) {
        let attempt = &mut self.attempts[position];
        attempt.stage = match attempt.stage {
            Stage::Running | Stage::Ended => Stage::Ended,
            Stage::Granted | Stage::Released => Stage::Released,
        };
        self.report(&self.attempts[position]);
    }
}

/// Keeps the node at this position registered, for ever.
pub async fn run(fleet: Arc<Shared>, position: usize, channel: Channel) {
    let mut retry = FIRST_RETRY;
    loop {
        let Err(cause) = converse(&fleet, position, channel.clone()).await;
        let was_registered = fleet.lock().disconnect(position, &cause);
        retry = if was_registered { FIRST_RETRY } else { LONGEST_RETRY.min(retry * 3 / 2) };
        sleep(retry).await;
    }
}

async fn converse(fleet: &Shared, position: usize, channel: Channel) -> Result<std::convert::Infallible> {
    let (link, reports) = mpsc::unbounded_channel();
    link.send(Report::Register(fleet.lock().registration(position).into()).to_wire())?;
    let mut orders =
        services::agents_client(channel).attach(UnboundedReceiverStream::new(reports)).await?.into_inner();
    let read = |order: Option<pb::Order>| anyhow::Ok(Order::from_wire(order.context("the stream ended")?)?);
    let Order::Welcome(welcome) = read(orders.message().await?)? else { anyhow::bail!("no welcome came") };
    fleet.lock().welcome(position, welcome.store, link.clone());
    let period = Duration::from_millis(welcome.heartbeat_ms.max(1).into());
    let mut heartbeat = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
    loop {
        tokio::select! {
            order = orders.message() => fleet.lock().obey(position, read(order?)?),
            _ = heartbeat.tick() => {
                let load = Load { cpu_load: fastrand::f64(), free_memory_mb: fastrand::u64(..1 << 20) };
                link.send(Report::Heartbeat(load).to_wire())?;
            }
        }
    }
}
