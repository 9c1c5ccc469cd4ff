//! Mutual TLS under the cluster's authority.

use std::io;
use std::net::Ipv6Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use sluice_model::access::Role;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig, crypto, version};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;

use crate::keys::{Credentials, Facts, Revocations, server_name};
use crate::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is given up when its other end has been silent for the sum of these two.
pub(crate) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(20);

/// A channel to the daemon at `address` (a name or an IP address), which must prove that it has `role`.
///
/// It connects at the first call, and again at the first call after a failure. Needs a tokio runtime.
pub fn channel(credentials: &Credentials, role: Role, address: &str, port: u16) -> io::Result<Channel> {
    let config = || {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&version::TLS13])?
            .with_root_certificates(roots(credentials)?)
            .with_client_cert_resolver(Arc::new(credentials.clone()));
        dial(config, role, &socket_address(address, port), credentials.revocations())
    };
    config()
        .map_err(|error| io::Error::other(format!("{role} at {address}: {}", crate::client::causes(&*error))))
}

/// `HOST:PORT`
pub fn socket_address(address: &str, port: u16) -> String {
    match address.parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]:{port}"),
        Err(_) => format!("{address}:{port}"),
    }
}

/// The handshake is made here, since tonic's own would keep its first certificate for ever.
pub(crate) fn dial(
    mut config: ClientConfig,
    role: Role,
    address: &str,
    revoked: watch::Receiver<Revocations>,
) -> Result<Channel, BoxError> {
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would stand on an earlier certificate.
    config.resumption = Resumption::disabled();
    let (connector, name) = (TlsConnector::from(Arc::new(config)), ServerName::try_from(server_name(role))?);
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    let address = address.to_owned();
    let connect = tower::service_fn(move |_| {
        let (connector, name, address, mut revoked) =
            (connector.clone(), name.clone(), address.clone(), revoked.clone());
        async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let stream = connector.connect(name, stream).await?;
            let server = stream.get_ref().1.peer_certificates().and_then(|chain| Facts::of(chain.first()?));
            let server = server.ok_or_else(|| io::Error::other("its certificate names no host and role"))?;
            revoked.mark_changed();
            let mut stream = UntilRevoked { stream, server, revoked };
            stream.check().map(|()| TokioIo::new(stream))
        }
    });
    Ok(endpoint
        .connect_timeout(HANDSHAKE_TIMEOUT)
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_with_connector_lazy(connect))
}

/// A client's connection, which carries nothing more once its server's certificate is revoked.
struct UntilRevoked {
    stream: TlsStream<TcpStream>,
    server: Facts,
    revoked: watch::Receiver<Revocations>,
}

impl UntilRevoked {
    fn check(&mut self) -> io::Result<()> {
        if self.revoked.has_changed().unwrap_or(false)
            && self.revoked.borrow_and_update().covers(&self.server)
        {
            self.revoked.mark_changed();
            return Err(io::Error::other(format!("the certificate of {} is revoked", self.server.peer.host)));
        }
        Ok(())
    }
}

impl AsyncRead for UntilRevoked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check()?;
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for UntilRevoked {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.check()?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what tonic and sqlx use here")]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    let mut provider = crypto::ring::default_provider();
    // The default's first choice, P-384, costs each end of each link over a millisecond.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

/// For the libraries that use the process's default.
pub fn install_provider() {
    // It fails only if there is one.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

fn roots(credentials: &Credentials) -> Result<Arc<RootCertStore>, BoxError> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(credentials.authority_pem().as_bytes()) {
        roots.add(authority?)?;
    }
    Ok(roots.into())
}

/// A controller also shakes hands with a host that has no certificate, which may come to join.
pub(crate) fn acceptor(credentials: &Credentials) -> Result<TlsAcceptor, BoxError> {
    let provider = provider();
    let mut clients = WebPkiClientVerifier::builder_with_provider(roots(credentials)?, Arc::clone(&provider));
    if credentials.facts().peer.role == Role::Controller {
        clients = clients.allow_unauthenticated();
    }
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])?
        .with_client_cert_verifier(clients.build()?)
        .with_cert_resolver(Arc::new(credentials.clone()));
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
