//! HTTP and TLS, with their limits and the headers that every response has.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tower::ServiceExt;

use crate::app::{App, Client};
use crate::failure::Failure;

const MAX_CONNECTIONS: usize = 4096;
/// Not for loopback, where a proxy stands for everyone.
const MAX_OF_AN_ADDRESS: usize = 256;
/// For a handshake or a request's head, and so also for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// Until the answer begins.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECTION_LIFE: Duration = Duration::from_secs(3600);
const POLICY: &str =
    "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

fn acceptor([chain, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates =
        certificates.with_context(|| format!("cannot read web.certificate, {}", chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read web.key, {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(sluice_rpc::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, key);
    Ok(Arc::new(config.context("web.certificate and web.key do not fit")?).into())
}

pub async fn serve(app: Arc<App>, routes: Router, listener: std::net::TcpListener) -> Result<()> {
    let (mut terminate, mut interrupt, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let load = || app.config.web.tls.as_ref().map(acceptor).transpose();
    listener.set_nonblocking(true)?;
    let (listener, mut tls) = (TcpListener::from_std(listener)?, load()?);
    // Each connection holds a clone of the first, and of its address's.
    let (all, mut addresses) = (Arc::new(()), HashMap::<IpAddr, Arc<()>>::new());
    sluice_rpc::local::announce_ready();
    tracing::info!("serving {}", app.url);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = hang_up.recv() => {
                load().map_or_else(|error| tracing::error!("{error:#}"), |fresh| tls = fresh);
                continue;
            }
        };
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        addresses.retain(|_, open| Arc::strong_count(open) > 1);
        let (peer, _) = (peer.ip().to_canonical(), stream.set_nodelay(true));
        let held = [all.clone(), addresses.entry(peer).or_default().clone()];
        if Arc::strong_count(&all) > MAX_CONNECTIONS
            || (!peer.is_loopback() && Arc::strong_count(&held[1]) > MAX_OF_AN_ADDRESS)
        {
            continue;
        }
        let (app, routes, tls) = (app.clone(), routes.clone(), tls.clone());
        tokio::spawn(async move {
            let _held = held;
            match tls {
                None => converse(stream, app, routes, peer).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                        converse(stream, app, routes, peer).await;
                    }
                }
            }
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    app: Arc<App>,
    routes: Router,
    peer: IpAddr,
) {
    let service = service_fn(move |request| {
        let (app, routes) = (app.clone(), routes.clone());
        async move { Ok::<_, Infallible>(answer(&app, routes, request.map(Body::new), peer).await) }
    });
    let connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(CONNECTION_LIFE, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(REQUEST_TIMEOUT, connection).await;
    }
}

/// The last entry is the proxy's own word.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    headers
        .get_all("x-forwarded-for")
        .iter()
        .next_back()?
        .to_str()
        .ok()?
        .rsplit(',')
        .next()?
        .trim()
        .parse()
        .ok()
}

async fn answer(app: &App, routes: Router, mut request: Request<Body>, peer: IpAddr) -> Response {
    let client = Client(forwarded_for(request.headers()).filter(|_| peer.is_loopback()).unwrap_or(peer));
    request.extensions_mut().insert(client);
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| !path.is_empty())
        && let Ok(bare) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = bare;
    }
    let late = |_| {
        Failure::new(
            StatusCode::GATEWAY_TIMEOUT,
            "there is no answer yet; a change may or may not have been made",
        )
        .into_response()
    };
    let mut response =
        timeout(REQUEST_TIMEOUT, routes.oneshot(request)).await.map_or_else(late, |Ok(response)| response);
    app.responses.with_label_values(&[format!("{}xx", response.status().as_u16() / 100)]).inc();
    let always = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in always
        .into_iter()
        .chain(app.is_secure().then_some((header::STRICT_TRANSPORT_SECURITY, "max-age=15552000")))
    {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
