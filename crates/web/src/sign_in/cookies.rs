//! The console's cookies.

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use ring::digest::{SHA256, digest};

use crate::app::App;

pub const SESSION: &str = "session";
/// Holds a sign-in while the browser is at the provider.
pub const DETOUR: &str = "detour";
/// Carries the cause of a failed sign-in to the page. In its address, anyone could choose the words.
pub const PROBLEM: &str = "problem";

/// Browsers do not keep cookies apart by port. With the prefix, no other host of the domain can set it.
fn full_name(app: &App, name: &str) -> String {
    format!(
        "{}sluice-{name}-{}",
        if app.is_secure() { "__Host-" } else { "" },
        app.url.port_or_known_default().unwrap_or_default()
    )
}

pub fn read(app: &App, headers: &HeaderMap, name: &str) -> Option<String> {
    let (wanted, lines) = (full_name(app, name), headers.get_all(COOKIE).iter());
    let mut all = lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes()).into_owned()))
        .flatten();
    all.find(|cookie| cookie.name() == wanted).map(|cookie| cookie.value().into())
}

/// A life of zero removes it.
pub fn set(app: &App, name: &str, value: &str, seconds: u64) -> (HeaderName, String) {
    let cookie =
        Cookie::build((full_name(app, name), value)).path("/").http_only(true).secure(app.is_secure());
    (
        SET_COOKIE,
        cookie
            .same_site(SameSite::Lax)
            .max_age(Duration::seconds(seconds.try_into().unwrap_or_default()))
            .to_string(),
    )
}

pub fn csrf_token(session: &str) -> String {
    sluice_model::hex(digest(&SHA256, format!("csrf {session}").as_bytes()).as_ref())
}

/// By their hashes, so that the time it takes tells nothing.
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    digest(&SHA256, one).as_ref() == digest(&SHA256, other).as_ref()
}
