//! Loads files as an admin would write them.

mod cluster;
mod dialect;
mod files;
mod gpus;
mod nodes;
mod partitions;
mod preemption;
mod sites;
mod table;
mod topology;

use std::fs;

use sluice_config::{Config, Problem, Source};
use tempfile::TempDir;

/// A folder of configuration files.
struct Site(TempDir);

impl Site {
    /// The required keys go last, so that a test's lines count from 1.
    fn new(slurm_conf: &str) -> Self {
        Self::bare(format!("{slurm_conf}\nClusterName=test\nSlurmctldHost=head\n"))
    }

    fn bare(slurm_conf: impl AsRef<[u8]>) -> Self {
        Self(TempDir::new().unwrap()).with("slurm.conf", slurm_conf)
    }

    fn with(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn source(&self) -> Source {
        Source { file: self.0.path().join("slurm.conf"), ..Source::default() }
    }

    /// The configuration, which may have warnings.
    #[track_caller]
    fn usable(&self) -> Config {
        Config::load(&self.source()).unwrap().config
    }

    #[track_caller]
    fn clean(&self) -> Config {
        self.expect(&[]);
        self.usable()
    }

    fn problems(&self) -> Vec<String> {
        let problems =
            Config::load(&self.source()).map_or_else(|problems| problems.0, |loaded| loaded.warnings);
        let folder = format!("{}/", self.0.path().display());
        problems.iter().map(Problem::to_string).map(|text| text.replace(&folder, "")).collect()
    }

    /// Checks that the problems are these and no more. Each is given by its start; `...` skips text.
    #[track_caller]
    fn expect(&self, expected: &[&str]) -> &Self {
        let matches = |(problem, expected): (&String, &&str)| {
            let (start, rest) = expected.split_once("...").unwrap_or((expected, ""));
            problem.starts_with(start) && problem.contains(rest)
        };
        let problems = self.problems();
        assert!(
            problems.len() == expected.len() && problems.iter().zip(expected).all(matches),
            "{problems:#?}"
        );
        self
    }
}

fn shown<'c>(config: &'c Config, key: &str) -> &'c str {
    &config.shown.iter().find(|setting| setting.key == key).unwrap().value
}
