//! `sluice users`: keeps the accounts in step with the directory, and shuts out those who leave.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User};
use serde::Serialize;
use serde_json::json;
use sluice_cli::session::{self, Cluster};
use sluice_config::web::WebSettings;
use sluice_config::{Config, Source};
use sluice_model::accounts::edit::{Entity, RegistryChange, RegistryEdit, RegistryVerb, Selection, Terms};
use sluice_model::accounts::{Accounts, Registry};
use sluice_model::counted;
use sluice_rpc::{FromWire, ToWire, pb};

use crate::directory::Directory;

const NAME: &str = "sluice users";

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    task: Task,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Give each account in `users.accounts` exactly the members of its groups
    Sync {
        /// Only say what would change
        #[arg(long, short = 'n')]
        dry_run: bool,
    },
    /// Cancel a user's jobs on every cluster, refuse new ones, and revoke their tokens and admin rights
    Offboard { user: String },
    /// Let a user who was offboarded submit and sign in again
    Reinstate { user: String },
    /// List the users who are offboarded
    Offboarded,
}

/// By account.
type Members = BTreeMap<String, Team>;

#[derive(Default)]
struct Team {
    names: BTreeSet<String>,
    groups: Vec<String>,
    /// An empty group is more often a directory's fault than the truth, so nobody is removed.
    has_empty_group: bool,
}

impl Team {
    fn lists(&self, user: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(user))
    }

    /// A directory does not list those whose primary group it is.
    fn has_lost(&self, user: &str) -> bool {
        let primary = || Some(Group::from_gid(User::from_name(user).ok()??.gid).ok()??.name);
        !self.has_empty_group && !self.lists(user) && primary().is_none_or(|own| !self.groups.contains(&own))
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
enum Step {
    AddAccount {
        account: String,
    },
    AddUser {
        user: String,
        account: String,
    },
    /// `new_default` is for a user who loses their default account and keeps another.
    RemoveUser {
        user: String,
        account: String,
        new_default: Option<String>,
    },
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(
        NAME,
        Cluster::new(NAME).and_then(|mut cluster| match &options.task {
            Task::Sync { dry_run } => sync(&mut cluster, *dry_run, options.json),
            Task::Offboarded => list_offboarded(&mut cluster, options.json),
            Task::Offboard { user } => {
                offboard(&mut cluster, pb::Offboarding { user: user.clone(), is_undone: false }, options.json)
            }
            Task::Reinstate { user } => {
                offboard(&mut cluster, pb::Offboarding { user: user.clone(), is_undone: true }, options.json)
            }
        }),
    )
}

fn list_offboarded(cluster: &mut Cluster, json: bool) -> Result<ExitCode> {
    let mut names = cluster.call_dbd(async |mut dbd| dbd.read_registry(pb::Empty {}).await)?.offboarded;
    // Their uids are there too.
    names.retain(|name| name.parse::<u32>().is_err());
    session::print(match json {
        true => format!("{}\n", json!(names)),
        false => names.into_iter().map(|name| name + "\n").collect(),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn offboard(cluster: &mut Cluster, request: pb::Offboarding, json: bool) -> Result<ExitCode> {
    let pb::Offboarded { revoked_tokens, unapplied } =
        cluster.call_dbd(async |mut dbd| dbd.offboard(request.clone()).await)?;
    for name in &unapplied {
        session::note(format_args!(
            "{NAME}: warning: the controller of {name} is away, and will act on this when it returns"
        ));
    }
    session::print(match (json, request.is_undone, request.user) {
        (true, _, user) => {
            format!("{}\n", json!({ "user": user, "revoked_tokens": revoked_tokens, "unapplied": unapplied }))
        }
        (false, true, user) => format!("Reinstated {user}\n"),
        (false, false, user) => format!(
            "Offboarded {user}: any jobs cancelled, new ones refused, {} revoked\n",
            counted(revoked_tokens, "token")
        ),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A group that cannot be read stops everything, or its members would be removed.
async fn members(settings: &WebSettings) -> Result<Members> {
    sluice_rpc::install_tls_provider();
    let (mut all, mut directory) = (Members::new(), None);
    if let Some(ldap) = &settings.ldap {
        directory = Some(Directory::open(ldap).await?);
    }
    for pair in &settings.accounts {
        let names = match &mut directory {
            Some(directory) => directory.members(&pair.group).await?,
            None => Group::from_name(&pair.group)?.map(|group| group.mem.into_iter().collect()),
        };
        let names = names.with_context(|| format!("the directory has no group {}", pair.group))?;
        let team = all.entry(pair.account.clone()).or_default();
        team.has_empty_group |= names.is_empty();
        team.groups.push(pair.group.clone());
        team.names.extend(names);
    }
    Ok(all)
}

fn plan(accounts: &Accounts, wanted: &Members) -> Vec<Step> {
    let held = || accounts.registry.associations.iter().filter(|own| accounts.association(own.id).is_some());
    let held =
        BTreeSet::from_iter(held().filter_map(|own| Some((own.user.as_deref()?, own.account.as_str()))));
    let mut steps = Vec::new();
    for (account, Team { names, .. }) in wanted {
        steps.extend(
            accounts.of_account(account).is_none().then(|| Step::AddAccount { account: account.clone() }),
        );
        let has =
            |name: &str| held.contains(&(name, account)) || held.contains(&(&name.to_lowercase(), account));
        let new = names.iter().filter(|name| !has(name) && !accounts.registry.has_offboarded(name));
        steps.extend(new.map(|user| Step::AddUser { user: user.clone(), account: account.clone() }));
    }
    let leaves = |user: &str, account: &str| wanted.get(account).is_some_and(|team| team.has_lost(user));
    for &(user, account) in held.iter().filter(|(user, account)| leaves(user, account)) {
        let kept =
            held.iter().filter(|(own, other)| *own == user && !leaves(user, other)).map(|(_, other)| *other);
        let gained = wanted.iter().filter(|(_, team)| team.lists(user)).map(|(other, _)| other.as_str());
        let new_default =
            kept.chain(gained).next().filter(|_| accounts.default_account(user) == Some(account));
        steps.push(Step::RemoveUser {
            user: user.into(),
            account: account.into(),
            new_default: new_default.map(Into::into),
        });
    }
    steps
}

impl Step {
    fn edits(&self, cluster: &str) -> Vec<RegistryEdit> {
        let edit = |verb, entity, user: Option<&String>, account: Option<&String>, terms| {
            let (users, accounts) =
                (user.into_iter().cloned().collect(), account.into_iter().cloned().collect());
            RegistryEdit {
                verb,
                entity,
                selection: Selection {
                    clusters: vec![cluster.into()],
                    users,
                    accounts,
                    ..Selection::default()
                },
                terms,
            }
        };
        match self {
            Self::AddAccount { account } => {
                vec![edit(RegistryVerb::Add, Entity::Account, None, Some(account), Terms::default())]
            }
            Self::AddUser { user, account } => {
                vec![edit(RegistryVerb::Add, Entity::User, Some(user), Some(account), Terms::default())]
            }
            Self::RemoveUser { user, account, new_default } => {
                let default = |name: &String| {
                    edit(
                        RegistryVerb::Modify,
                        Entity::User,
                        Some(user),
                        None,
                        Terms { default_account: Some(name.clone()), ..Terms::default() },
                    )
                };
                new_default
                    .iter()
                    .map(default)
                    .chain([edit(
                        RegistryVerb::Remove,
                        Entity::User,
                        Some(user),
                        Some(account),
                        Terms::default(),
                    )])
                    .collect()
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::AddAccount { account } => format!("add account {account}"),
            Self::AddUser { user, account } => format!("add {user} to {account}"),
            Self::RemoveUser { user, account, .. } => format!("remove {user} from {account}"),
        }
    }
}

fn sync(cluster: &mut Cluster, dry_run: bool, json: bool) -> Result<ExitCode> {
    let config = Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() })?.config;
    ensure!(
        !config.web.accounts.is_empty(),
        "sluice.toml has no users.accounts, such as [\"vision-team=vision\"]"
    );
    let wanted =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(members(&config.web))?;
    for (account, _) in wanted.iter().filter(|(_, team)| team.has_empty_group) {
        session::note(format_args!(
            "{NAME}: warning: a group of {account} is empty, so none of its users is removed"
        ));
    }
    let name = sluice_cli::clusters::name_in_history(&config).to_lowercase();
    let registry =
        Registry::from_wire(cluster.call_dbd(async |mut dbd| dbd.read_registry(pb::Empty {}).await)?)?;
    let (steps, mut done) = (plan(&Accounts::new(registry.into(), &name), &wanted), Vec::new());
    // The additions are one change. A removal is refused while the user has jobs, and must not hold up the rest.
    let is_addition = |step: &Step| !matches!(step, Step::RemoveUser { .. });
    for batch in steps.chunk_by(|one, other| is_addition(one) && is_addition(other)) {
        let edits = batch.iter().flat_map(|step| step.edits(&name)).collect();
        let change: pb::RegistryChange =
            RegistryChange { request: session::request_id()?, edits, ..RegistryChange::default() }.to_wire();
        match (!dry_run).then(|| cluster.call_dbd(async |mut dbd| dbd.change_registry(change.clone()).await))
        {
            Some(Err(why)) if is_addition(&batch[0]) => return Err(why),
            Some(Err(why)) => session::error(NAME, format_args!("cannot {}: {why:#}", batch[0].text())),
            _ => done.extend(batch),
        }
    }
    let line = |step: &&Step| format!("{}{}\n", if dry_run { "would " } else { "" }, step.text());
    session::print(match json {
        true => format!("{}\n", json!({ "dry_run": dry_run, "changes": done })),
        false if steps.is_empty() => "Nothing to change\n".into(),
        false => done.iter().map(line).collect::<String>(),
    })?;
    Ok(ExitCode::from(u8::from(done.len() < steps.len())))
}
