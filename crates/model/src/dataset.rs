//! Datasets: folders whose versions are fixed by the hashes of their files.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use crate::ParseError;
use crate::ids::Uid;
use crate::time::Timestamp;

pub const MAX_PER_JOB: usize = 32;
pub const MAX_FILES: u64 = 20_000_000;
pub const FILES_PER_PAGE: usize = 4096;
/// The most versions that a node tells the controller of.
pub const MAX_CACHED: usize = 1024;
const MAX_PATH_BYTES: usize = 4000;

/// Names a version for good: a dataset's id is random, and its numbers are never used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VersionId {
    pub dataset: u64,
    pub number: u32,
}

/// What a node has in its cache.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CachedVersions {
    pub versions: Vec<VersionId>,
}

/// The nodes that have a version, folded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Whereabouts {
    pub version: VersionId,
    pub node_list: String,
}

/// `NAME[:VERSION][:PATH]`, as a job asks for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DatasetUse {
    pub name: String,
    /// `None` is the latest.
    pub version: Option<u32>,
    pub path: Option<String>,
    /// The controller fills in these two, and the version, at submission.
    pub dataset: u64,
    pub bytes: u64,
}

impl DatasetUse {
    pub fn id(&self) -> VersionId {
        VersionId { dataset: self.dataset, number: self.version.unwrap_or_default() }
    }

    /// `imagenet:3`
    pub fn title(&self) -> String {
        self.version.map_or_else(|| self.name.clone(), |version| format!("{}:{version}", self.name))
    }

    /// The one that tells the job where it is.
    pub fn variable(&self) -> String {
        format!("SLUICE_DATASET_{}", self.name.to_ascii_uppercase().replace(['-', '.'], "_"))
    }
}

/// Names are read in any case, and kept in small letters.
pub fn parse_name(text: &str) -> Result<String, ParseError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(is_allowed)
    {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(ParseError::new(
            "dataset",
            text,
            "a name has up to 100 letters, digits and . _ -, and starts with a letter or digit",
        )),
    }
}

impl FromStr for DatasetUse {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (title, path) = text.find(":/").map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
        let (name, version) = title.split_once(':').unwrap_or((title, ""));
        let invalid = || {
            ParseError::new(
                "dataset",
                text,
                "expected NAME[:VERSION][:PATH], with a number or latest as the version and an absolute path",
            )
        };
        let version = match version.to_ascii_lowercase().as_str() {
            "" | "latest" => None,
            number => {
                Some(crate::words::digits(number.strip_prefix('v').unwrap_or(number)).ok_or_else(invalid)?)
            }
        };
        if path.is_some_and(|path| path.split('/').all(|part| matches!(part, "" | "." | ".."))) {
            return Err(ParseError::new("dataset", text, "nothing can be mounted on /"));
        }
        Ok(Self { name: parse_name(name)?, version, path: path.map(Into::into), ..Self::default() })
    }
}

impl fmt::Display for DatasetUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title())?;
        self.path.iter().try_for_each(|path| write!(f, ":{path}"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dataset {
    pub id: u64,
    pub name: String,
    pub owner: Uid,
    /// The team whose quota it counts against.
    pub account: Option<String>,
    pub description: String,
    /// Each is `KEY=VALUE`.
    pub labels: Vec<String>,
    pub readers: Readers,
    /// The oldest first.
    pub versions: Vec<Version>,
    pub last_number: u32,
    /// With each content counted once, in however many files and versions it is.
    pub distinct_bytes: u64,
}

impl Dataset {
    /// `None` is the latest.
    pub fn version(&self, number: Option<u32>) -> Option<&Version> {
        self.versions.iter().rfind(|version| number.is_none_or(|number| version.number == number))
    }
}

/// Who may use a dataset, beside those who manage it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readers {
    pub users: Vec<Uid>,
    /// With the accounts beneath them.
    pub accounts: Vec<String>,
    pub everyone: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Version {
    pub number: u32,
    pub source: String,
    /// Nodes read the source as this user.
    pub added_by: Uid,
    pub added: Timestamp,
    pub note: String,
    pub files: u64,
    pub bytes: u64,
    /// SHA-256 over its files' paths, sizes and hashes.
    pub digest: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataFile {
    /// Within the dataset. It need not be UTF-8.
    pub path: Bytes,
    pub size: u64,
    pub sha256: Bytes,
}

impl DataFile {
    /// Whether it can be written beneath a folder and stay there.
    pub fn is_well_formed(&self) -> bool {
        let is_name =
            |part: &[u8]| !matches!(part, b"" | b"." | b"..") && part.len() <= 255 && !part.contains(&0);
        self.sha256.len() == 32
            && self.path.len() <= MAX_PATH_BYTES
            && self.path.split(|byte| *byte == b'/').all(is_name)
    }

    /// Tells contents apart well enough to count them.
    pub fn fingerprint(&self) -> u64 {
        self.sha256.first_chunk().copied().map_or(0, u64::from_le_bytes) ^ self.size
    }
}

/// Part of a manifest, whose files are in the order of their paths' bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ManifestPage {
    /// With the first page that dbd sends.
    pub version: Option<Version>,
    pub files: Vec<DataFile>,
}

/// Opens the stream of a new version's pages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NewVersion {
    pub name: String,
    /// For the first version, which makes the dataset.
    pub registration: Option<Description>,
    pub source: String,
    pub note: String,
    /// So that a stream which breaks off is not taken for whole.
    pub files: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Added {
    pub version: Version,
    /// If not, the latest version had the same source and files.
    pub is_new: bool,
}

/// What is `None` stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub description: Option<String>,
    pub account: Option<String>,
    /// `KEY=` removes one.
    pub labels: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatasetChange {
    pub name: String,
    pub edit: DatasetEdit,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DatasetEdit {
    Describe(Description),
    Grant(Readers),
    Revoke(Readers),
    RemoveVersion(u32),
    Remove,
}

/// An account's limit, and what its datasets and those of the accounts beneath it hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quota {
    pub account: String,
    pub limit_bytes: Option<u64>,
    pub used_bytes: u64,
}

/// The datasets of a job that is being submitted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pinning {
    pub user: Uid,
    pub datasets: Vec<DatasetUse>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_use_names_a_version_a_path_both_or_neither() {
        let cases = [
            ("Web-Text", "web-text"),
            ("a:v3", "a:3"),
            ("a:/x:y", "a:/x:y"),
            ("a:2:/d", "a:2:/d"),
            ("a:latest", "a"),
            ("a::/d", "a:/d"),
        ];
        for (typed, read) in cases {
            assert_eq!(typed.parse::<DatasetUse>().unwrap().to_string(), read);
        }
        for bad in ["", ".a", "a/b", "a:data", "a:-1", "a:1:data", "a:/"] {
            assert!(bad.parse::<DatasetUse>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_files_path_cannot_leave_its_dataset() {
        let is_well_formed = |path: &'static str| {
            DataFile { path: path.into(), size: 0, sha256: vec![0; 32].into() }.is_well_formed()
        };
        assert!(is_well_formed("train/..a"));
        assert_eq!(["", "/etc/x", "../x", "a/../../x", "a//b", "a/", "a\0"].map(is_well_formed), [false; 7]);
    }
}
