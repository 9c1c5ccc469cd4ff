//! `sluice check`: everything in the configuration that is wrong or unsupported.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use sluice_config::{Config, Loaded, Problem, Severity, Source};

const FILES_BESIDE: [&str; 3] = ["gres.conf", "cgroup.conf", "sluice.toml"];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// slurm.conf or its folder; gres.conf, cgroup.conf and sluice.toml are read from beside it
    /// [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    file: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let file = options.file.as_deref().map_or_else(sluice_config::conf_file, slurm_conf);
    let (config, problems) = match Config::load(&Source { file: file.clone(), ..Source::default() }) {
        Ok(Loaded { config, mut warnings }) => {
            warnings.extend(crate::check_host::warnings(&config));
            warnings.sort();
            (Some(config), warnings)
        }
        Err(problems) => (None, problems.0),
    };
    let findings = Findings { file, config, problems };
    let text = if options.json { findings.json() } else { findings.text() };
    match writeln!(io::stdout(), "{text}") {
        // The status still tells the verdict to `sluice check | head`.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(findings.config.is_none()))),
    }
}

/// The files make sense only together, so any of them, or their folder, leads to slurm.conf.
fn slurm_conf(given: &Path) -> PathBuf {
    if given.is_dir() {
        given.join("slurm.conf")
    } else if given.exists() && FILES_BESIDE.iter().any(|name| given.ends_with(name)) {
        given.with_file_name("slurm.conf")
    } else {
        given.into()
    }
}

struct Findings {
    file: PathBuf,
    /// `None` if there are errors.
    config: Option<Config>,
    problems: Vec<Problem>,
}

impl Findings {
    fn count(&self, severity: Severity) -> usize {
        self.problems.iter().filter(|problem| problem.severity == severity).count()
    }

    fn gpus(config: &Config) -> usize {
        config.nodes.iter().map(|node| node.configured_gpus().len()).sum()
    }

    fn text(&self) -> String {
        let counted =
            |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let mut summary = Vec::new();
        if let Some(config) = &self.config {
            summary.push(counted(config.nodes.len(), "node"));
            summary.push(counted(Self::gpus(config), "GPU"));
            summary.push(counted(config.partitions.len(), "partition"));
        }
        summary
            .extend([Severity::Error, Severity::Warning].map(|kind| counted(self.count(kind), kind.name())));
        let problems: String = self.problems.iter().map(|problem| format!("{problem}\n")).collect();
        format!("{problems}{}: {}", self.file.display(), summary.join(", "))
    }

    fn json(&self) -> String {
        let problem = |problem: &Problem| {
            json!({
                "file": problem.place.file.to_string_lossy(),
                "line": problem.place.line,
                "severity": problem.severity.name(),
                "message": problem.message,
            })
        };
        let cluster = |config: &Config| {
            json!({
                "name": config.cluster_name,
                "nodes": config.nodes.len(),
                "gpus": Self::gpus(config),
                "partitions": config.partitions.len(),
            })
        };
        let findings = json!({
            "file": self.file.to_string_lossy(),
            "cluster": self.config.as_ref().map(cluster),
            "errors": self.count(Severity::Error),
            "warnings": self.count(Severity::Warning),
            "problems": self.problems.iter().map(problem).collect::<Vec<_>>(),
        });
        format!("{findings:#}")
    }
}
