//! What each edit of the registry means, and who may make it. No I/O, so the simulator uses it too.

mod accounts;
mod associations;
mod clusters;
mod coordinators;
mod draft;
mod log;
mod names;
mod qos;
mod rights;
mod sight;
mod terms;
#[cfg(test)]
pub(crate) mod tests;
mod users;
mod wckeys;

use std::collections::{BTreeSet, HashSet};

use sluice_model::access::{Caller, Witness};
use sluice_model::accounts::edit::{EditOutcome, Entity, RegistryEdit, RegistryVerb, Transaction};
use sluice_model::accounts::{Account, AdminLevel, Charge, LastIds, ROOT, Registry, TrackedTres, User};
use sluice_model::ids::{AssociationId, Gid, JobId, StoreId, Uid};
use sluice_model::rejection::{Rejection, RejectionKind};

pub use self::clusters::register;
pub(crate) use self::clusters::registration;
use self::draft::Draft;
use self::names::Wanted;
pub(crate) use self::sight::{clearance, visible};

/// The most records of all kinds in a registry.
const MAX_RECORDS: usize = 400_000;
/// The most that one change may report, in records and lines of the log.
const MAX_REPORTED: usize = 1_000_000;
const BUILT_IN_TRES: [&str; 8] = ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];

type Refusable<T = ()> = Result<T, Rejection>;

fn invalid(why: impl Into<String>) -> Rejection {
    RejectionKind::InvalidRequest.because(why)
}

/// A job that is waiting or running, which keeps its association and QOS from being removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ActiveJob {
    pub job: JobId,
    pub charge: Charge,
}

/// What an edit depends on beside the registry. The default is root, on a cluster with no jobs.
#[derive(Debug, Clone)]
pub struct Context {
    /// Of its clearance only the name counts. The rest is read from the registry.
    pub caller: Caller,
    pub slurm_user: Uid,
    pub active: Vec<ActiveJob>,
    /// Login names with capitals. Every other user's name is folded to lower case.
    pub capitalised: HashSet<String>,
}

impl Default for Context {
    fn default() -> Self {
        let mut caller = Caller::new(Uid::ROOT, Gid(0), Witness::Trusted);
        caller.clearance.user = ROOT.into();
        Self { caller, slurm_user: Uid::ROOT, active: Vec::new(), capitalised: HashSet::new() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Applied {
    /// Its version is the next, unless the log is empty.
    pub registry: Registry,
    pub outcomes: Vec<EditOutcome>,
    /// Without ids and times.
    pub log: Vec<Transaction>,
}

/// A registry with no cluster yet: the account and user `root`, and the QOS `normal`.
pub fn initial(store: StoreId) -> Registry {
    let root = Account {
        name: ROOT.into(),
        description: "default root account".into(),
        organization: ROOT.into(),
        ..Account::default()
    };
    Registry {
        accounts: vec![root],
        users: vec![User { name: ROOT.into(), admin_level: AdminLevel::Administrator }],
        qos: vec![qos::built_in()],
        tres: BUILT_IN_TRES
            .iter()
            .zip(1..)
            .map(|(name, id)| TrackedTres { id, name: (*name).into() })
            .collect(),
        last_ids: LastIds { qos: 1, ..LastIds::default() },
        store,
        ..Registry::default()
    }
}

/// Makes the edits in order, all or none.
pub fn apply(registry: &Registry, edits: &[RegistryEdit], context: &Context) -> Result<Applied, Rejection> {
    let mut editor = Editor::new(registry, context);
    if edits.len() > 1 {
        // A change holds the database's lock, so a long one is not for everyone to make.
        editor.require_manager()?;
    }
    let (mut outcomes, mut reported) = (Vec::with_capacity(edits.len()), 0);
    for edit in edits {
        let outcome = editor.edit(edit)?;
        reported += outcome.names.len() + outcome.associations.len() + outcome.wckeys.len();
        if reported + editor.log.len() > MAX_REPORTED {
            return Err(invalid(format!("one change may touch at most {MAX_REPORTED} records; split it up")));
        }
        outcomes.push(outcome);
    }
    editor.check_default_qos()?;
    Ok(editor.finish(outcomes))
}

/// One change in the making.
struct Editor<'a> {
    draft: Draft,
    context: &'a Context,
    /// With the admin level, and the accounts that were given to it to coordinate, as the change began.
    caller: Caller,
    log: Vec<Transaction>,
    /// Checked once all edits are made, since one may mend what another broke.
    default_qos_in_doubt: BTreeSet<AssociationId>,
}

impl<'a> Editor<'a> {
    fn new(registry: &Registry, context: &'a Context) -> Self {
        Self {
            draft: Draft::new(registry.clone()),
            context,
            caller: rights::cleared(&context.caller, registry),
            log: Vec::new(),
            default_qos_in_doubt: BTreeSet::new(),
        }
    }

    fn edit(&mut self, edit: &RegistryEdit) -> Refusable<EditOutcome> {
        use RegistryVerb::{Add, Modify, Remove};
        self.check_may_try(edit)?;
        terms::check(edit)?;
        names::check_conditions(edit)?;
        let (wanted, terms) = (&Wanted::new(&edit.selection, self), &edit.terms);
        if edit.verb != Modify && edit.selection == Default::default() {
            let verb = edit.verb.name().to_lowercase();
            return Err(invalid(format!("say which {} to {verb}", edit.entity)));
        }
        match (edit.entity, edit.verb) {
            (Entity::Cluster, Add) => self.add_clusters(wanted, terms),
            (Entity::Cluster, Modify) => self.modify_clusters(wanted, terms),
            (Entity::Cluster, Remove) => self.remove_clusters(wanted),
            (Entity::Account, Add) => self.add_accounts(wanted, terms),
            (Entity::Account, Modify) => self.modify_accounts(wanted, terms),
            (Entity::Account, Remove) => self.remove_accounts(wanted),
            (Entity::User | Entity::WcKey, Add) => self.add_users(wanted, terms),
            (Entity::User, Modify) => self.modify_users(wanted, terms),
            (Entity::User, Remove) if wanted.wckeys.is_empty() => self.remove_users(wanted),
            (Entity::User | Entity::WcKey, Remove) => self.remove_wckeys(wanted),
            (Entity::Coordinator, Add) => self.add_coordinators(wanted),
            (Entity::Coordinator, Remove) => self.remove_coordinators(wanted),
            (Entity::Qos, Add) => self.add_qos(wanted, terms),
            (Entity::Qos, Modify) => self.modify_qos(wanted, terms),
            (Entity::Qos, Remove) => self.remove_qos(wanted),
            (Entity::Coordinator | Entity::WcKey, Modify) => {
                Err(invalid(format!("a {} is added or removed, and has nothing to modify", edit.entity)))
            }
        }
    }

    fn finish(self, outcomes: Vec<EditOutcome>) -> Applied {
        let mut registry = self.draft.finish();
        registry.version += u64::from(!self.log.is_empty());
        Applied { registry, outcomes, log: self.log }
    }
}
