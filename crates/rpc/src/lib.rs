//! Sluice's gRPC protocol, transport security and caller identity.

mod convert;
pub mod status;
pub mod wire;

/// The code generated from `proto/`.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/sluice.v1.rs"));
}

pub use wire::{FromWire, ToWire, WireError};

/// The largest message that a daemon or command reads: above the largest script with its environment.
pub const MAX_MESSAGE_BYTES: usize = 48 << 20;
