//! Serves a daemon's figures to Prometheus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

/// The users that have a label of their own, in each daemon. The rest are summed under [`OTHER_USERS`].
pub const MAX_USERS: usize = 200;
pub const OTHER_USERS: &str = "(others)";
const MAX_CONNECTIONS: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(30);

/// The answer to one scrape.
#[derive(Default, Clone)]
pub struct Figures(Vec<MetricFamily>);

impl Figures {
    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges::<0, &str>(name, help, [], [([], value)]);
    }

    /// Rows with the same labels are summed.
    pub fn gauges<const N: usize, L: AsRef<str> + std::fmt::Debug>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([L; N], f64)>,
    ) {
        if let Ok(gauges) = GaugeVec::new(Opts::new(name, help), &labels) {
            rows.into_iter().for_each(|(values, value)| gauges.with_label_values(&values).add(value));
            self.add(&gauges);
        }
    }

    pub fn add(&mut self, collector: &dyn Collector) {
        self.0.extend(collector.collect().into_iter().filter(|family| !family.get_metric().is_empty()));
    }
}

/// Serves in the background. `targets` is a file for Prometheus's `file_sd_configs`, which gets the address. A
/// daemon works without its metrics, so a failure is only logged.
pub fn serve<F: Future<Output = Figures> + Send + 'static>(
    (address, targets): (SocketAddr, Option<std::path::PathBuf>),
    daemon: &'static str,
    measure: impl Fn() -> F + Send + Sync + 'static,
) {
    tokio::spawn(async move {
        if let Err(error) = accept(address, targets.as_deref(), daemon, Arc::new(measure)).await {
            tracing::error!("cannot serve metrics on {address}: {error}");
        }
    });
}

async fn accept<F: Future<Output = Figures> + Send + 'static>(
    address: SocketAddr,
    targets: Option<&Path>,
    daemon: &'static str,
    measure: Arc<impl Fn() -> F + Send + Sync + 'static>,
) -> std::io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    if let Some(file) = targets {
        std::fs::write(file, format!("[{{\"targets\": [\"{}\"]}}]\n", listener.local_addr()?))?;
    }
    // Scrapes take turns, so that a flood of them has one thread at most.
    let (places, turn) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(Mutex::new(())));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Some((stream, _)) = crate::server::accepted(listener.accept().await).await else { continue };
        let (measure, turn) = (measure.clone(), turn.clone());
        let answer = service_fn(move |request| {
            let (measure, turn, is_scrape) =
                (measure.clone(), turn.clone(), request.uri().path() == "/metrics");
            async move {
                let _turn = turn.lock().await;
                Ok::<_, Infallible>(page(daemon, if is_scrape { Some(measure().await) } else { None }))
            }
        });
        let connection = Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        tokio::spawn(async move { drop((tokio::time::timeout(SCRAPE_TIMEOUT, connection).await, place)) });
    }
    Ok(())
}

fn page(daemon: &str, figures: Option<Figures>) -> Response<String> {
    let mut response = Response::new("The figures are at /metrics.\n".to_owned());
    let Some(mut figures) = figures else {
        *response.status_mut() = StatusCode::NOT_FOUND;
        return response;
    };
    figures.gauges(
        "sluice_build_info",
        "The daemon and its release",
        ["daemon", "version"],
        [([daemon, sluice_model::VERSION], 1.0)],
    );
    *response.body_mut() = TextEncoder::new().encode_to_string(&figures.0).unwrap_or_default();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}
