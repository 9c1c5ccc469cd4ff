//! `sluice dataset`: registers folders as datasets, and manages their versions, readers and quotas.

mod catalogue;
mod compare;
mod scan;
mod show;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;
use sluice_model::dataset::{Added, DatasetEdit, DatasetUse, Description, NewVersion, Readers, parse_name};
use sluice_model::tres::parse_megabytes;
use sluice_model::{counted, size_text};

use self::catalogue::Catalogue;
use crate::input;
use crate::session;

const NAME: &str = "sluice dataset";

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Make a dataset, whose first version is a folder as it is now
    #[command(alias = "create")]
    Register {
        name: String,
        /// Every node must see it at this path
        folder: PathBuf,
        #[command(flatten)]
        about: About,
    },
    /// Add a version
    Add {
        name: String,
        /// By default, that of the latest version
        folder: Option<PathBuf>,
        /// What has changed
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        note: String,
    },
    /// List the datasets that you may use
    List,
    /// Show a dataset, its versions, and the nodes that have them
    Show { name: String },
    /// List a version's files, with their sizes and hashes
    Files {
        #[arg(value_name = "NAME[:VERSION]", value_parser = version)]
        version: DatasetUse,
    },
    /// List the files in which two versions differ; the status is 1 if any do
    #[command(alias = "diff")]
    Compare {
        #[arg(value_name = "NAME[:VERSION]", value_parser = version)]
        old: DatasetUse,
        #[arg(value_name = "NAME[:VERSION]", value_parser = version)]
        new: DatasetUse,
    },
    /// Check that a folder still has a version's files; the status is 1 if it has not
    Verify {
        #[arg(value_name = "NAME[:VERSION]", value_parser = version)]
        version: DatasetUse,
        /// By default, the one that the version was added from
        folder: Option<PathBuf>,
    },
    /// Let others use a dataset
    Grant(Access),
    /// Take a grant back; jobs that were already submitted keep the dataset
    Revoke(Access),
    /// Change a dataset's description, labels or account
    Edit {
        name: String,
        #[command(flatten)]
        about: About,
    },
    /// Remove a version, or a whole dataset, from the catalogue; its folder is left as it is
    Remove {
        #[arg(value_name = "NAME[:VERSION]")]
        version: String,
    },
    /// Show what teams' datasets hold, or set a team's limit
    Quota {
        account: Option<String>,
        /// Such as 500G or 20T, or `none` (operators only)
        limit: Option<String>,
    },
}

#[derive(clap::Args)]
struct About {
    /// What it is
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Such as licence=cc-by; an empty value removes the label
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,
    /// The team whose quota it counts against; at first, your default account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("readers").required(true).multiple(true)))]
struct Access {
    name: String,
    /// These users
    #[arg(long, value_name = "USERS", value_delimiter = ',', group = "readers")]
    user: Vec<String>,
    /// The users of these accounts, and of those beneath them
    #[arg(long, value_name = "ACCOUNTS", value_delimiter = ',', group = "readers")]
    account: Vec<String>,
    /// Every user
    #[arg(long, group = "readers")]
    everyone: bool,
}

impl About {
    fn read(&self) -> Description {
        Description {
            description: self.description.clone(),
            account: self.account.clone(),
            labels: self.labels.clone(),
        }
    }
}

impl Access {
    fn readers(&self) -> Result<Readers> {
        let users = self.user.iter().map(|name| input::user(name)).collect::<Result<_, _>>()?;
        Ok(Readers { users, accounts: self.account.clone(), everyone: self.everyone })
    }
}

fn version(text: &str) -> Result<DatasetUse> {
    let named: DatasetUse = text.parse()?;
    ensure!(named.path.is_none(), "expected NAME or NAME:VERSION");
    Ok(named)
}

pub fn run(options: &Options) -> ExitCode {
    let outcome = Catalogue::new().and_then(|mut catalogue| act(&mut catalogue, &options.verb, options.json));
    session::finish(NAME, outcome.map(|is_well| ExitCode::from(u8::from(!is_well))))
}

fn act(catalogue: &mut Catalogue, verb: &Verb, json: bool) -> Result<bool> {
    match verb {
        Verb::Register { name, folder, about } => {
            let header = NewVersion {
                name: parse_name(name)?,
                registration: Some(about.read()),
                ..NewVersion::default()
            };
            // Before the hashing, which may take hours.
            let taken = catalogue.all()?.iter().any(|known| known.name == header.name);
            ensure!(!taken, "dataset {name} exists; `{NAME} add {name}` gives it a new version");
            add(catalogue, header, folder, json)?
        }
        Verb::Add { name, folder, note } => {
            let dataset = catalogue.named(name)?;
            let latest = PathBuf::from(&catalogue::version_of(&dataset, None)?.source);
            let header = NewVersion { name: dataset.name, note: note.clone(), ..NewVersion::default() };
            add(catalogue, header, folder.as_ref().unwrap_or(&latest), json)?
        }
        Verb::List => show::list(&catalogue.all()?, json)?,
        Verb::Show { name } => {
            let dataset = catalogue.named(name)?;
            show::one(&dataset, &catalogue.whereabouts(&dataset), json)?
        }
        Verb::Files { version } => show::files(&catalogue.manifest(version)?.1, json)?,
        Verb::Compare { old, new } => {
            return compare::versions(&catalogue.manifest(old)?.1, &catalogue.manifest(new)?.1, json);
        }
        Verb::Verify { version, folder } => {
            let (found, files) = catalogue.manifest(version)?;
            let title = format!("{}:{}", version.name, found.number);
            return compare::verify(
                &title,
                &files,
                folder.as_deref().unwrap_or(Path::new(&found.source)),
                json,
            );
        }
        Verb::Grant(access) => catalogue.change(&access.name, DatasetEdit::Grant(access.readers()?))?,
        Verb::Revoke(access) => catalogue.change(&access.name, DatasetEdit::Revoke(access.readers()?))?,
        Verb::Edit { name, about } => {
            ensure!(about.read() != Description::default(), "give --description, --label or --account");
            catalogue.change(name, DatasetEdit::Describe(about.read()))?
        }
        Verb::Remove { version: text } => {
            let named = version(text)?;
            ensure!(
                named.version.is_some() || !text.contains(':'),
                "give the version's number, or the name alone to remove them all"
            );
            catalogue
                .change(&named.name, named.version.map_or(DatasetEdit::Remove, DatasetEdit::RemoveVersion))?
        }
        Verb::Quota { account: Some(account), limit: Some(limit) } => {
            let is_lifted = ["none", "unlimited", "-1"].contains(&limit.to_lowercase().as_str());
            let megabytes = (!is_lifted).then(|| parse_megabytes(limit)).transpose()?;
            catalogue.set_quota(account, megabytes.map(|megabytes| megabytes.saturating_mul(1 << 20)))?
        }
        Verb::Quota { account, .. } => {
            let mut quotas = catalogue.quotas()?;
            quotas.retain(|quota| {
                account.as_ref().is_none_or(|account| account.eq_ignore_ascii_case(&quota.account))
            });
            show::quotas(&quotas, json)?
        }
    }
    Ok(true)
}

fn add(catalogue: &mut Catalogue, header: NewVersion, folder: &Path, json: bool) -> Result<()> {
    let (source, name) = (input::absolute(folder)?, header.name.clone());
    let files = scan::hash_all(folder, scan::list(folder)?)?;
    ensure!(!files.is_empty(), "{source} holds no file");
    let Added { version, is_new } =
        catalogue.add(&NewVersion { source, files: files.len() as u64, ..header }, &files)?;
    let (number, size) =
        (version.number, format!("{}, {}", counted(version.files, "file"), size_text(version.bytes)));
    session::print(match (json, is_new) {
        (true, _) => format!(
            "{}\n",
            json!({ "name": name, "is_new": is_new, "version": show::version_json(&version) })
        ),
        (false, true) => format!("Added {name}:{number} ({size})\n"),
        (false, false) => format!("Nothing has changed since {name}:{number} ({size})\n"),
    })
}
