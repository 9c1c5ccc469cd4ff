//! The project names that each user may give their jobs.

use sluice_model::access::Action;
use sluice_model::accounts::WcKey;
use sluice_model::accounts::edit::EditOutcome;

use super::names::{Names, Wanted, check_name};
use super::{Editor, Refusable, invalid};

impl Editor<'_> {
    fn wckeys_of(&mut self, user: &str) -> impl Iterator<Item = &mut WcKey> {
        let from_first = self.draft.wckeys.range_mut((user.into(), String::new(), String::new())..);
        from_first.map(|(_, wckey)| wckey).take_while(move |wckey| wckey.user == user)
    }

    fn put_wckey(&mut self, wckey: WcKey) {
        self.draft.wckeys.insert((wckey.user.clone(), wckey.cluster.clone(), wckey.name.clone()), wckey);
    }

    fn log_wckey(&mut self, action: &str, wckey: &WcKey, info: String) {
        let line = self.note(action, format!("id_wckey={}", wckey.id), info);
        (line.clusters, line.users) = (vec![wckey.cluster.clone()], vec![wckey.user.clone()]);
    }

    fn make_default(&mut self, user: &str, cluster: &str, name: &str) {
        let on_cluster = self.wckeys_of(user).filter(|wckey| wckey.cluster == cluster);
        on_cluster.for_each(|wckey| wckey.is_default = wckey.name == name);
    }

    /// A user's first is their default, unless another is named.
    pub(super) fn add_wckeys(
        &mut self,
        user: &str,
        clusters: &[String],
        names: &Names,
        default: Option<&str>,
    ) -> Refusable<Vec<WcKey>> {
        let mut added = Vec::new();
        for cluster in clusters {
            let mut has_default =
                self.wckeys_of(user).any(|wckey| wckey.cluster == *cluster && wckey.is_default);
            for name in names.iter() {
                self.require(Action::Operate)?;
                check_name("WCKey", name)?;
                self.draft.check_room()?;
                if self.draft.wckeys.contains_key(&(user.into(), cluster.clone(), name.clone())) {
                    continue;
                }
                self.draft.rest.last_ids.wckey += 1;
                let is_default = default.map_or(!has_default, |default| default.to_lowercase() == *name);
                let id = self.draft.rest.last_ids.wckey;
                let wckey =
                    WcKey { id, name: name.clone(), cluster: cluster.clone(), user: user.into(), is_default };
                self.put_wckey(wckey.clone());
                if is_default {
                    self.make_default(user, cluster, name);
                    has_default = true;
                }
                let info = format!("wckey_name='{name}', user='{user}', is_def={}", u8::from(is_default));
                self.log_wckey("Add WCKeys", &wckey, info);
                added.push(wckey);
            }
        }
        Ok(added)
    }

    pub(super) fn set_default_wckey(&mut self, user: &str, name: &str, clusters: &Names) -> Refusable {
        self.require_self(user)?;
        let named =
            self.wckeys_of(user).filter(|wckey| wckey.name == name && clusters.admits(&wckey.cluster));
        let named: Vec<_> = named.map(|wckey| wckey.clone()).collect();
        if named.is_empty() {
            return Err(invalid(format!("user {user} has no WCKey {name:?}")));
        }
        for wckey in named {
            self.make_default(user, &wckey.cluster, name);
            self.log_wckey("Modify WCKeys", &wckey, "is_def=1".into());
        }
        Ok(())
    }

    pub(super) fn remove_wckeys(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        self.require(Action::Operate)?;
        if wanted.wckeys.is_empty() && wanted.users.is_empty() && wanted.given.ids.is_empty() {
            return Err(invalid("name the WCKeys to remove, or their users"));
        }
        let is_meant = |wckey: &WcKey| {
            wanted.wckeys.admits(&wckey.name)
                && wanted.users.admits(&wckey.user)
                && wanted.clusters.admits(&wckey.cluster)
                && wanted.admits_id(wckey.id)
        };
        let wckeys: Vec<_> = self.draft.wckeys.values().filter(|wckey| is_meant(wckey)).cloned().collect();
        self.draft.wckeys.retain(|_, wckey| !is_meant(wckey));
        wckeys.iter().for_each(|wckey| self.log_wckey("Remove WCKeys", wckey, String::new()));
        Ok(EditOutcome { wckeys, ..EditOutcome::default() })
    }

    pub(super) fn take_wckeys(&mut self, user: &str) -> Vec<WcKey> {
        let keys: Vec<_> = self
            .wckeys_of(user)
            .map(|wckey| (user.into(), wckey.cluster.clone(), wckey.name.clone()))
            .collect();
        keys.iter().filter_map(|key| self.draft.wckeys.remove(key)).collect()
    }

    pub(super) fn rename_wckeys(&mut self, old: &str, new: &str) {
        for wckey in self.take_wckeys(old) {
            self.put_wckey(WcKey { user: new.into(), ..wckey });
        }
    }
}
