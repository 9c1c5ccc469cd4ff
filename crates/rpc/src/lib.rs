//! Sluice's gRPC protocol, transport security and caller identity.

pub mod client;
pub mod clusters;
mod convert;
mod identity;
pub mod keys;
pub mod leader;
mod line;
pub mod link;
pub mod local;
pub mod membership;
pub mod metrics;
mod quota;
mod refusals;
pub mod relay;
mod server;
pub mod services;
pub mod status;
pub mod tally;
mod tls;
pub mod watched;
pub mod wire;

/// The code generated from `proto/`.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/sluice.v1.rs"));
}

pub use identity::{caller, caller_in, certificate, on_behalf_of, peer, relayed_by, write_mandate};
pub use line::Line;
pub use server::Server;
pub use tls::{channel, install_provider as install_tls_provider, provider as tls_provider, socket_address};
pub use wire::{FromWire, ToWire, WireError};

/// The largest message that a daemon or command reads: above the largest script with its environment.
pub const MAX_MESSAGE_BYTES: usize = 48 << 20;

/// HTTP/2 flow control. A large reply needs few round trips, and on a shared connection hundreds of
/// stalled readers leave room for the others.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
