//! `sluice store`: backs up, restores and moves the daemons' databases, and purges and imports history.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use serde::Serialize;
use sluice_config::{Config, Source};
use sluice_model::time::{Timestamp, parse_seconds};
use sluice_store::{Engine, Location, Schema, Store};

use crate::daemon::{PRIVATE_STATE, files, load};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// slurm.conf [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    #[arg(long, short = 'f', value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The cluster is that of `sluice up --state DIR`
    #[arg(long, value_name = "DIR", global = true)]
    state: Option<PathBuf>,
    /// Print the outcome as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a daemon's store to a new file, while it runs
    Backup { daemon: Daemon, file: PathBuf },
    /// Fill a stopped daemon's store from a backup
    Restore {
        daemon: Daemon,
        file: PathBuf,
        /// Discard what the store holds now
        #[arg(long)]
        replace: bool,
    },
    /// Move a stopped daemon's SQLite store to the PostgreSQL database that sluice.toml now names
    Move {
        daemon: Daemon,
        /// The SQLite file [default: the one in the daemon's folder]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// Discard what the database holds now
        #[arg(long)]
        replace: bool,
    },
    /// Add the jobs that Slurm's `sacct -P` has printed to dbd's history, while it runs
    Import { file: PathBuf },
    /// Remove old jobs from dbd's history, while it runs
    Purge {
        /// Those that ended at least this many days ago
        #[arg(long, value_name = "DAYS", value_parser = days)]
        older_than: Duration,
        /// Keep them in this new SQLite file
        #[arg(long, value_name = "FILE")]
        archive: Option<PathBuf>,
    },
}

fn days(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(&format!("{text}-0")).map(Duration::from_secs).map_err(|_| "expected a number of days")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Daemon {
    Ctld,
    Dbd,
}

/// One daemon's store, as the configuration has it.
struct Subject {
    daemon: Daemon,
    schema: &'static Schema,
    location: Location,
    folder: PathBuf,
    config: Arc<Config>,
}

#[derive(Serialize)]
struct Outcome {
    message: String,
    /// Rows copied, or attempts imported or purged.
    count: u64,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let file = options.config.clone().unwrap_or_else(sluice_config::conf_file);
    let config = Arc::new(load(&Source { file, state: options.state.clone(), ..Source::default() })?.config);
    // Or the daemon could not open the files that this makes.
    let owner = nix::unistd::Uid::from_raw(config.slurm_user.0);
    let name =
        nix::unistd::User::from_uid(owner).ok().flatten().map_or(format!("'#{owner}'"), |user| user.name);
    ensure!(
        options.state.is_some() || nix::unistd::geteuid() == owner,
        "run this as SlurmUser: sudo -u {name} sluice store ..."
    );
    let of = |daemon: &Daemon| Subject::new(*daemon, config.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match &options.action {
            Action::Backup { daemon, file } => of(daemon)?.back_up(file).await,
            Action::Restore { daemon, file, replace } => of(daemon)?.restore(file, *replace).await,
            Action::Move { daemon, from, replace } => of(daemon)?.move_in(from.as_deref(), *replace).await,
            Action::Import { file } => of(&Daemon::Dbd)?.import(file).await,
            Action::Purge { older_than, archive } => {
                of(&Daemon::Dbd)?.purge(*older_than, archive.as_deref()).await
            }
        }
    })?;
    writeln!(
        io::stdout(),
        "{}",
        if options.json { serde_json::to_string(&outcome)? } else { outcome.message }
    )?;
    Ok(ExitCode::SUCCESS)
}

fn check_new(file: &Path) -> Result<()> {
    ensure!(fs::symlink_metadata(file).is_err(), "{} exists already", file.display());
    let folder = std::path::absolute(file)?.with_file_name("");
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    Ok(())
}

/// A private folder in `parent`, so that SQLite's side files go with a draft that is given up.
fn workshop(parent: &Path) -> Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix(".sluice-store.").tempdir_in(parent);
    folder.with_context(|| format!("cannot write in {}", parent.display()))
}

impl Subject {
    fn new(daemon: Daemon, config: Arc<Config>) -> Result<Self> {
        let (schema, location, settings) = match daemon {
            Daemon::Ctld => {
                (&sluice_ctld::SCHEMA, sluice_ctld::store_location(&config)?, &config.controller.daemon)
            }
            Daemon::Dbd => {
                (&sluice_dbd::SCHEMA, sluice_dbd::store_location(&config)?, &config.accounting.daemon)
            }
        };
        Ok(Self { daemon, schema, location, folder: settings.state_dir.clone(), config })
    }

    async fn copy(&self, from: &Location, to: &Location) -> Result<u64> {
        let (mut source, tables) = (self.schema.snapshot(from).await?, self.schema.tables().await?);
        let target = Store::open(to.clone(), self.schema).await?;
        let rows =
            target.replace(&tables, &mut source).await.with_context(|| format!("cannot copy {from} to {to}"));
        target.close().await;
        sqlx::Connection::close(source).await?;
        rows
    }

    /// Returns the lock that keeps the daemon from starting here meanwhile.
    async fn claim(&self, replace: bool) -> Result<File> {
        let (name, location) = (self.schema.owner, &self.location);
        let lock = files::lock_state(&self.folder, PRIVATE_STATE, name)
            .with_context(|| format!("stop {name} first"))?;
        if self.daemon == Daemon::Ctld {
            sluice_ctld::check_nobody_leads(location.clone()).await?;
        }
        let store = Store::open(location.clone(), self.schema).await?;
        let is_unused = store.is_unused(&self.schema.tables().await?).await?;
        store.close().await;
        ensure!(is_unused || replace, "{location} holds records of {name}; --replace discards them");
        Ok(lock)
    }

    async fn back_up(&self, file: &Path) -> Result<Outcome> {
        check_new(file)?;
        let file = std::path::absolute(file)?;
        let parent = file.parent().unwrap_or(&file);
        let workshop = workshop(parent)?;
        let draft = workshop.path().join("backup");
        let count = self.copy(&self.location, &Location::file(&draft)).await?;
        fs::rename(&draft, &file).and_then(|()| File::open(parent)?.sync_all())?;
        Ok(Outcome {
            message: format!("Wrote {count} rows of {} to {}.", self.location, file.display()),
            count,
        })
    }

    /// Makes a copy of a backup fit to start from, and returns what the administrator should know.
    async fn prepare(&self, copy: &Location) -> Result<String> {
        let store = self.schema.open_existing(copy.clone()).await?;
        if self.daemon == Daemon::Dbd {
            let checked = sluice_dbd::check_cluster(&store, &self.config.cluster_name).await;
            store.close().await;
            return checked.map(|()| String::new());
        }
        store.close().await;
        let held =
            sluice_ctld::prepare_restore(self.config.clone(), copy.clone(), self.location.clone()).await?;
        Ok(format!(" Jobs held, since they may have run after the backup: {held}."))
    }

    async fn restore(&self, file: &Path, replace: bool) -> Result<Outcome> {
        let mut backup = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        let _lock = self.claim(replace).await?;
        // The backup itself stays as it is, even if it is of an earlier release.
        let workshop = workshop(&self.folder)?;
        let draft = workshop.path().join("copy");
        let copied = files::open_private(&draft).and_then(|mut copy| io::copy(&mut backup, &mut copy));
        copied.with_context(|| format!("cannot copy {}", file.display()))?;
        let copy = Location::file(&draft);
        let advice = self.prepare(&copy).await.map_err(|error| {
            let cause = format!("{error:#}").replace(&copy.to_string(), &file.display().to_string());
            anyhow!("{} is no backup that {} can use: {cause}", file.display(), self.schema.owner)
        })?;
        let count = self.copy(&copy, &self.location).await?;
        Ok(Outcome { message: format!("Restored {count} rows to {}.{advice}", self.location), count })
    }

    async fn move_in(&self, from: Option<&Path>, replace: bool) -> Result<Outcome> {
        let table = if self.daemon == Daemon::Ctld { "controller" } else { "accounting" };
        ensure!(
            self.location.engine() == Engine::Postgres,
            "first set {table}.store in sluice.toml to the PostgreSQL database"
        );
        let _lock = self.claim(replace).await?;
        let file = from.map_or_else(|| self.schema.file_in(&self.folder), Path::to_owned);
        let source = Location::file(&file);
        self.schema.open_existing(source.clone()).await?.close().await;
        let count = self.copy(&source, &self.location).await?;
        // A daemon that started from it again would go back in time.
        let kept = file.with_added_extension("moved");
        fs::rename(&file, &kept)
            .with_context(|| format!("the store is moved, but remove {}", file.display()))?;
        let message =
            format!("Moved {count} rows to {}. The old file is now {}.", self.location, kept.display());
        Ok(Outcome { message, count })
    }

    async fn open_beside_daemon(&self) -> Result<Store> {
        // Opening would migrate the store beneath a daemon of an earlier release.
        drop(self.schema.snapshot(&self.location).await?);
        Ok(Store::open(self.location.clone(), self.schema).await?)
    }

    async fn import(&self, file: &Path) -> Result<Outcome> {
        let store = self.open_beside_daemon().await?;
        let imported = sluice_dbd::import(&store, &self.config.cluster_name, file).await;
        store.close().await;
        let imported = imported?;
        let (count, unfinished, highest) = (imported.attempts, imported.unfinished, imported.highest_id);
        let mut message =
            format!("Imported {count} job records, and left out {unfinished} that had not ended.");
        if self.config.jobs.first_id <= highest {
            message += &format!(" Set FirstJobId above {highest}, so that no id is used twice.");
        }
        Ok(Outcome { message, count })
    }

    async fn purge(&self, age: Duration, archive: Option<&Path>) -> Result<Outcome> {
        let store = self.open_beside_daemon().await?;
        archive.map(check_new).transpose()?;
        let archive = match archive {
            Some(file) => Some(Store::open(Location::file(file), self.schema).await?),
            None => None,
        };
        let purged =
            sluice_dbd::purge(&store, Timestamp::from(SystemTime::now()) - age, archive.as_ref()).await;
        for open in archive.iter().chain([&store]) {
            open.close().await;
        }
        let count = purged?;
        let kept = archive.map(|archive| format!(" They are in {}.", archive.location())).unwrap_or_default();
        Ok(Outcome { message: format!("Removed {count} job records.{kept}"), count })
    }
}
