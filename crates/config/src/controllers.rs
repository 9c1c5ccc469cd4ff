//! The hosts on which controllers run.

use std::time::Duration;

use crate::daemons::Inputs;
use crate::problems::excerpt;
use crate::settings::{ControllerSettings, Endpoint};
use crate::values::{self, Parsed, host_address};

/// Every daemon holds a connection to each.
const MAX_CONTROLLERS: usize = 8;

impl ControllerSettings {
    /// In slurm.conf's order.
    pub fn all(&self) -> impl Iterator<Item = &Endpoint> {
        std::iter::once(&self.endpoint).chain(&self.standbys)
    }

    /// The controller on the host of this name. Either name may leave out its domain.
    pub fn on_host(&self, host: &str) -> Option<&Endpoint> {
        fn short(name: &str) -> &str {
            name.split('.').next().unwrap_or(name)
        }
        let is_short_form = |one: &str, other: &str| one.eq_ignore_ascii_case(short(other));
        (self.all().find(|known| known.host.eq_ignore_ascii_case(host))).or_else(|| {
            self.all().find(|known| is_short_form(&known.host, host) || is_short_form(host, &known.host))
        })
    }

    /// Whether several controllers are named, and have a store that they can share.
    pub fn takes_turns(&self) -> bool {
        !self.standbys.is_empty() && is_postgres(self.store_url.as_deref())
    }
}

impl Endpoint {
    /// The host, address and port.
    pub fn parts(&self) -> (&str, &str, u16) {
        (&self.host, &self.address, self.port)
    }
}

fn is_postgres(store_url: Option<&str>) -> bool {
    store_url.is_some_and(|url| values::strip_prefix_in_any_case(url, "postgres").is_some())
}

impl Inputs<'_> {
    /// The first controller, and the others.
    pub fn controller_hosts(&self, store_url: Option<&str>) -> (Endpoint, Vec<Endpoint>) {
        let global = self.global;
        let port = global.value("SlurmctldPort", first_port);
        let mut all = Vec::new();
        for entry in global.all("SlurmctldHost") {
            global.parse(entry, |list| values::items(list).try_for_each(|text| add(&mut all, text, port)));
        }
        let listed = all.len();
        if listed > 1 {
            global.warn("BackupController", "BackupController has no effect beside several SlurmctldHost");
        } else if listed == 1 {
            global.given("BackupController", |text| add(&mut all, text, port));
        }
        match (global.given("BackupAddr", host_address), all.get_mut(1).filter(|_| listed == 1)) {
            (Some(address), Some(backup)) => backup.address = address,
            _ => global.warn("BackupAddr", "BackupAddr has no effect without BackupController"),
        }

        let mut all = all.into_iter();
        let mut first = all.next().unwrap_or(Endpoint { host: String::new(), address: String::new(), port });
        let standbys: Vec<_> = all.collect();
        if listed > 1 && is_postgres(store_url) {
            let why = "each is reached at its own address, as in SlurmctldHost=HOST(ADDRESS)";
            global.warn(
                "SlurmctldAddr",
                format!("SlurmctldAddr has no effect with several controllers: {why}"),
            );
        } else {
            global.set("SlurmctldAddr", &mut first.address, host_address);
        }
        if let Some(standby) = standbys.first().filter(|_| !is_postgres(store_url)) {
            let key = if listed > 1 { "SlurmctldHost" } else { "BackupController" };
            let (standby, first) = (excerpt(&standby.host), excerpt(&first.host));
            global.warn(
                key,
                format!(
                    "{key}={standby} can stand by only if controller.store in sluice.toml is a PostgreSQL \
                     database; until then only {first} runs a controller"
                ),
            );
        }
        (first, standbys)
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.toml.value("controller.lease", values::within(1..=600_u64)))
    }
}

/// Adds a `HOST` or `HOST(ADDRESS)`.
fn add(all: &mut Vec<Endpoint>, text: &str, port: u16) -> Parsed<()> {
    let (host, address) =
        text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, text));
    let (host, address) = (host_address(host)?, host_address(address)?);
    if all.iter().any(|known| known.host.eq_ignore_ascii_case(&host) && known.address == address) {
        return Ok(());
    }
    if all.iter().any(|known| known.host.eq_ignore_ascii_case(&host)) {
        return Err(format!("{} is named already, with another address", excerpt(&host)));
    }
    if all.len() == MAX_CONTROLLERS {
        return Err(format!("a cluster may have {MAX_CONTROLLERS} controllers"));
    }
    all.push(Endpoint { host, address, port });
    Ok(())
}

fn first_port(text: &str) -> Parsed<u16> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    values::port(last).and(values::port(first))
}
