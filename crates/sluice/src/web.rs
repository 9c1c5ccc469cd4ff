//! `sluice web`: the console's daemon, and the commands beside it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_cli::session::{self, Cluster};
use sluice_config::Source;
use sluice_model::identity::TokenKind;

use crate::daemon::{self, Listening};

/// In a cluster's folder of sockets, where `sluice up` has put its console.
pub const URL_FILE: &str = "web.url";
const LINK_SECONDS: u64 = 300;

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_long_help = "It stays in the foreground. SIGHUP has it read its certificate again. Its systemd unit is sluice-web."
)]
pub struct Options {
    #[command(subcommand)]
    task: Option<Task>,
    #[command(flatten)]
    daemon: Listening,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Print a link that signs you in to the console, and is good for five minutes
    Link {
        /// As this user (root only)
        #[arg(long, short)]
        user: Option<String>,
    },
    /// Print the REST API's OpenAPI document
    Openapi,
    #[command(hide = true)]
    Output { file: PathBuf, offset: Option<u64> },
    #[command(hide = true)]
    Within { folder: PathBuf, words: Vec<std::ffi::OsString> },
}

pub fn run(options: &Options) -> Result<ExitCode> {
    match &options.task {
        None => return Ok(daemon::web(&options.daemon)),
        Some(Task::Link { user }) => session::print(link(user.clone())? + "\n")?,
        Some(Task::Openapi) => session::print(format!("{:#}\n", sluice_web::openapi()))?,
        Some(Task::Output { file, offset }) => sluice_web::output::print(file, *offset)?,
        Some(Task::Within { folder, words }) => {
            // The folder may be one that only the nodes have.
            let _ = std::env::set_current_dir(folder);
            return Err(std::process::Command::new("/proc/self/exe")
                .arg0("sluice")
                .args(words)
                .exec()
                .into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn link(user: Option<String>) -> Result<String> {
    let file = sluice_config::conf_file();
    let told = sluice_rpc::local::serving(&file)
        .and_then(|folder| std::fs::read_to_string(folder.path().join(URL_FILE)).ok());
    let url = match told {
        Some(url) => url.parse()?,
        None => {
            let config = daemon::load(&Source { file, ..Source::default() })?.config;
            config.web.host.as_ref().context("this cluster has no console: sluice.toml has no web.host")?;
            sluice_web::site_url(&config)?
        }
    };
    let secret = sluice_cli::identity::issue(
        &mut Cluster::new("sluice web link")?,
        user,
        TokenKind::Link,
        Some(LINK_SECONDS),
    )?;
    Ok(sluice_web::link(&url, &secret))
}
