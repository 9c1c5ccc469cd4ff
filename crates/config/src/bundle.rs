//! The configuration's files as the controller hands them out, and a host's copy of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use crate::{Config, Loaded, Source, text_file};

/// Beside a fetched slurm.conf. It lists the files that the next fetch may replace or remove.
pub const FETCHED_LIST: &str = "sluice-fetched";
/// Stands for slurm.conf, whatever each host calls it.
const MAIN: &str = "slurm.conf";

/// The text of each file by its name from slurm.conf's folder. What is included from elsewhere is not in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bundle(pub Vec<(String, String)>);

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("the controller's configuration has a file named {0:?}, which is outside its folder")]
    BadName(String),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("the controller's configuration does not work on this host:\n{0}")]
    Unusable(crate::Problems),
}

fn is_within_folder(name: &Path) -> bool {
    name.file_name().is_some_and(|last| last != FETCHED_LIST)
        && name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Whether this host follows the controller's configuration, rather than keeping its own.
pub fn is_fetched(conf_file: &Path) -> bool {
    conf_file.with_file_name(FETCHED_LIST).exists()
}

impl Bundle {
    pub(crate) fn new(conf_file: &Path, read: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let name = |path: &Path| match path == conf_file {
            true => Some(MAIN.to_owned()),
            false => {
                let name =
                    path.strip_prefix(conf_file.parent()?).ok().filter(|name| is_within_folder(name))?;
                name.to_str().filter(|name| !name.contains('\n')).map(Into::into)
            }
        };
        let mut files: Vec<_> =
            read.into_iter().filter_map(|(path, text)| Some((name(&path)?, text))).collect();
        // slurm.conf is written last, so that it never includes a file that has yet to come.
        files.sort_by(|(one, _), (other, _)| (one == MAIN, one).cmp(&(other == MAIN, other)));
        files.dedup_by(|(one, _), (other, _)| one == other);
        Self(files)
    }

    /// Equal for the same files, on every host.
    pub fn digest(&self) -> [u8; 8] {
        let parts = self.0.iter().flat_map(|(name, text)| [name, "\0", text, "\0"]);
        crate::load::hash(parts.flat_map(str::bytes)).to_be_bytes()
    }

    /// Makes these the files beside `source.file`. If they do not load here, the earlier ones are put back.
    pub fn install(&self, source: &Source) -> Result<Loaded, InstallError> {
        if let Some((name, _)) = self.0.iter().find(|(name, _)| !is_within_folder(name.as_ref())) {
            return Err(InstallError::BadName(name.clone()));
        }
        let place =
            |name: &str| if name == MAIN { source.file.clone() } else { source.file.with_file_name(name) };
        let list = place(FETCHED_LIST);
        let listed = text_file::read(&list).unwrap_or_default();
        let is_gone =
            |name: &&str| is_within_folder(name.as_ref()) && self.0.iter().all(|file| file.0 != *name);
        let names: String = self.0.iter().map(|(name, _)| format!("{name}\n")).collect();

        let mut changes: Vec<_> = listed.lines().filter(is_gone).map(|name| (place(name), None)).collect();
        changes.push((list, Some(names.as_bytes())));
        changes.extend(self.0.iter().map(|(name, text)| (place(name), Some(text.as_bytes()))));
        let mut earlier = Vec::new();
        let written = changes.into_iter().try_for_each(|(path, wanted)| {
            let found = fs::read(&path).ok();
            if found.as_deref() != wanted {
                put(&path, wanted).map_err(|cause| InstallError::Write { path: path.clone(), cause })?;
                earlier.push((path, found));
            }
            Ok(())
        });
        written.and_then(|()| Config::load(source).map_err(InstallError::Unusable)).inspect_err(|_| {
            earlier.iter().rev().for_each(|(path, found)| drop(put(path, found.as_deref())));
        })
    }
}

/// Replaces a file whole, or removes it.
fn put(path: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
    let Some(bytes) = bytes else { return fs::remove_file(path) };
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // No pattern in an `Include` matches a leading dot.
    let draft = folder.join(format!(".sluice-{}.new", std::process::id()));
    let attempt = || {
        let mut file = File::create(&draft)?;
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "ClusterName=c\nSlurmctldHost=head\n";

    fn bundle_of(main: &str, others: &[(&str, &str)]) -> Bundle {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("site.conf");
        put(&file, Some(format!("{HEAD}{main}").as_bytes())).unwrap();
        others.iter().for_each(|(name, text)| put(&folder.path().join(name), Some(text.as_bytes())).unwrap());
        (*Config::load(&Source { file, ..Source::default() }).unwrap().config.bundle).clone()
    }

    #[test]
    fn a_copy_follows_the_original_and_a_bad_one_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let source = Source { file: folder.path().join("etc/slurm.conf"), ..Source::default() };
        let nodes = |bundle: &Bundle| bundle.install(&source).map(|loaded| loaded.config.nodes.len());
        let main = "Include nodes/*.conf";
        let (a, b) = (("nodes/a.conf", "NodeName=a\r\n"), ("nodes/b.conf", "NodeName=b"));
        assert!(!is_fetched(&source.file));
        assert_eq!(nodes(&bundle_of(main, &[a, b, ("slurmdbd.conf", "StoragePass=x")])).unwrap(), 2);
        assert!(is_fetched(&source.file) && !source.file.with_file_name("slurmdbd.conf").exists());
        assert_eq!(nodes(&bundle_of(main, &[a])).unwrap(), 1);

        let bad =
            Bundle(vec![("nodes/c.conf".into(), "NodeName=c".into()), (MAIN.into(), "Nonsense".into())]);
        assert!(matches!(nodes(&bad), Err(InstallError::Unusable(_))));
        assert_eq!(Config::load(&source).unwrap().config.nodes[0].name, "a");
        for name in ["../x", "/x", "", FETCHED_LIST] {
            assert!(matches!(
                nodes(&Bundle(vec![(name.into(), String::new())])),
                Err(InstallError::BadName(_))
            ));
        }
    }

    #[test]
    fn no_password_is_handed_out() {
        let toml = "[controller]\nstore = 'postgres://u:secret@db/x'\n\
                    [accounting]\nstore = \"postgres://db/y?password=secret&user=u\"\n";
        let bundle = bundle_of("", &[("sluice.toml", toml)]);
        let expected =
            "[controller]\nstore = \"postgres://u@db/x\"\n[accounting]\nstore = \"postgres://db/y?user=u\"\n";
        assert_eq!(bundle.0[0], ("sluice.toml".into(), expected.into()));
    }
}
