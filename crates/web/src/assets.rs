//! The console's files, which are part of the program.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::app::App;
use crate::failure::Failure;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "admin.js",
    "api.js",
    "chart.js",
    "cluster.js",
    "datasets.js",
    "dom.js",
    "icon.svg",
    "job.js",
    "jobs.js",
    "main.js",
    "profile.js",
    "sign-in.js",
    "style.css",
    "submit.js",
    "text.js",
    "theme.js",
    "tokens.js",
    "usage.js"
];
const PAGE: &str = include_str!("../console/index.html");

pub fn router() -> Router<Arc<App>> {
    let route = |router: Router<_>, &(name, text): &(&str, &'static str)| {
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript",
        };
        router.route(&format!("/assets/{name}"), get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    };
    FILES.iter().fold(Router::new(), route).fallback(page)
}

/// The console itself knows which page a path is, and says so if it is none.
async fn page(uri: Uri) -> Response {
    match ["/slurm", "/sluice/", "/openapi", "/assets/"].iter().any(|start| uri.path().starts_with(start)) {
        true => Failure::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them")
            .into_response(),
        false => ([(header::CONTENT_TYPE, "text/html; charset=utf-8")], PAGE).into_response(),
    }
}
