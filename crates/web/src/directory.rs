//! A site's LDAP directory: its users' passwords and groups.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ldap3::{LdapConnAsync, LdapConnSettings, Scope, SearchEntry, ldap_escape};
use sluice_config::web::{Ldap, is_loopback};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

const TIMEOUT: Duration = Duration::from_secs(10);
const INVALID_CREDENTIALS: u32 = 49;
const NO_SUCH_OBJECT: u32 = 32;
const MEMBER_ATTRIBUTES: [&str; 3] = ["member", "uniqueMember", "memberUid"];

/// Someone whose identity a provider has vouched for.
pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
}

pub struct Directory<'a> {
    settings: &'a Ldap,
    link: ldap3::Ldap,
}

/// Without the line's end, or an editor's byte order mark.
pub fn read_secret(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    entry
        .attrs
        .iter()
        .filter(move |(name, _)| name.eq_ignore_ascii_case(attribute))
        .flat_map(|(_, values)| values)
}

fn trusting(authority: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let read = |file: &Path| {
        CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {}", file.display()))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authority.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), read)?,
    );
    Ok(ClientConfig::builder_with_provider(sluice_rpc::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into())
}

impl<'a> Directory<'a> {
    /// No password crosses a network in the clear: beyond loopback, `ldap://` must take StartTLS.
    pub async fn open(settings: &'a Ldap) -> Result<Self> {
        let is_plain = settings.url.scheme() == "ldap";
        let starts_tls = is_plain && (settings.ca_file.is_some() || !is_loopback(&settings.url));
        let mut how = LdapConnSettings::new().set_conn_timeout(TIMEOUT).set_starttls(starts_tls);
        if starts_tls || !is_plain {
            how = how.set_config(trusting(settings.ca_file.as_deref())?);
        }
        let (connection, link) = LdapConnAsync::from_url_with_settings(how, &settings.url)
            .await
            .with_context(|| format!("cannot reach {}", settings.url))?;
        tokio::spawn(connection.drive());
        let mut directory = Self { settings, link };
        if let Some((name, file)) = &settings.searcher {
            ensure!(
                directory.bind(name, &read_secret(file)?).await?,
                "the directory refuses ldap.bind_dn's password"
            );
        }
        Ok(directory)
    }

    async fn bind(&mut self, name: &str, password: &str) -> Result<bool> {
        // To a directory, an empty password is a request to stay anonymous, and is granted.
        if password.is_empty() {
            return Ok(false);
        }
        let result = self.link.with_timeout(TIMEOUT).simple_bind(name, password).await?;
        Ok(result.rc != INVALID_CREDENTIALS && result.success().map(|_| true)?)
    }

    async fn search(
        &mut self,
        (base, scope): (&str, Scope),
        filter: &str,
        attributes: &[&str],
    ) -> Result<Vec<SearchEntry>> {
        let found = self.link.with_timeout(TIMEOUT).search(base, scope, filter, attributes).await?;
        if scope == Scope::Base && found.1.rc == NO_SUCH_OBJECT {
            return Ok(Vec::new());
        }
        let (entries, _) = found.success().with_context(|| format!("cannot search {base}"))?;
        Ok(entries.into_iter().filter(|entry| !entry.is_ref()).map(SearchEntry::construct).collect())
    }

    /// `None` for a wrong name or password.
    pub async fn sign_in(mut self, name: &str, password: &str) -> Result<Option<Person>> {
        let Ldap { user_base, user_attribute, group_base, .. } = self.settings;
        let found = self
            .search(
                (user_base, Scope::Subtree),
                &format!("({user_attribute}={})", ldap_escape(name)),
                &[user_attribute],
            )
            .await?;
        let [entry] = found.as_slice() else { return Ok(None) };
        // The directory matches loosely, and the system does not.
        let Some(name) = values(entry, user_attribute).find(|own| own.eq_ignore_ascii_case(name.trim()))
        else {
            return Ok(None);
        };
        let (place, login) = (ldap_escape(&entry.dn), ldap_escape(name));
        let filter = format!("(|(member={place})(uniqueMember={place})(memberUid={login}))");
        let groups = self.search((group_base, Scope::Subtree), &filter, &["cn"]).await?;
        let groups = groups.iter().flat_map(|group| values(group, "cn")).cloned().collect();
        Ok(self.bind(&entry.dn, password).await?.then(|| Person { name: name.clone(), groups }))
    }

    /// Their login names, with those in the groups within it. `None` if there is no such group.
    pub async fn members(&mut self, group: &str) -> Result<Option<BTreeSet<String>>> {
        let Ldap { user_attribute, group_base, .. } = self.settings;
        let wanted = [&MEMBER_ATTRIBUTES[..], &[user_attribute]].concat();
        let filter = format!("(&(cn={})(!({user_attribute}=*)))", ldap_escape(group));
        let mut unread = self.search((group_base, Scope::Subtree), &filter, &wanted).await?;
        let (is_found, mut names, mut seen) = (!unread.is_empty(), BTreeSet::new(), BTreeSet::new());
        while let Some(entry) = unread.pop() {
            // Or those beyond the first range would be taken to have left.
            ensure!(
                entry.attrs.keys().all(|name| !name.contains(";range=")),
                "the directory gives only part of the members of {}",
                entry.dn
            );
            names.extend(values(&entry, "memberUid").chain(values(&entry, user_attribute).take(1)).cloned());
            for place in values(&entry, "member")
                .chain(values(&entry, "uniqueMember"))
                .filter(|place| !place.is_empty())
            {
                if seen.insert(place.clone()) {
                    unread.extend(self.search((place, Scope::Base), "(objectClass=*)", &wanted).await?);
                }
            }
        }
        Ok(is_found.then_some(names))
    }
}
