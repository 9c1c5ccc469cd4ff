//! Users: their associations, default accounts, names and admin levels.

use std::collections::BTreeSet;

use sluice_model::access::Action;
use sluice_model::accounts::edit::{EditOutcome, Terms};
use sluice_model::accounts::{AdminLevel, Association, User};

use super::draft::place;
use super::names::{Names, Wanted, check_name};
use super::{Editor, Refusable, invalid, log, terms};

impl Editor<'_> {
    pub(super) fn add_users(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        let accounts = Names::folded(wanted.accounts.iter().chain(&terms.default_account));
        let wckeys = Names::folded(wanted.wckeys.iter().chain(&terms.wckeys).chain(&terms.default_wckey));
        if wanted.users.is_empty() || (accounts.is_empty() && wckeys.is_empty()) {
            return Err(invalid("name the users to add, and an account or a WCKey for them"));
        }
        let clusters = wanted.target_clusters(&self.draft)?;
        let mut outcome = EditOutcome::default();
        let seats = self.seats(&clusters, &accounts, &wanted.partitions, &mut outcome.notes)?;
        for user in wanted.users.iter() {
            let is_new = !self.draft.users.contains_key(user);
            if is_new {
                self.create_user(user, terms.admin_level.unwrap_or_default())?;
                outcome.names.push(user.clone());
            } else if terms.admin_level.is_some_and(|level| level != self.level_of(user)) {
                outcome.notes.push(format!("User {user} exists already, and keeps their AdminLevel"));
            }
            let default = terms.default_account.as_ref().map(|name| name.to_lowercase());
            let default = default.filter(|_| is_new || self.may(Action::Operate));
            for seat in &seats {
                let Association { cluster, account, partition, .. } = seat.clone();
                if self.draft.has_seat(user, &(cluster.clone(), account.clone(), partition)) {
                    continue;
                }
                if default.as_ref() == Some(&account) || self.draft.default_account(user, &cluster).is_none()
                {
                    self.draft.default_accounts.insert((user.clone(), cluster), account);
                }
                let blank = Association { user: Some(user.clone()), ..seat.clone() };
                outcome.associations.push(place(&self.add_association(blank, terms)?));
            }
            outcome.wckeys.extend(self.add_wckeys(
                user,
                &clusters,
                &wckeys,
                terms.default_wckey.as_deref(),
            )?);
        }
        Ok(outcome)
    }

    /// The associations to give each user, without the user.
    fn seats(
        &self,
        clusters: &[String],
        accounts: &Names,
        partitions: &Names,
        notes: &mut Vec<String>,
    ) -> Refusable<Vec<Association>> {
        let named = partitions.iter().map(|name| Some(name.clone()).filter(|name| !name.is_empty()));
        let partitions: Vec<_> = named.chain(partitions.is_empty().then_some(None)).collect();
        partitions.iter().flatten().try_for_each(|name| check_name("partition", name))?;
        if clusters.len().saturating_mul(accounts.len()).saturating_mul(partitions.len()) > super::MAX_RECORDS
        {
            return Err(invalid(format!("the registry holds at most {} records", super::MAX_RECORDS)));
        }
        let mut seats = Vec::new();
        for (cluster, name) in clusters.iter().flat_map(|at| accounts.iter().map(move |name| (at, name))) {
            let Some(account) = self.draft.account_on(name, cluster) else {
                notes.push(format!("No account {name} on cluster {cluster}, skipping"));
                continue;
            };
            self.require_coordinator(account)?;
            seats.extend(partitions.iter().map(|partition| Association {
                cluster: cluster.clone(),
                account: name.clone(),
                partition: partition.clone(),
                parent: Some(account.id),
                ..Association::default()
            }));
        }
        if seats.is_empty() && !accounts.is_empty() {
            return Err(invalid(format!(
                "there is no account {} on {}",
                accounts.join(" or "),
                clusters.join(" or ")
            )));
        }
        Ok(seats)
    }

    fn create_user(&mut self, name: &str, admin_level: AdminLevel) -> Refusable {
        check_name("user", name)?;
        self.draft.check_room()?;
        self.require_level(admin_level)?;
        self.draft.users.insert(name.into(), User { name: name.into(), admin_level });
        let info = if admin_level == AdminLevel::None { String::new() } else { log::level(admin_level) };
        self.note("Add Users", name.into(), info).users.push(name.into());
        Ok(())
    }

    fn level_of(&self, user: &str) -> AdminLevel {
        self.draft.users.get(user).map(|user| user.admin_level).unwrap_or_default()
    }

    pub(super) fn modify_users(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        let ids = wanted.user_associations(&self.draft);
        let placed: BTreeSet<_> = self.draft.each(&ids).filter_map(|found| found.user.as_ref()).collect();
        let records = wanted.user_records(&self.draft).into_iter().map(|user| user.name.clone());
        let names: Vec<_> = records.filter(|name| !wanted.narrows_users() || placed.contains(name)).collect();
        let mut outcome = EditOutcome::default();
        if terms::are_for_associations(terms) {
            outcome.associations = self.modify_associations(&ids, terms)?;
        }
        for name in &names {
            if let Some(account) = &terms.default_account {
                self.set_default_account(name, &account.to_lowercase(), &wanted.clusters)?;
            }
            if let Some(wckey) = &terms.default_wckey {
                self.set_default_wckey(name, &wckey.to_lowercase(), &wanted.clusters)?;
            }
        }
        if let Some(level) = terms.admin_level {
            self.set_level(&names, level)?;
        }
        match (&terms.new_name, names.as_slice()) {
            (None, _) | (_, []) => {}
            (Some(new), [old]) => self.rename(old, &self.user_name(new))?,
            (Some(_), _) => return Err(invalid("only one user can be renamed at a time")),
        }
        let texts = [&terms.default_account, &terms.default_wckey, &terms.new_name];
        if terms.admin_level.is_some() || texts.iter().any(|text| text.is_some()) {
            outcome.names = names;
        }
        Ok(outcome)
    }

    /// On each of these clusters where the user has any association.
    fn set_default_account(&mut self, user: &str, account: &str, clusters: &Names) -> Refusable {
        self.require_self(user)?;
        let all = clusters.among(&self.draft.clusters).into_iter().map(|cluster| cluster.name.clone());
        let used: Vec<_> =
            all.filter(|cluster| self.draft.default_account(user, cluster).is_some()).collect();
        let missing =
            |place: &str| invalid(format!("user {user} has no association with account {account:?}{place}"));
        if used.is_empty() {
            return Err(missing(""));
        }
        for cluster in used {
            let ids: Vec<_> = self.draft.of_member(user, &cluster, account).map(|found| found.id).collect();
            if ids.is_empty() {
                return Err(missing(&format!(" on cluster {cluster}")));
            }
            self.draft.default_accounts.insert((user.into(), cluster), account.into());
            self.log_modified(&ids, "is_def=1");
        }
        Ok(())
    }

    fn set_level(&mut self, names: &[String], level: AdminLevel) -> Refusable {
        self.require(Action::Administer)?;
        for name in names {
            self.draft.users.entry(name.clone()).and_modify(|user| user.admin_level = level);
        }
        if !names.is_empty() {
            self.note("Modify Users", log::any_named(names), log::level(level)).users = names.into();
        }
        Ok(())
    }

    fn rename(&mut self, old: &str, new: &str) -> Refusable {
        self.require(Action::Operate)?;
        self.require_level(self.level_of(old))?;
        check_name("user", new)?;
        if self.draft.users.contains_key(new) {
            return Err(invalid(format!("there is a user {new} already")));
        }
        // A job finds its association by its owner's name.
        let ids: Vec<_> = self.draft.of_user(old).map(|association| association.id).collect();
        self.refuse_if_active("rename", |active| {
            active.charge.association.is_some_and(|id| ids.contains(&id))
        })?;
        let draft = &mut self.draft;
        if let Some(user) = draft.users.remove(old) {
            draft.users.insert(new.into(), User { name: new.into(), ..user });
        }
        for id in ids {
            let Some(association) = draft.take(id) else { continue };
            if let Some(default) = draft.default_accounts.remove(&(old.into(), association.cluster.clone())) {
                draft.default_accounts.insert((new.into(), association.cluster.clone()), default);
            }
            draft.put(Association { user: Some(new.into()), ..association });
        }
        for account in draft.accounts.values_mut() {
            account.coordinators.iter_mut().filter(|name| *name == old).for_each(|name| *name = new.into());
            account.coordinators.sort();
        }
        self.rename_wckeys(old, new);
        let line = self.note("Modify Users", log::any_named(&[old.into()]), format!("name='{new}'"));
        line.users = vec![old.into(), new.into()];
        Ok(())
    }

    /// A user goes with their last association.
    pub(super) fn remove_users(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        let ids = wanted.user_associations(&self.draft);
        self.draft.each(&ids).try_for_each(|association| self.require_coordinator(association))?;
        let mut names = BTreeSet::new();
        if !wanted.narrows_users() {
            for user in wanted.user_records(&self.draft) {
                if self.draft.of_user(&user.name).next().is_none() {
                    self.require(Action::Operate)?;
                }
                names.insert(user.name.clone());
            }
        }
        let removed = self.remove_associations(&ids)?;
        if wanted.narrows_users() {
            self.log_removed(&removed);
            let users = removed.iter().filter_map(|association| association.user.clone());
            names.extend(users.filter(|user| self.draft.of_user(user).next().is_none()));
        }
        self.forget_users(&names)?;
        let associations = removed.iter().map(place).collect();
        Ok(EditOutcome { names: names.into_iter().collect(), associations, ..EditOutcome::default() })
    }

    fn forget_users(&mut self, names: &BTreeSet<String>) -> Refusable {
        if names.is_empty() {
            return Ok(());
        }
        names.iter().try_for_each(|name| self.require_level(self.level_of(name)))?;
        self.dismiss_coordinators(|_, user| names.contains(user))?;
        for name in names {
            self.draft.users.remove(name);
            self.take_wckeys(name);
        }
        let names: Vec<_> = names.iter().cloned().collect();
        self.note("Remove Users", log::all_named(&names), String::new()).users = names.clone();
        Ok(())
    }
}
