//! The accounts of a replay: those of a dump, if there is one, and whatever else the trace names.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sluice_config::Config;
use sluice_dbd::registry;
use sluice_model::accounts::{Account, Accounts, Association, Cluster, ROOT, Registry, User};
use sluice_model::ids::{AssociationId, Gid, StoreId, Uid};
use sluice_model::job::Owner;

use crate::site::Site;
use crate::tally::Tally;
use crate::trace::TraceJob;

/// The user and account of a job that names neither.
const NAMELESS: &str = "default";
const FIRST_UID: u32 = 100_000;

pub fn load(config: &Config, dump: Option<&Path>) -> Result<Registry> {
    let cluster = Cluster { name: config.cluster_name.clone(), ..Cluster::default() };
    let fresh =
        registry::register(&registry::initial(StoreId::default()), cluster, &config.accounting.tracked_gres)?;
    let Some(file) = dump else { return Ok(fresh) };
    let edits = sluice_cli::sacctmgr::read_dump(file, &fresh, &config.cluster_name)?;
    let loaded = registry::apply(&fresh, &edits, &registry::Context::default());
    Ok(loaded.with_context(|| format!("cannot load {}", file.display()))?.registry)
}

/// Whose a job is.
pub struct Member {
    pub owner: Arc<Owner>,
    pub account: String,
}

/// The registry with an association for every job, and each job's member.
pub fn enrol(site: &Site, jobs: &[TraceJob], remarks: &mut Tally) -> (Registry, Vec<Arc<Member>>) {
    let mut roll = Roll {
        known: Accounts::new(site.registry.clone().into(), &site.config.cluster_name),
        registry: site.registry.clone(),
        cluster: &site.config.cluster_name,
        accounts: HashMap::new(),
        owners: HashMap::new(),
        added: HashSet::new(),
    };
    let mut members = HashMap::new();
    let member_of = |job: &'_ TraceJob| {
        let key = (job.user.clone(), job.account.clone());
        let (member, is_new): &(Arc<Member>, bool) = members.entry(key).or_insert_with(|| roll.member(job));
        if *is_new && site.has_dump {
            remarks
                .add("the accounts file lacks its user or account, which was added with one share", &job.id);
        }
        member.clone()
    };
    let members = jobs.iter().map(member_of).collect();
    (roll.registry, members)
}

struct Roll<'a> {
    known: Accounts,
    registry: Registry,
    cluster: &'a str,
    /// Those that were added.
    accounts: HashMap<String, AssociationId>,
    owners: HashMap<String, Arc<Owner>>,
    /// Pairs of a user and an account.
    added: HashSet<(String, String)>,
}

impl Roll<'_> {
    /// Also says whether the site's own registry lacks the member.
    fn member(&mut self, job: &TraceJob) -> (Arc<Member>, bool) {
        let user = job.user.as_deref().or(job.account.as_deref()).unwrap_or(NAMELESS).to_lowercase();
        let account = job.account.as_deref().or(self.known.default_account(&user)).unwrap_or(NAMELESS);
        let account = account.to_lowercase();
        let is_new = !self.known.of_user(&user).any(|association| association.account == account);
        if is_new && self.added.insert((user.clone(), account.clone())) {
            let is_default = self.known.of_user(&user).next().is_none() && !self.owners.contains_key(&user);
            if is_default {
                self.registry.users.push(User { name: user.clone(), ..User::default() });
            }
            let parent = Some(self.account(&account));
            let (account, user) = (account.clone(), Some(user.clone()));
            self.associate(Association { account, user, parent, is_default, ..Association::default() });
        }
        let id = FIRST_UID + self.owners.len() as u32;
        let owner =
            || Owner { uid: Uid(id), gid: Gid(id), user: user.clone(), group: account.clone() }.into();
        let owner = self.owners.entry(user.clone()).or_insert_with(owner).clone();
        (Member { owner, account }.into(), is_new)
    }

    fn account(&mut self, name: &str) -> AssociationId {
        let known = self.known.of_account(name).map(|association| association.id);
        if let Some(id) = known.or(self.accounts.get(name).copied()) {
            return id;
        }
        self.registry.accounts.push(Account { name: name.into(), ..Account::default() });
        let parent = self.known.of_account(ROOT).map(|root| root.id);
        let id = self.associate(Association { account: name.into(), parent, ..Association::default() });
        self.accounts.insert(name.into(), id);
        id
    }

    fn associate(&mut self, association: Association) -> AssociationId {
        self.registry.last_ids.association += 1;
        let id = AssociationId(self.registry.last_ids.association);
        self.registry.associations.push(Association { id, cluster: self.cluster.into(), ..association });
        id
    }
}
