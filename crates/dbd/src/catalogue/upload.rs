//! Takes in a new version. Its pages are stored as they come, and it exists once its dataset lists it.

use std::time::{Duration, SystemTime};

use ring::digest::{Context, SHA256};
use sluice_model::access::{Action, Caller};
use sluice_model::dataset::{
    Added, DataFile, Dataset, FILES_PER_PAGE, MAX_FILES, NewVersion, Version, VersionId, parse_name,
};
use sluice_rpc::{FromWire, pb};
use tonic::Streaming;

use super::member::Member;
use super::{Catalogue, edit, invalid, tables};
use crate::keeper::Error;

const MAX_DATASETS: usize = 100_000;
const MAX_DATASETS_OF_A_USER: usize = 5000;
/// Of one version's paths together. A node holds them in memory while it copies.
const MAX_PATH_BYTES: usize = 1 << 30;
const MAX_VERSIONS: usize = 1000;
/// The command has hashed every file before it calls.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

type Upload = Streaming<pb::VersionUpload>;

async fn next(upload: &mut Upload) -> Result<Option<pb::VersionUpload>, Error> {
    let message = tokio::time::timeout(PAGE_TIMEOUT, upload.message()).await;
    message.ok().and_then(Result::ok).ok_or_else(|| invalid("the list of files broke off"))
}

impl Catalogue {
    pub async fn add(&self, caller: Caller, mut upload: Upload) -> Result<Added, Error> {
        let member = self.member(caller).await?;
        let header = next(&mut upload).await?.and_then(|first| first.header);
        let header = NewVersion::from_wire(header).map_err(|error| invalid(error.to_string()))?;
        let name = parse_name(&header.name).map_err(|error| invalid(error.to_string()))?;
        edit::check_text("a note", &header.note)?;
        edit::check_text("a folder's path", &header.source)?;
        if !header.source.starts_with('/') || !(1..=MAX_FILES).contains(&header.files) {
            return Err(invalid(format!("a version has an absolute folder, and 1 to {MAX_FILES} files")));
        }
        // Nodes will read the folder as this user, so it must be sure who they are.
        member.check(Action::ManageDataset { owner: member.caller.uid, account: None })?;
        let _turn = self.take_turn(&name, Some(member.caller.uid))?;
        let dataset = self.open(&name, &header, &member).await?;
        let id = VersionId { dataset: dataset.id, number: dataset.last_number + 1 };
        tables::remove_pages(&self.store, id).await?;
        let version = self.take_pages(id, &header, &member, &mut upload).await;
        let added = async { self.list_version(dataset, version?, &header, &member).await }.await;
        // After a failed commit the version may be listed all the same.
        if matches!(added, Ok(Added { is_new: false, .. }) | Err(Error::Refused(_))) {
            tables::remove_pages(&self.store, id).await?;
        }
        added
    }

    /// The dataset that gets the version. A new one has none yet.
    async fn open(&self, name: &str, header: &NewVersion, member: &Member) -> Result<Dataset, Error> {
        let (owner, known) = (member.caller.uid, tables::named(&self.store, name).await?);
        match (known, header.registration.clone()) {
            (Some(known), Some(_)) if known.owner != owner => {
                Err(invalid(format!("the name {name} is taken")))
            }
            (Some(known), _) if known.versions.len() >= MAX_VERSIONS => {
                Err(invalid(format!("a dataset may have {MAX_VERSIONS} versions; remove some of {name}")))
            }
            (Some(known), _) => member.check_manages(&known).map(|()| known),
            (None, None) => Err(invalid(format!("no dataset is named {name}"))),
            (None, Some(description)) => {
                let all = tables::all(&self.store).await?;
                if all.len() >= MAX_DATASETS
                    || all.iter().filter(|own| own.owner == owner).count() >= MAX_DATASETS_OF_A_USER
                {
                    return Err(invalid(format!(
                        "the catalogue may have {MAX_DATASETS} datasets, and {MAX_DATASETS_OF_A_USER} of one user"
                    )));
                }
                let id = getrandom::u64().map_err(|error| invalid(format!("cannot draw an id: {error}")))?;
                let mut dataset = Dataset {
                    id,
                    name: name.into(),
                    owner,
                    account: member.default_account(),
                    ..Dataset::default()
                };
                edit::describe(&mut dataset, description, member).map(|()| dataset)
            }
        }
    }

    async fn take_pages(
        &self,
        id: VersionId,
        header: &NewVersion,
        member: &Member,
        upload: &mut Upload,
    ) -> Result<Version, Error> {
        let (mut digest, mut last_path) = (Context::new(&SHA256), Default::default());
        let (mut files, mut bytes, mut pages, mut path_bytes) = (0, 0_u64, 0, 0);
        while let Some(page) = next(upload).await? {
            let is_full_or_last =
                page.files.len() as u64 == (header.files - files).min(FILES_PER_PAGE as u64);
            if page.files.is_empty() || !is_full_or_last {
                return Err(invalid(format!("a page lists {FILES_PER_PAGE} files, or the last of them")));
            }
            for file in &page.files {
                let file = DataFile::from_wire(file.clone()).map_err(|error| invalid(error.to_string()))?;
                if !file.is_well_formed() || file.path <= last_path {
                    let path = String::from_utf8_lossy(&file.path[..file.path.len().min(200)]);
                    return Err(invalid(format!("the path {path:?} is too long, malformed or out of order")));
                }
                path_bytes += file.path.len();
                if path_bytes > MAX_PATH_BYTES {
                    return Err(invalid(format!(
                        "a version's paths may have {} MiB together",
                        MAX_PATH_BYTES >> 20
                    )));
                }
                [&file.path[..], &[0], &file.size.to_be_bytes(), &file.sha256]
                    .into_iter()
                    .for_each(|part| digest.update(part));
                (files, bytes, last_path) = (files + 1, bytes.saturating_add(file.size), file.path);
            }
            tables::save_page(&self.store, id, pages, &pb::ManifestPage { version: None, files: page.files })
                .await?;
            pages += 1;
        }
        if files != header.files {
            return Err(invalid("the list of files broke off"));
        }
        Ok(Version {
            number: id.number,
            source: header.source.clone(),
            added_by: member.caller.uid,
            added: SystemTime::now().into(),
            note: header.note.clone(),
            files,
            bytes,
            digest: digest.finish().as_ref().to_vec().into(),
        })
    }

    async fn list_version(
        &self,
        before: Dataset,
        version: Version,
        header: &NewVersion,
        member: &Member,
    ) -> Result<Added, Error> {
        match before.version(None) {
            // This is also what a command that calls again is told.
            Some(latest)
                if (&latest.digest, &latest.source, latest.added_by)
                    == (&version.digest, &version.source, version.added_by) =>
            {
                return Ok(Added { version: latest.clone(), is_new: false });
            }
            Some(_) if header.registration.is_some() => {
                let name = &before.name;
                return Err(invalid(format!(
                    "dataset {name} exists; `sluice dataset add {name}` gives it a new version"
                )));
            }
            _ => {}
        }
        let mut dataset = Dataset { last_number: version.number, ..before.clone() };
        dataset.distinct_bytes =
            before.distinct_bytes.saturating_add(self.bytes_only_in(&before, version.number).await?);
        dataset.versions.push(version.clone());
        self.save_within_quota(&dataset, Some(&before), member).await?;
        Ok(Added { version, is_new: true })
    }
}
