//! The catalogue of datasets: who may use each, its versions' manifests, and the teams' quotas.

mod edit;
mod member;
mod quotas;
mod tables;
mod upload;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use sluice_model::access::{Action, Caller, Witness};
use sluice_model::dataset::{Dataset, DatasetChange, DatasetEdit, MAX_PER_JOB, Pinning, Version, VersionId};
use sluice_model::ids::{Gid, Uid};
use sluice_model::rejection::RejectionKind;
use sluice_rpc::{ToWire, pb};
use sluice_store::Store;
use tokio::sync::mpsc;
use tonic::Status;

use self::member::Member;
pub use self::tables::remove_unlisted_pages;
use crate::keeper::{Error, Keeper};

/// Each may hold a version's fingerprints in memory.
const MAX_CHANGES_AT_ONCE: usize = 16;
const MAX_CHANGES_OF_A_USER: usize = 8;

pub struct Catalogue {
    store: Arc<Store>,
    keeper: Arc<Keeper>,
    slurm_user: Uid,
    /// The datasets that are being changed, with who uploads if anyone does.
    busy: Mutex<HashSet<(String, Option<Uid>)>>,
    /// Held from testing a quota until the commit that counts against it.
    charging: tokio::sync::Mutex<()>,
}

/// The sole right to change one dataset.
struct Turn<'a>(&'a Catalogue, (String, Option<Uid>));

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
    }
}

fn invalid(why: impl Into<String>) -> Error {
    RejectionKind::InvalidDataset.because(why).into()
}

fn version_of(dataset: &Dataset, number: Option<u32>) -> Result<&Version, Error> {
    dataset.version(number).ok_or_else(|| {
        let (name, latest) = (&dataset.name, dataset.version(None).map_or(0, |latest| latest.number));
        invalid(format!(
            "dataset {name} has no version {}; its latest is {latest}",
            number.unwrap_or_default()
        ))
    })
}

impl Catalogue {
    pub fn new(store: Arc<Store>, keeper: Arc<Keeper>, slurm_user: Uid) -> Self {
        Self { store, keeper, slurm_user, busy: Mutex::default(), charging: Default::default() }
    }

    async fn member(&self, mut caller: Caller) -> Result<Member, Error> {
        let edition = self.keeper.clear(&mut caller).await?;
        Ok(Member { caller, edition, slurm_user: self.slurm_user })
    }

    async fn named(&self, name: &str) -> Result<Dataset, Error> {
        let name = sluice_model::dataset::parse_name(name).map_err(|error| invalid(error.to_string()))?;
        tables::named(&self.store, &name).await?.ok_or_else(|| invalid(format!("no dataset is named {name}")))
    }

    fn take_turn(&self, name: &str, user: Option<Uid>) -> Result<Turn<'_>, Error> {
        let mut busy = self.busy.lock().unwrap_or_else(PoisonError::into_inner);
        let own = busy.iter().filter(|(_, by)| *by == user).count();
        let why = match busy.iter().any(|(other, _)| other == name) {
            true => format!("another command is changing dataset {name}; try again when it has ended"),
            false
                if (user.is_some() && busy.len() >= MAX_CHANGES_AT_ONCE) || own >= MAX_CHANGES_OF_A_USER =>
            {
                "too many datasets are being changed at once; try again".into()
            }
            false => {
                busy.insert((name.into(), user));
                return Ok(Turn(self, (name.into(), user)));
            }
        };
        Err(RejectionKind::QueueFull.because(why).into())
    }

    pub async fn list(&self, caller: Caller, name: Option<String>) -> Result<Vec<Dataset>, Error> {
        let member = self.member(caller).await?;
        let Some(name) = name else {
            let mut all = tables::all(&self.store).await?;
            all.retain(|dataset| member.check_reads(dataset).is_ok());
            return Ok(all);
        };
        let dataset = self.named(&name).await?;
        member.check_reads(&dataset).map(|()| vec![dataset])
    }

    pub async fn pin(&self, mut pinning: Pinning) -> Result<Pinning, Error> {
        let member = self.member(Caller::new(pinning.user, Gid::default(), Witness::Trusted)).await?;
        if pinning.datasets.len() > MAX_PER_JOB {
            return Err(invalid(format!("a job may have {MAX_PER_JOB} datasets")));
        }
        for wanted in &mut pinning.datasets {
            let dataset = self.named(&wanted.name).await?;
            member.check_reads(&dataset)?;
            let version = version_of(&dataset, wanted.version)?;
            (wanted.dataset, wanted.version, wanted.bytes) =
                (dataset.id, Some(version.number), version.bytes);
            wanted.name = dataset.name;
        }
        Ok(pinning)
    }

    pub async fn manifest(
        &self,
        caller: Caller,
        id: VersionId,
    ) -> Result<mpsc::Receiver<Result<pb::ManifestPage, Status>>, Error> {
        let removed = || invalid("it has been removed from the catalogue");
        let dataset = tables::with_id(&self.store, id.dataset).await?.ok_or_else(removed)?;
        let member = self.member(caller).await?;
        member.check(Action::FillCache).or_else(|_| member.check_reads(&dataset))?;
        let mut version = Some(dataset.version(Some(id.number)).ok_or_else(removed)?.to_wire());
        let (store, (sender, receiver)) = (self.store.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            for number in 0.. {
                let page = tables::page(&store, id, number).await.map_err(Status::from).transpose();
                let Some(page) = page else { return };
                let is_last = page.is_err();
                let page = page.map(|page| pb::ManifestPage { version: version.take(), ..page });
                if sender.send(page).await.is_err() || is_last {
                    return;
                }
            }
        });
        Ok(receiver)
    }

    pub async fn change(
        &self,
        caller: Caller,
        DatasetChange { name, edit }: DatasetChange,
    ) -> Result<(), Error> {
        let (member, known) = (self.member(caller).await?, self.named(&name).await?);
        member.check_manages(&known)?;
        let _turn = self.take_turn(&known.name, None)?;
        let before = self.named(&name).await?;
        member.check_manages(&before)?;
        let mut dataset = before.clone();
        match edit {
            DatasetEdit::Describe(description) => edit::describe(&mut dataset, description, &member)?,
            DatasetEdit::Grant(readers) => edit::grant(&mut dataset.readers, readers, &member)?,
            DatasetEdit::Revoke(readers) => edit::revoke(&mut dataset.readers, &readers),
            DatasetEdit::Remove => return tables::remove(&self.store, dataset.id).await,
            DatasetEdit::RemoveVersion(number) => {
                version_of(&dataset, Some(number))?;
                dataset.versions.retain(|version| version.number != number);
                if dataset.versions.is_empty() {
                    return Err(invalid(format!(
                        "that is the only version of {name}; remove the dataset instead"
                    )));
                }
                let freed = self.bytes_only_in(&dataset, number).await?;
                dataset.distinct_bytes = dataset.distinct_bytes.saturating_sub(freed);
                tables::save(&self.store, &dataset).await?;
                return tables::remove_pages(&self.store, VersionId { dataset: dataset.id, number }).await;
            }
        }
        self.save_within_quota(&dataset, Some(&before), &member).await
    }
}
