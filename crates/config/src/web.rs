//! The console and the REST API, and how their users sign in.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use sluice_model::identity::{Mandate, Rank};
use url::{Host, Url};

use crate::DaemonSettings;
use crate::daemons::Inputs;
use crate::values::{self, Parsed};

#[derive(Debug, Clone, PartialEq)]
pub struct WebSettings {
    /// The host that `sluice web` runs on, and that gets its key.
    pub host: Option<String>,
    pub listen: SocketAddr,
    /// What browsers reach it as.
    pub url: Option<Url>,
    /// A certificate chain and its key.
    pub tls: Option<[PathBuf; 2]>,
    pub session: Duration,
    pub daemon: DaemonSettings,
    pub roles: Roles,
    pub ldap: Option<Ldap>,
    pub oidc: Option<Oidc>,
    /// For `sluice users sync`.
    pub accounts: Vec<GroupAccount>,
    /// From `AuthAltParameters`.
    pub users_make_tokens: bool,
    pub longest_token: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GroupAccount {
    pub group: String,
    pub account: String,
}

/// The groups of each role.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roles {
    viewer: Vec<String>,
    /// `None` is everyone who is in no other.
    user: Option<Vec<String>>,
    coordinator: Vec<GroupAccount>,
    operator: Vec<String>,
    admin: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ldap {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
    /// Whom to search as, and the file of that password.
    pub searcher: Option<(String, PathBuf)>,
    pub user_base: String,
    pub user_attribute: String,
    pub group_base: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Oidc {
    /// As written, since a token must name it letter for letter.
    pub issuer: String,
    pub client_id: String,
    pub secret_file: PathBuf,
    pub scopes: Vec<String>,
    pub user_claim: String,
    pub groups_claim: String,
}

impl Roles {
    /// The highest role that these groups give, if any.
    pub fn mandate(&self, groups: &[String]) -> Option<Mandate> {
        let has = |group: &String| groups.iter().any(|own| own.eq_ignore_ascii_case(group));
        let accounts: Vec<_> = self
            .coordinator
            .iter()
            .filter(|pair| has(&pair.group))
            .map(|pair| pair.account.clone())
            .collect();
        let ranks = [
            (Rank::Admin, self.admin.iter().any(has)),
            (Rank::Operator, self.operator.iter().any(has)),
            (Rank::Coordinator, !accounts.is_empty()),
            (Rank::User, self.user.iter().flatten().any(has)),
            (Rank::Viewer, self.viewer.iter().any(has)),
            (Rank::User, self.user.is_none()),
        ];
        ranks.into_iter().find(|(_, is_given)| *is_given).map(|(rank, _)| Mandate { rank, accounts })
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    }
}

fn secure_url(text: &str) -> Parsed<Url> {
    let is_secure = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    Url::parse(text).ok().filter(is_secure).ok_or_else(|| "expected a URL that starts with https://".into())
}

fn site_url(text: &str) -> Parsed<Url> {
    let url = secure_url(text)?;
    if url.path() == "/" { Ok(url) } else { Err("expected a URL without a path".into()) }
}

fn ldap_url(text: &str) -> Parsed<Url> {
    let is_ldap = |url: &Url| ["ldap", "ldaps"].contains(&url.scheme()) && url.has_host();
    Url::parse(text).ok().filter(is_ldap).ok_or_else(|| "expected ldaps://HOST or ldap://HOST".into())
}

fn names(text: &str) -> Parsed<Vec<String>> {
    Ok(values::items(text).map(Into::into).collect())
}

fn pairs(text: &str) -> Parsed<Vec<GroupAccount>> {
    let pair = |item: &str| {
        let (group, account) = item
            .rsplit_once('=')
            .filter(|(group, _)| !group.trim().is_empty())
            .ok_or("expected GROUP=ACCOUNT")?;
        Ok(GroupAccount { group: group.trim().into(), account: values::name(account.trim())?.to_lowercase() })
    };
    values::items(text).map(pair).collect()
}

pub(crate) fn read(inputs: &Inputs<'_>) -> WebSettings {
    let (toml, tokens) = (inputs.toml, inputs.global.words("AuthAltParameters"));
    let needs = |key: &str, others: &[&str]| {
        for other in others.iter().filter(|other| toml.has(key) && !toml.has(other)) {
            toml.error(key, format!("{key} needs {other}"));
        }
    };
    needs("web.certificate", &["web.key"]);
    needs("web.key", &["web.certificate"]);
    // Or a viewer whose groups cannot be read would be a user.
    needs("roles.viewer", &["roles.user"]);
    needs("ldap.url", &["ldap.user_base"]);
    needs("ldap.user_base", &["ldap.url"]);
    needs("ldap.bind_dn", &["ldap.url", "ldap.bind_password_file"]);
    needs("ldap.bind_password_file", &["ldap.bind_dn"]);
    needs("oidc.issuer", &["oidc.client_id", "oidc.client_secret_file"]);
    needs("oidc.client_id", &["oidc.issuer"]);
    let (text, path) = (|key| toml.value(key, values::text), |key| inputs.toml_path(key));
    let address = |text: &str| {
        text.parse::<SocketAddr>().map_err(|_| "expected an address and a port, as 0.0.0.0:443".into())
    };
    let listen = toml.given("web.listen", address).unwrap_or(([127, 0, 0, 1], 6820).into());
    if !listen.ip().is_loopback() && !toml.has("web.certificate") {
        toml.error(
            "web.listen",
            "web.listen needs web.certificate, unless it is on loopback, behind a proxy",
        );
    }
    let daemon = DaemonSettings {
        state_dir: "/run/sluice/web".into(),
        pid_file: None,
        log_file: path("web.log_file"),
        log_level: crate::LogLevel::Info,
    };
    WebSettings {
        host: inputs
            .source
            .state
            .as_ref()
            .map(|_| "localhost".into())
            .or(toml.given("web.host", values::name)),
        listen,
        url: toml.given("web.url", site_url),
        tls: path("web.certificate").zip(path("web.key")).map(Into::into),
        session: toml.value("web.session", crate::sluice_toml::certificate_lifetime),
        daemon: inputs.relocate(daemon, "web", "web"),
        roles: Roles {
            viewer: toml.value("roles.viewer", names),
            user: toml.given("roles.user", names),
            coordinator: toml.value("roles.coordinator", pairs),
            operator: toml.value("roles.operator", names),
            admin: toml.value("roles.admin", names),
        },
        ldap: toml.given("ldap.url", ldap_url).map(|url| Ldap {
            url,
            ca_file: path("ldap.ca_file"),
            searcher: toml.given("ldap.bind_dn", values::text).zip(path("ldap.bind_password_file")),
            user_base: text("ldap.user_base"),
            user_attribute: toml.value("ldap.user_attribute", values::name),
            group_base: text(if toml.has("ldap.group_base") { "ldap.group_base" } else { "ldap.user_base" }),
        }),
        oidc: toml.given("oidc.issuer", secure_url).map(|_| Oidc {
            issuer: text("oidc.issuer"),
            client_id: text("oidc.client_id"),
            secret_file: path("oidc.client_secret_file").unwrap_or_default(),
            scopes: toml.value("oidc.scopes", names),
            user_claim: text("oidc.user_claim"),
            groups_claim: text("oidc.groups_claim"),
        }),
        accounts: toml.value("users.accounts", pairs),
        users_make_tokens: !tokens.has("disable_token_creation"),
        longest_token: tokens.value("max_token_lifespan", values::seconds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_role_counts_and_a_viewer_is_no_user_by_default() {
        let mut roles = Roles {
            viewer: vec!["audit".into()],
            coordinator: pairs("Leads=Vision").unwrap(),
            ..Roles::default()
        };
        let role = |roles: &Roles, groups| roles.mandate(&names(groups).unwrap()).map(|own| own.to_string());
        assert_eq!(
            ["", "audit", "audit,leads"].map(|groups| role(&roles, groups).unwrap()),
            ["user", "viewer", "coordinator,vision"]
        );
        roles.user = Some(vec!["staff".into()]);
        assert_eq!([role(&roles, ""), role(&roles, "audit,staff")], [None, Some("user".into())]);
    }
}
