//! What a site already runs: its submit rules, Prometheus and Elasticsearch.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use crate::daemons::Inputs;
use crate::values;

#[derive(Debug, Clone, PartialEq)]
pub struct SubmitRules {
    pub script: PathBuf,
    pub time: Duration,
    pub megabytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Metrics {
    address: IpAddr,
    /// That of `ctld`. Those of `dbd`, `noded` and the console follow it.
    first_port: u16,
    /// Under `--state` the ports are any that are free, and each daemon writes its own in this folder.
    targets: Option<PathBuf>,
}

impl Metrics {
    /// Takes a daemon's name as its pid file has it, and gives its address and file of targets.
    pub fn endpoint(&self, daemon: &str) -> (SocketAddr, Option<PathBuf>) {
        let offset = ["ctld", "dbd", "noded", "web"].iter().position(|kind| daemon.starts_with(kind));
        match &self.targets {
            Some(folder) => {
                ((Ipv4Addr::LOCALHOST, 0).into(), Some(folder.join(format!("{daemon}.metrics.json"))))
            }
            None => ((self.address, self.first_port + offset.unwrap_or_default() as u16).into(), None),
        }
    }
}

pub(crate) fn submit_rules(inputs: &Inputs<'_>) -> Option<SubmitRules> {
    let rules = SubmitRules {
        script: inputs.source.file.with_file_name("job_submit.lua"),
        time: Duration::from_secs(inputs.toml.value("submit_rules.seconds", values::within(1..=50))),
        megabytes: inputs.toml.value("submit_rules.megabytes", values::within(8..=65_536)),
    };
    inputs.global.has("JobSubmitPlugins").then_some(rules)
}

pub(crate) fn metrics(inputs: &Inputs<'_>) -> Option<Metrics> {
    let first_port = inputs.toml.value("metrics.port", values::within(1..=u16::MAX - 3));
    let ip = |text: &str| text.parse().map_err(|_| "expected an IP address, such as 0.0.0.0".into());
    let targets = inputs.source.state.as_ref().map(|state| state.join("run"));
    Some(Metrics { address: inputs.toml.given("metrics.address", ip)?, first_port, targets })
}

/// The bulk endpoint of the index that `JobCompLoc` names. That may hold a password, so no message quotes it.
pub(crate) fn completion_sink(inputs: &Inputs<'_>) -> Option<Url> {
    let global = inputs.global;
    if !global.is("JobCompType", "jobcomp/elasticsearch") {
        global.warn("JobCompLoc", "JobCompLoc has no effect without JobCompType=jobcomp/elasticsearch");
        return None;
    }
    let url = global.text("JobCompLoc").and_then(bulk_endpoint);
    if url.is_none() {
        global.error("JobCompType", "jobcomp/elasticsearch needs JobCompLoc=http://HOST:PORT/INDEX/_doc");
    }
    url
}

fn bulk_endpoint(text: &str) -> Option<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let mut url = Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()) && !text.starts_with('/'))?;
    let path = url.path().trim_matches('/');
    let index =
        path.rsplit_once('/').map_or(if path.is_empty() { "slurm" } else { path }, |(index, _)| index);
    url.set_path(&format!("{index}/_bulk"));
    Some(url)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_of_the_location_leads_to_its_index() {
        for text in
            ["es:9200/slurm/_doc", "http://es:9200", "http://es:9200/slurm/", "http://es:9200/slurm/jobcomp"]
        {
            assert_eq!(super::bulk_endpoint(text).unwrap().as_str(), "http://es:9200/slurm/_bulk");
        }
        assert_eq!(super::bulk_endpoint("/var/log/jobs"), None);
    }
}
