//! The generated servers and clients, with the message limit that both ends agree on.

use tonic::transport::Channel;

use crate::MAX_MESSAGE_BYTES;
use crate::leader::Upstream;
use crate::pb::accounting_client::AccountingClient;
use crate::pb::accounting_server::{Accounting, AccountingServer};
use crate::pb::agents_client::AgentsClient;
use crate::pb::agents_server::{Agents, AgentsServer};
use crate::pb::controller_server::{Controller, ControllerServer};
use crate::pb::membership_client::MembershipClient;
use crate::pb::membership_server::{Membership, MembershipServer};
use crate::pb::steps_server::{Steps, StepsServer};

pub fn controller_server<T: Controller>(service: impl Into<std::sync::Arc<T>>) -> ControllerServer<T> {
    ControllerServer::from_arc(service.into()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn steps_server<T: Steps>(service: T) -> StepsServer<T> {
    StepsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn agents_server<T: Agents>(service: T) -> AgentsServer<T> {
    AgentsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn accounting_server<T: Accounting>(service: T) -> AccountingServer<T> {
    AccountingServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn agents_client(controller: impl Into<Upstream>) -> AgentsClient<Upstream> {
    AgentsClient::new(controller.into()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn accounting_client(channel: Channel) -> AccountingClient<Channel> {
    AccountingClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// Hosts without a certificate reach it, so it reads little.
pub fn membership_server<T: Membership>(service: std::sync::Arc<T>) -> MembershipServer<T> {
    MembershipServer::from_arc(service).max_decoding_message_size(256 << 10)
}

pub fn membership_client(controller: impl Into<Upstream>) -> MembershipClient<Upstream> {
    MembershipClient::new(controller.into()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
