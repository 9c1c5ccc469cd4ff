//! The calls to dbd, which keeps the catalogue.

use anyhow::{Context, Result, anyhow, ensure};
use sluice_model::dataset::{
    Added, DataFile, Dataset, DatasetChange, DatasetEdit, DatasetUse, FILES_PER_PAGE, NewVersion, Quota,
    Version, VersionId, Whereabouts,
};
use sluice_rpc::client::{Accounting, CallError, Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};
use tonic::Status;

use super::NAME;
use crate::session::Cluster;

pub struct Catalogue(Cluster);

pub fn version_of(dataset: &Dataset, number: Option<u32>) -> Result<&Version> {
    dataset
        .version(number)
        .with_context(|| format!("dataset {} has no version {}", dataset.name, number.unwrap_or_default()))
}

fn failure(error: CallError) -> anyhow::Error {
    match error {
        CallError::Rejected(rejection) if !rejection.detail.is_empty() => anyhow!(rejection.detail),
        other => other.into(),
    }
}

impl Catalogue {
    pub fn new() -> Result<Self> {
        Cluster::new(NAME).map(Self)
    }

    fn call<T>(
        &mut self,
        patience: Patience,
        call: impl AsyncFnMut(Accounting) -> Result<T, Status>,
    ) -> Result<T> {
        self.0.client.accounting(patience, call).map_err(failure)
    }

    fn find(&mut self, name: Option<&str>) -> Result<Vec<Dataset>> {
        let query = pb::DatasetQuery { name: name.map(Into::into) };
        let found = self.call(Patience::Restart, async |mut dbd| {
            read_all(dbd.list_datasets(query.clone()).await?).await
        })?;
        Ok(Vec::from_wire(found)?)
    }

    pub fn all(&mut self) -> Result<Vec<Dataset>> {
        self.find(None)
    }

    pub fn named(&mut self, name: &str) -> Result<Dataset> {
        self.find(Some(name))?.pop().with_context(|| format!("no dataset is named {name}"))
    }

    pub fn manifest(&mut self, named: &DatasetUse) -> Result<(Version, Vec<DataFile>)> {
        let dataset = self.named(&named.name)?;
        let number = version_of(&dataset, named.version)?.number;
        let read = self.0.client.manifest(Patience::Unlimited, VersionId { dataset: dataset.id, number });
        let (version, files) = read.map_err(failure)?;
        ensure!(version.number == number, "dbd sent another version");
        Ok((version, files))
    }

    /// It waits for dbd as long as it takes, since the hashing would otherwise be lost.
    pub fn add(&mut self, header: &NewVersion, files: &[DataFile]) -> Result<Added> {
        let added = self.call(Patience::Unlimited, async |mut dbd| {
            let first = pb::VersionUpload { header: header.to_wire(), files: Vec::new() };
            let pages = files.chunks(FILES_PER_PAGE).map(|page| pb::VersionUpload {
                header: None,
                files: page.iter().map(ToWire::to_wire).collect(),
            });
            dbd.add_dataset_version(tokio_stream::iter(Vec::from_iter([first].into_iter().chain(pages))))
                .await
        });
        Ok(Added::from_wire(added?.into_inner())?)
    }

    pub fn change(&mut self, name: &str, edit: DatasetEdit) -> Result<()> {
        let change: pb::DatasetChange = DatasetChange { name: name.into(), edit }.to_wire();
        self.call(Patience::Restart, async |mut dbd| dbd.change_dataset(change.clone()).await.map(drop))
    }

    pub fn quotas(&mut self) -> Result<Vec<Quota>> {
        let listed =
            self.call(Patience::Restart, async |mut dbd| dbd.list_dataset_quotas(pb::Empty {}).await)?;
        Ok(Vec::from_wire(listed.into_inner().quotas)?)
    }

    pub fn set_quota(&mut self, account: &str, limit_bytes: Option<u64>) -> Result<()> {
        let quota = pb::DatasetQuota { account: account.into(), limit_bytes, used_bytes: 0 };
        self.call(Patience::Restart, async |mut dbd| dbd.set_dataset_quota(quota.clone()).await.map(drop))
    }

    /// Nothing while the controller is away.
    pub fn whereabouts(&mut self, dataset: &Dataset) -> Vec<Whereabouts> {
        let id = pb::VersionId { dataset: dataset.id, number: 0 };
        let located = self.0.call(Patience::Once, async |mut controller| controller.locate_dataset(id).await);
        located.ok().and_then(|list| Vec::from_wire(list.versions).ok()).unwrap_or_default()
    }
}
