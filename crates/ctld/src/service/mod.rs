//! The gRPC services. They settle who is calling, and then read a snapshot or call the machine.

pub mod agents;
mod audit;
mod callers;
pub mod clients;
mod controllers;
mod datasets;
mod groups;
pub mod membership;
mod reconfigure;
mod reservations;
pub mod steps;
mod submission;
mod turns;
mod why;

use std::pin::Pin;

use sluice_model::rejection::Rejection;
use sluice_rpc::status::rejected;
use sluice_rpc::{ToWire, pb};
use tokio_stream::StreamExt;
use tonic::{Response, Status};

use self::turns::Places;

pub type Stream<T> = Pin<Box<dyn tokio_stream::Stream<Item = Result<T, Status>> + Send>>;
pub type Answer<T> = Result<Response<T>, Status>;

fn answer<T: ToWire<W>, W>(result: Result<T, Rejection>) -> Answer<W> {
    result.map(|value| Response::new(value.to_wire())).map_err(rejected)
}

fn done(result: Result<(), Rejection>) -> Answer<pb::Empty> {
    result.map(|()| Response::new(pb::Empty {})).map_err(rejected)
}

/// Yielding sends a page off, so that the client reads it while the next is made.
fn paged<T: ToWire<W> + Send + 'static, W>(
    places: Places,
    pages: impl Iterator<Item = T> + Send + 'static,
) -> Response<Stream<W>> {
    Response::new(Box::pin(tokio_stream::iter(pages).then(move |page| {
        let turn = places.clone().take();
        async move {
            let _turn = turn.await;
            tokio::task::yield_now().await;
            Ok(page.to_wire())
        }
    })))
}
