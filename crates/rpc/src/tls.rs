//! Mutual TLS under the cluster's authority.

use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::access::Role;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{NamedGroup, RootCertStore, ServerConfig, crypto, version};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::keys::{Credentials, first_certificate, server_name};
use crate::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is given up when its other end has been silent for the sum of these two.
pub(crate) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(20);

/// A channel to the daemon at `address` (a name or an IP address), which must prove that it has `role`.
///
/// It connects at the first call, and again at the first call after a failure. Needs a tokio runtime.
pub fn channel(credentials: &Credentials, role: Role, address: &str, port: u16) -> io::Result<Channel> {
    let url = match address.parse::<Ipv6Addr>() {
        Ok(address) => format!("https://[{address}]:{port}"),
        Err(_) => format!("https://{address}:{port}"),
    };
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&credentials.authority_pem))
        .identity(Identity::from_pem(&credentials.own_pem, &credentials.own_pem))
        .domain_name(server_name(role))
        .timeout(HANDSHAKE_TIMEOUT);
    let endpoint =
        Endpoint::from_shared(url).and_then(|endpoint| endpoint.tls_config(tls)).map_err(|error| {
            io::Error::other(format!("{role} at {address}: {}", crate::client::causes(&error)))
        })?;
    Ok(endpoint
        .connect_timeout(HANDSHAKE_TIMEOUT)
        .tcp_nodelay(true)
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_lazy())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what tonic and sqlx use here")]
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    let mut provider = crypto::ring::default_provider();
    // The default's first choice, P-384, costs each end of each link over a millisecond.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

pub(crate) fn acceptor(credentials: &Credentials) -> Result<TlsAcceptor, tower::BoxError> {
    let provider = provider();
    let mut roots = RootCertStore::empty();
    roots.add(first_certificate(&credentials.authority_pem)?)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
    let key = PrivateKeyDer::from_pem_slice(credentials.own_pem.as_bytes())?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])?
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![first_certificate(&credentials.own_pem)?], key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
