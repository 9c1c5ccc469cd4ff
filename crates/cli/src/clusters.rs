//! `--clusters`: sends a command to another of the clusters that share a dbd, or to several in turn.

use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use sluice_config::Config;
use sluice_rpc::client::Patience;
use sluice_rpc::pb;

use crate::input;
use crate::options::Options;
use crate::session::{self, Cluster};

pub const VARIABLE: &str = "SLURM_CLUSTERS";

/// It holds for the whole process, since a command may open several connections.
static CHOSEN: Mutex<Option<String>> = Mutex::new(None);

fn is_all(name: &str) -> bool {
    name.eq_ignore_ascii_case("all")
}

fn selected() -> Option<String> {
    CHOSEN.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// By the option, or for a command that has none by the variable, if that names one.
pub fn chosen() -> Option<String> {
    let is_one = |name: &String| !name.is_empty() && !name.contains(',') && !is_all(name);
    selected().or_else(|| std::env::var(VARIABLE).ok().filter(is_one))
}

/// The cluster whose history is meant.
pub fn name_in_history(config: &Config) -> String {
    chosen().unwrap_or_else(|| config.cluster_name.clone())
}

impl Cluster {
    /// The clusters that a list stands for. This host's own needs no dbd.
    pub fn resolve(&mut self, asked: &str) -> Result<Vec<String>> {
        self.client.choose_cluster(None);
        let own = session::read_config().map_or_else(
            || self.ping(Patience::Restart).map(|pong| pong.cluster),
            |config| Ok(config.cluster_name),
        )?;
        let mut known = vec![own];
        if input::items(asked).any(|name| !name.eq_ignore_ascii_case(&known[0])) {
            let listed =
                self.client.accounting(Patience::Once, async |mut dbd| dbd.list_clusters(pb::Empty {}).await);
            let others = listed.into_iter().flat_map(|reply| reply.into_inner().clusters);
            known.extend(Vec::from_iter(
                others
                    .filter(|own| !own.control_host.is_empty() && !own.name.eq_ignore_ascii_case(&known[0]))
                    .map(|own| own.name),
            ));
        }
        let mut names = Vec::new();
        for name in input::items(asked) {
            let found =
                Vec::from_iter(known.iter().filter(|own| is_all(name) || own.eq_ignore_ascii_case(name)));
            match known.as_slice() {
                _ if !found.is_empty() => {}
                [own] => bail!("No cluster '{name}' known: this cluster is '{own}'"),
                all => bail!("No cluster '{name}' known: there are {}", all.join(", ")),
            }
            names.extend(Vec::from_iter(found.into_iter().filter(|own| !names.contains(*own)).cloned()));
        }
        if input::items(asked).any(is_all) {
            names.sort();
        }
        Ok(if names.is_empty() { known } else { names })
    }

    pub fn choose(&mut self, name: &str) {
        *CHOSEN.lock().unwrap_or_else(PoisonError::into_inner) = Some(name.into());
        self.client.choose_cluster(Some(name));
    }

    /// Goes to the one cluster that was asked for, or whose turn it is, and gives its name.
    pub fn select(&mut self, asked: Option<&str>) -> Result<Option<String>> {
        if let Some(asked) = asked.filter(|_| selected().is_none()) {
            let names = self.resolve(asked)?;
            ensure!(names.len() == 1, "--clusters: name one of {}", names.join(", "));
            self.choose(&names[0]);
        }
        Ok(selected())
    }
}

/// Runs a command once for each cluster of its `--clusters`. One that fails does not stop the others.
pub fn in_each(
    command: &str,
    options: &Options,
    body: impl Fn(&Options) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let Some(asked) = options.value("clusters").filter(|asked| asked.contains(',') || is_all(asked)) else {
        return body(options);
    };
    let (mut cluster, mut status) = (Cluster::new(command)?, ExitCode::SUCCESS);
    let names = cluster.resolve(asked)?;
    let is_given = |long| options.iter().any(|given| given.spec.long == long);
    ensure!(names.len() == 1 || !is_given("iterate"), "--iterate goes with one cluster");
    for (at, name) in names.iter().enumerate() {
        if at > 0 && command != "scancel" && !is_given("noheader") {
            session::print("\n")?;
        }
        cluster.choose(name);
        let own = session::finish(command, body(options));
        status = if own == ExitCode::SUCCESS { status } else { own };
    }
    Ok(status)
}
