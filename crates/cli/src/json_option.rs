//! The `--json` option of the commands that list things.

use std::io::Write;

use anyhow::{Result, ensure};
use nix::unistd::{Group, getgid, ttyname};
use serde::Serialize;
use sluice_config::Config;
use sluice_model::view::ConfigView;

use crate::json::{Document, Meta, PARSER};
use crate::options::{OptionSpec, Options};
use crate::{format, input, session};

pub const JSON: OptionSpec =
    OptionSpec::optional("json", "VERSION|list", "Print JSON, on one line if SLURM_JSON is compact");

/// Answers `--json=list`, and says whether that is all there is to do. Refuses any version but ours.
pub fn lists_versions(options: &Options) -> Result<bool> {
    if options.value(JSON.long) == Some("list") {
        session::note("Possible data_parser plugins:");
        return session::print(format!("data_parser/{PARSER}\n")).map(|()| true);
    }
    options.read(JSON.long, |text| {
        let version = text.strip_prefix("data_parser/").unwrap_or(text);
        ensure!(["", "latest", PARSER].contains(&version), "Sluice writes {PARSER} only, without flags");
        Ok(())
    })?;
    Ok(false)
}

/// Prints documents as this process's answers.
pub struct Printer(Meta);

impl Printer {
    /// For a command that has asked the controller.
    pub fn of_controller(command: &str, config: &ConfigView) -> Self {
        let setting = |key| crate::json::setting(config, key);
        Self::new(command, setting("ClusterName"), !setting("AccountingStorageType").is_empty())
    }

    /// For one that has read the files, if it could.
    pub fn of_files(command: &str, config: Option<&Config>) -> Self {
        let cluster = config.map_or("", |config| &config.cluster_name);
        Self::new(command, cluster, config.is_some_and(|config| config.accounting.enabled))
    }

    fn new(command: &str, cluster: &str, has_accounting: bool) -> Self {
        // Called as `sluice squeue`, it is still squeue.
        let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).peekable();
        let is_link = words.next().is_some_and(|program| program.rsplit('/').next() == Some(command));
        words.next_if(|word| !is_link && word == command);
        let group = Group::from_gid(getgid()).ok().flatten();
        Self(Meta {
            cluster: cluster.into(),
            has_accounting,
            source: ttyname(std::io::stdin()).map(|path| path.display().to_string()).unwrap_or_default(),
            user: format::user_name(input::me()).to_string(),
            group: group.map_or_else(|| getgid().to_string(), |group| group.name),
            command: std::iter::once(command.into()).chain(words).collect(),
        })
    }

    pub fn cluster(&self) -> &str {
        &self.0.cluster
    }

    pub fn print(&self, document: Document<impl Serialize>) -> Result<()> {
        let (mut out, answer) = (format::buffered_stdout(), document.with(&self.0));
        let written = match std::env::var_os("SLURM_JSON").is_some_and(|style| style == "compact") {
            true => serde_json::to_writer(&mut out, &answer),
            false => serde_json::to_writer_pretty(&mut out, &answer),
        };
        // As an `io::Error`, a reader that left is recognised.
        written.map_err(std::io::Error::from)?;
        writeln!(out)?;
        Ok(out.flush()?)
    }
}
