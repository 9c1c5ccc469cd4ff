//! Keeps the registry: in memory for readers, in the database, and at the controllers.
//!
//! A change is made from the stored version under the database's lock, committed with its lines of the log,
//! and only then shown. Its caller is answered once the controllers have it.

mod followers;
mod offboarding;
mod tables;
mod tokens;
mod transactions;
mod witness;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use nix::unistd::User;
use prost::Message;
use sluice_model::access::{Action, Caller, Concerned, Private};
use sluice_model::accounts::edit::{RegistryChange, RegistryEdit, RegistryOutcome};
use sluice_model::accounts::{Accounts, Cluster, Registry};
use sluice_model::identity::AuditEntry;
use sluice_model::ids::{StoreId, Uid};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::watched::FailedCall;
use sluice_rpc::{ToWire, pb};
use sluice_store::{Store, Transaction};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinError, spawn_blocking};

use self::followers::Followers;
pub use self::tokens::TokenPolicy;
use crate::audit;
use crate::registry::{self, Applied, Context};

/// The registry travels as one message, and so does the answer to a change.
const MAX_BYTES: usize = 40 << 20;
/// Of the lines of one change. `sacctmgr show transactions` has them all.
const MAX_AUDITED: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Rejection),
    #[error(transparent)]
    Store(#[from] sluice_store::Error),
    #[error(transparent)]
    Task(#[from] JoinError),
}

/// One version of the registry.
pub struct Edition {
    registry: Arc<Registry>,
    /// Made when a reader first needs them.
    clusters: OnceLock<Vec<Accounts>>,
}

impl Edition {
    fn new(registry: Registry) -> Arc<Self> {
        Arc::new(Self { registry: registry.into(), clusters: OnceLock::new() })
    }

    pub fn clusters(&self) -> &[Accounts] {
        self.clusters.get_or_init(|| {
            let names = self.registry.clusters.iter().map(|cluster| cluster.name.as_str());
            // Admin levels hold even before there is a cluster.
            names
                .chain(self.registry.clusters.is_empty().then_some(""))
                .map(|name| Accounts::new(self.registry.clone(), name))
                .collect()
        })
    }
}

/// What `PrivateData` lets one caller see.
pub struct Sight {
    caller: Caller,
    private: Arc<[Private]>,
    slurm_user: Uid,
}

impl Sight {
    pub fn sees(&self, kind: Private, record: Concerned<'_>) -> bool {
        self.caller.sees(kind, record, &self.private, self.slurm_user)
    }
}

pub struct Keeper {
    store: Arc<Store>,
    slurm_user: Uid,
    private: Arc<[Private]>,
    current: watch::Sender<Arc<Edition>>,
    /// Held from reading a version until the next is shown.
    turn: Mutex<()>,
    /// Each pair of a token and a user is audited once a minute.
    impersonations: sluice_rpc::tally::Tally,
    followers: Followers,
}

fn user_name(uid: Uid) -> String {
    User::from_uid(uid.0.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

/// The names with capitals that are login names just as they are given.
fn capitalised(edits: &[RegistryEdit]) -> HashSet<String> {
    let names = edits.iter().flat_map(|edit| edit.selection.users.iter().chain(&edit.terms.new_name));
    let mut names: HashSet<_> = names.filter(|name| name.contains(char::is_uppercase)).cloned().collect();
    names.retain(|name| User::from_name(name).ok().flatten().is_some_and(|user| user.name == *name));
    names
}

fn check_size(applied: &Applied) -> Result<(), Rejection> {
    let registry: pb::Registry = applied.registry.to_wire();
    let outcomes: Vec<pb::EditOutcome> = applied.outcomes.to_wire();
    if registry.encoded_len().max(outcomes.iter().map(Message::encoded_len).sum()) > MAX_BYTES {
        let why =
            format!("the registry, and the report of one change, may take at most {} MiB", MAX_BYTES >> 20);
        return Err(RejectionKind::InvalidRequest.because(why));
    }
    Ok(())
}

impl Keeper {
    pub async fn open(store: Arc<Store>, slurm_user: Uid, private: Vec<Private>) -> anyhow::Result<Self> {
        let mut transaction = store.write().await?;
        if tables::lock(&mut transaction).await?.is_none() {
            let initial = registry::initial(StoreId(getrandom::u64()?));
            tables::save(&mut transaction, &Registry::default(), &initial).await?;
        }
        let current = watch::Sender::new(Edition::new(tables::load(&mut transaction).await?));
        transaction.commit().await?;
        Ok(Self {
            store,
            slurm_user,
            private: private.into(),
            current,
            turn: Mutex::new(()),
            impersonations: Default::default(),
            followers: Followers::new(),
        })
    }

    fn edition(&self) -> Arc<Edition> {
        self.current.borrow().clone()
    }

    /// Looks the caller up only if something is private.
    pub async fn sight(&self, mut caller: Caller) -> Result<Sight, Error> {
        if !self.private.is_empty() {
            self.clear(&mut caller).await?;
        }
        Ok(Sight { caller, private: self.private.clone(), slurm_user: self.slurm_user })
    }

    /// Fills in what the caller may do, and returns the version that says so.
    pub async fn clear(&self, caller: &mut Caller) -> Result<Arc<Edition>, Error> {
        witness::examine(&self.store, caller).await?;
        let (uid, edition) = (caller.uid, self.edition());
        let clear = move || (registry::clearance(&user_name(uid), edition.clusters()), edition);
        let (clearance, edition) = spawn_blocking(clear).await?;
        caller.clearance = clearance;
        Ok(edition)
    }

    pub fn clusters(&self) -> Vec<Cluster> {
        self.edition().registry.clusters.clone()
    }

    /// The act stands even if this cannot be stored.
    pub async fn note(&self, mut caller: Caller, act: &str, detail: String, refusal: Option<Rejection>) {
        if self.clear(&mut caller).await.is_ok() {
            let entry = AuditEntry {
                refusal: refusal.map(|own| own.to_string()),
                ..audit::entry(&caller, act, detail)
            };
            audit::record(&self.store, entry).await.unwrap_or_else(|error| tracing::error!("{error}"));
        }
    }

    pub async fn note_denial(self: Arc<Self>, call: FailedCall) {
        let is_noted_already = ["ChangeRegistry", "Offboard"].contains(&call.method.as_str());
        if let Some(denial) = call.denial().filter(|_| !is_noted_already) {
            self.note(call.caller, &call.method, String::new(), Some(denial)).await;
        }
    }

    pub async fn read(&self, caller: Caller) -> Result<pb::Registry, Error> {
        self.await_first_controller().await;
        let (sight, edition) = (self.sight(caller).await?, self.edition());
        let encode = move || {
            if [Private::Accounts, Private::Users]
                .into_iter()
                .all(|kind| sight.sees(kind, Concerned::default()))
            {
                return edition.registry.as_ref().to_wire();
            }
            registry::visible(&edition.registry, edition.clusters(), |kind, record| sight.sees(kind, record))
                .to_wire()
        };
        Ok(spawn_blocking(encode).await?)
    }

    pub async fn change(
        self: Arc<Self>,
        mut caller: Caller,
        change: RegistryChange,
    ) -> Result<RegistryOutcome, Error> {
        caller.check(Action::Act, self.slurm_user)?;
        self.await_first_controller().await;
        witness::examine(&self.store, &mut caller).await?;
        let (slurm_user, active) = (self.slurm_user, self.active_jobs(&change.edits).await?);
        let is_dry = change.dry_run;
        let look_up = move || {
            let mut context = Context { caller, slurm_user, active, capitalised: capitalised(&change.edits) };
            context.caller.clearance.user = user_name(context.caller.uid);
            (change, context)
        };
        let (change, context) = spawn_blocking(look_up).await?;
        // On a task of its own, so that a caller who leaves cannot stop it between the commit and the showing.
        let keeper = self.clone();
        let mut outcome = tokio::spawn(async move { keeper.make(change, context).await }).await??;
        if !is_dry {
            outcome.unapplied = self.followers.await_version(&self.edition().registry, outcome.version).await;
        }
        Ok(outcome)
    }

    async fn make(&self, change: RegistryChange, context: Context) -> Result<RegistryOutcome, Error> {
        let _turn = self.turn.lock().await;
        let (mut transaction, old) = self.begin().await?;
        let RegistryChange { request, edits, dry_run, if_version } = change;
        let (asker, via) = ((context.caller.uid, request), context.caller.via());
        if let Some(outcome) = tables::receipt(&mut transaction, asker.0, request).await?.filter(|_| !dry_run)
        {
            transaction.commit().await?;
            return Ok(outcome);
        }
        let base = old.clone();
        let applied = spawn_blocking(move || {
            if if_version.is_some_and(|version| version != base.version) {
                let why = "someone else changed accounts or QOS meanwhile, so nothing was done; try again";
                return Err(RejectionKind::InvalidRequest.because(why));
            }
            registry::apply(&base, &edits, &context)
                .and_then(|applied| check_size(&applied).map(|()| applied))
        });
        match applied.await? {
            Ok(mut applied) if !dry_run && !applied.log.is_empty() => {
                let edits = std::mem::take(&mut applied.outcomes);
                let outcome =
                    RegistryOutcome { version: applied.registry.version, edits, unapplied: Vec::new() };
                tables::keep_receipt(&mut transaction, asker, &outcome, SystemTime::now().into()).await?;
                self.commit(transaction, &old, applied, &via).await?;
                Ok(outcome)
            }
            unchanged => {
                // Which keeps the connection, where dropping the transaction would close it.
                transaction.commit().await?;
                Ok(RegistryOutcome {
                    version: old.version,
                    edits: unchanged?.outcomes,
                    unapplied: Vec::new(),
                })
            }
        }
    }

    /// Returns the stored registry. It is ahead of the one shown if a commit that seemed to fail did not.
    async fn begin(&self) -> Result<(Transaction<'_>, Arc<Registry>), Error> {
        let mut transaction = self.store.write().await?;
        if tables::lock(&mut transaction).await? != Some(self.edition().registry.version) {
            self.current.send_replace(Edition::new(tables::load(&mut transaction).await?));
        }
        Ok((transaction, self.edition().registry.clone()))
    }

    async fn commit(
        &self,
        mut transaction: Transaction<'_>,
        old: &Registry,
        applied: Applied,
        via: &str,
    ) -> Result<(), Error> {
        let Applied { registry, log, .. } = applied;
        if log.is_empty() {
            return Ok(transaction.commit().await?);
        }
        tables::save(&mut transaction, old, &registry).await?;
        let at = SystemTime::now().into();
        let noted = log.iter().take(MAX_AUDITED).map(|line| AuditEntry {
            at,
            actor: line.actor.clone(),
            via: via.into(),
            cluster: line.clusters.join(","),
            act: line.action.clone(),
            detail: format!("{} {}", line.target, line.info).trim().into(),
            ..AuditEntry::default()
        });
        let mut noted = Vec::from_iter(noted);
        if let Some(last) = noted.last_mut().filter(|_| log.len() > MAX_AUDITED) {
            let more = log.len() - MAX_AUDITED;
            last.detail = format!("{} and {more} more, in `sacctmgr show transactions`", last.detail);
        }
        audit::append(&mut transaction, noted).await?;
        tables::append(&mut transaction, log, at).await?;
        transaction.commit().await?;
        self.current.send_replace(Edition::new(registry));
        Ok(())
    }
}
