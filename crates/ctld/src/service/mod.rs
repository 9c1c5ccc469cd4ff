//! The gRPC services. They settle who is calling, and then read a snapshot or call the machine.

pub mod agents;
pub mod clients;
mod reconfigure;
mod submission;

use std::pin::Pin;

type Stream<T> = Pin<Box<dyn tokio_stream::Stream<Item = Result<T, tonic::Status>> + Send>>;
