//! The web console and the REST API.
//!
//! ```text
//! browser, client --HTTPS--> web --mutual TLS, with the user and their role--> ctld, dbd
//!                             \--> a command, run as the user --> a relay of web's own --^
//! ```
//!
//! It decides nothing and stores nothing: dbd knows the tokens, and the daemons check every call as they check a
//! command's. What a command already does is done by running it, so the two cannot differ.

mod account;
mod api;
mod app;
mod assets;
mod call;
mod command;
mod directory;
mod failure;
pub mod output;
mod server;
mod sign_in;
pub mod users;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use sluice_config::Config;

pub use self::api::openapi;
pub use self::sign_in::link;

const MAX_THREADS: usize = 4;

/// Serves until SIGTERM or SIGINT. `url` is what browsers reach it at, if the configuration does not know.
pub fn run(config: Config, listener: TcpListener, url: url::Url) -> Result<()> {
    sluice_rpc::install_tls_provider();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(async {
        let app = Arc::new(app::App::new(config, url)?);
        let routes = api::router().merge(sign_in::router()).merge(assets::router());
        server::serve(app.clone(), routes.with_state(app), listener).await
    });
    // A directory lookup may hang, and must not keep the process.
    runtime.shutdown_background();
    result
}

/// Where browsers reach a console that runs from this configuration.
pub fn site_url(config: &Config) -> Result<url::Url> {
    let web = &config.web;
    let guess = || match (&web.tls, &web.host) {
        (Some(_), Some(host)) => format!("https://{host}:{}", web.listen.port()).parse(),
        _ => format!("http://{}", web.listen).parse(),
    };
    Ok(web.url.clone().map_or_else(guess, Ok)?)
}
