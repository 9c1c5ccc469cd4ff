//! One stream to the controller, from a registration until either side ends it.

use std::time::Duration;

use anyhow::Context;
use sluice_model::agent::{Order, Registration, Report};
use sluice_rpc::wire::release::{self, Unreadable};
use sluice_rpc::{ToWire, pb, services};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;

use super::controller::Controller;

/// Far above what a node's jobs can report at once. A full queue ends the stream.
const MAX_QUEUED_REPORTS: usize = 1 << 16;
/// A full queue holds the controller back.
const MAX_QUEUED_ORDERS: usize = 256;
const WELCOME_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a stream that was replaced may stay silent before its end is taken for granted.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Link {
    controller: Controller,
    reports: mpsc::Sender<pb::Report>,
    orders: mpsc::Receiver<anyhow::Result<Order>>,
    carrier: JoinHandle<()>,
    is_welcomed: bool,
}

impl Link {
    pub fn open(controller: Controller, registration: Registration, delay: Duration) -> Self {
        Self::start(controller, registration, delay, None)
    }

    /// Registers again with the same controller, whose address changes only when it restarts. Every order
    /// of this link comes first on the new one, since the controller repeats no signal.
    pub fn renew(self, registration: Registration) -> Self {
        Self::start(self.controller.clone(), registration, Duration::ZERO, Some(self))
    }

    fn start(
        controller: Controller,
        registration: Registration,
        delay: Duration,
        earlier: Option<Self>,
    ) -> Self {
        let peer = controller.clone();
        let (reports, outgoing) = mpsc::channel(MAX_QUEUED_REPORTS);
        let (incoming, orders) = mpsc::channel(MAX_QUEUED_ORDERS);
        let carrier = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            if let Err(error) = carry(&peer, outgoing, &incoming, earlier).await {
                // Nobody is left to tell if this fails.
                let _ = incoming.send(Err(error.context(peer.no_link()))).await;
            }
        });
        let link = Self { controller, reports, orders, carrier, is_welcomed: false };
        link.send(&Report::Register(Box::new(registration)));
        link
    }

    /// A report that does not get through is repeated on the next link.
    pub fn send(&self, report: &Report) {
        if let Err(mpsc::error::TrySendError::Full(_)) = self.reports.try_send(report.to_wire()) {
            self.close();
        }
    }

    /// `None` once the link was closed from this side, and every order that had arrived was taken. Any
    /// error but [`Unreadable`] is the link's end.
    pub async fn next(&mut self) -> Option<anyhow::Result<Order>> {
        let next = self.orders.recv().await;
        self.is_welcomed |= matches!(next, Some(Ok(Order::Welcome(_))));
        next
    }

    pub fn is_welcomed(&self) -> bool {
        self.is_welcomed
    }

    /// Passes on orders until the controller ends this stream, as it does on accepting the next.
    async fn drain_into(mut self, orders: &mpsc::Sender<anyhow::Result<Order>>) {
        while let Ok(Some(order)) = tokio::time::timeout(HANDOVER_TIMEOUT, self.next()).await
            && order.as_ref().err().is_none_or(anyhow::Error::is::<Unreadable>)
            && orders.send(order).await.is_ok()
        {}
    }

    fn close(&self) {
        self.carrier.abort();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

async fn carry(
    controller: &Controller,
    reports: mpsc::Receiver<pb::Report>,
    orders: &mpsc::Sender<anyhow::Result<Order>>,
    earlier: Option<Link>,
) -> anyhow::Result<()> {
    let (channel, explain) = (controller.leader.clone(), |status| controller.explain(status));
    let greeting = async {
        let mut stream =
            services::agents_client(channel).attach(ReceiverStream::new(reports)).await?.into_inner();
        Ok((stream.message().await?, stream))
    };
    let greeted = tokio::time::timeout(WELCOME_TIMEOUT, greeting).await;
    if let Some(earlier) = earlier {
        if !matches!(greeted, Ok(Ok(_))) {
            earlier.close();
        }
        earlier.drain_into(orders).await;
    }
    let (mut next, mut stream) = greeted.context("it does not answer")?.map_err(explain)?;
    loop {
        let order = release::read_order(next.context("it closed the stream")?);
        if orders.send(order.map_err(Into::into)).await.is_err() {
            return Ok(());
        }
        next = stream.message().await.map_err(explain)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::attempt;

    #[tokio::test]
    async fn a_renewed_link_first_gives_the_orders_of_the_old_one_even_if_it_fails() {
        let channel = tonic::transport::Channel::from_static("http://127.0.0.1:0").connect_lazy();
        let endpoint = sluice_config::Endpoint { host: "head".into(), address: "127.0.0.1".into(), port: 0 };
        let controller =
            Controller { leader: channel.into(), endpoints: [endpoint].into(), keys: "keys".into() };
        let (arrived, orders) = mpsc::channel(1);
        arrived.send(Ok(Order::Suspend(attempt(1)))).await.unwrap();
        let carrier = tokio::spawn(async move { arrived.closed().await });
        let old = Link { controller, reports: mpsc::channel(1).0, orders, carrier, is_welcomed: true };
        let mut link = old.renew(Registration::default());
        assert_eq!(link.next().await.unwrap().unwrap(), Order::Suspend(attempt(1)));
        let error = format!("{:#}", link.next().await.unwrap().unwrap_err());
        let start = "no link to the controller on head (127.0.0.1), port 0: Connection refused";
        assert!(error.starts_with(start), "{error}");
    }
}
