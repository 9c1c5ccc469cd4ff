//! How much each team's datasets hold, and may.

use std::collections::{BTreeMap, HashMap};

use sluice_model::access::{Action, Caller};
use sluice_model::dataset::{DataFile, Dataset, Quota, VersionId};
use sluice_model::size_text;
use sluice_rpc::FromWire;

use super::member::Member;
use super::{Catalogue, invalid, tables};
use crate::keeper::Error;

impl Catalogue {
    async fn all_quotas(&self, member: &Member) -> Result<BTreeMap<String, Quota>, Error> {
        let mut quotas = tables::quotas(&self.store).await?;
        for dataset in tables::all(&self.store).await? {
            for account in member.charged(dataset.account.as_deref()) {
                let quota = quotas
                    .entry(account.into())
                    .or_insert_with(|| Quota { account: account.into(), ..Quota::default() });
                quota.used_bytes = quota.used_bytes.saturating_add(dataset.distinct_bytes);
            }
        }
        Ok(quotas)
    }

    /// Those of the accounts that the caller is within or coordinates.
    pub async fn quotas(&self, caller: Caller) -> Result<Vec<Quota>, Error> {
        let member = self.member(caller).await?;
        let is_shown = |quota: &Quota| {
            member.is_within(&quota.account) || member.check(Action::Coordinate(Some(&quota.account))).is_ok()
        };
        Ok(self.all_quotas(&member).await?.into_values().filter(is_shown).collect())
    }

    pub async fn set_quota(&self, caller: Caller, quota: Quota) -> Result<(), Error> {
        let member = self.member(caller).await?;
        member.check(Action::Operate)?;
        // The account of a quota that is being lifted may be gone.
        let account = match quota.limit_bytes {
            Some(_) => member.known_account(&quota.account)?,
            None => crate::rows::key_text(&quota.account.to_lowercase()),
        };
        tables::set_quota(&self.store, &account, quota.limit_bytes).await
    }

    /// A team that is over its quota may still do what does not add to it.
    pub(super) async fn save_within_quota(
        &self,
        dataset: &Dataset,
        before: Option<&Dataset>,
        member: &Member,
    ) -> Result<(), Error> {
        if before.is_some_and(|before| {
            before.account == dataset.account && before.distinct_bytes >= dataset.distinct_bytes
        }) {
            return tables::save(&self.store, dataset).await;
        }
        let _charging = self.charging.lock().await;
        let mut quotas = self.all_quotas(member).await?;
        for account in member.charged(dataset.account.as_deref()) {
            let counted = before.filter(|before| member.charged(before.account.as_deref()).contains(account));
            let added =
                dataset.distinct_bytes.saturating_sub(counted.map_or(0, |before| before.distinct_bytes));
            if let Some(Quota { limit_bytes: Some(limit), used_bytes, .. }) = quotas.remove(account)
                && added > 0
                && used_bytes.saturating_add(added) > limit
            {
                let [limit, used, added] = [limit, used_bytes, added].map(size_text);
                return Err(invalid(format!(
                    "account {account} has a quota of {limit} and holds {used}; this would add {added}"
                )));
            }
        }
        tables::save(&self.store, dataset).await
    }

    /// What the stored pages of version `number` hold that no listed version does.
    pub(super) async fn bytes_only_in(&self, dataset: &Dataset, number: u32) -> Result<u64, Error> {
        let mut sizes = HashMap::new();
        self.each_file(dataset, number, |file| _ = sizes.insert(file.fingerprint(), file.size)).await?;
        for other in dataset.versions.iter().rev() {
            if !sizes.is_empty() {
                self.each_file(dataset, other.number, |file| _ = sizes.remove(&file.fingerprint())).await?;
            }
        }
        Ok(sizes.into_values().fold(0, u64::saturating_add))
    }

    async fn each_file(
        &self,
        dataset: &Dataset,
        number: u32,
        mut take: impl FnMut(DataFile),
    ) -> Result<(), Error> {
        for page in 0.. {
            let Some(page) =
                tables::page(&self.store, VersionId { dataset: dataset.id, number }, page).await?
            else {
                break;
            };
            page.files.into_iter().filter_map(|file| DataFile::from_wire(file).ok()).for_each(&mut take);
        }
        Ok(())
    }
}
