//! What differs between two versions, or between a version and a folder.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sluice_model::counted;
use sluice_model::dataset::DataFile;

use super::scan;
use super::show::path_text;
use crate::format::buffered_stdout;

struct Difference<'a> {
    added: Vec<&'a DataFile>,
    removed: Vec<&'a DataFile>,
    changed: Vec<&'a DataFile>,
}

fn find<'a>(files: &'a [DataFile], like: &DataFile) -> Option<&'a DataFile> {
    files.binary_search_by(|file| file.path.cmp(&like.path)).ok().map(|at| &files[at])
}

impl<'a> Difference<'a> {
    fn between(old: &'a [DataFile], new: &'a [DataFile]) -> Self {
        Self {
            added: new.iter().filter(|file| find(old, file).is_none()).collect(),
            removed: old.iter().filter(|file| find(new, file).is_none()).collect(),
            changed: new.iter().filter(|file| find(old, file).is_some_and(|old| old != *file)).collect(),
        }
    }

    fn print(&self, verdict: &str, json: bool) -> Result<()> {
        let mut out = buffered_stdout();
        if json {
            let paths = |files: &[&DataFile]| {
                Vec::from_iter(files.iter().map(|file| String::from_utf8_lossy(&file.path).into_owned()))
            };
            writeln!(
                out,
                "{}",
                json!({ "added": paths(&self.added), "removed": paths(&self.removed), "changed": paths(&self.changed) })
            )?;
        } else {
            for (word, files) in
                [("added  ", &self.added), ("removed", &self.removed), ("changed", &self.changed)]
            {
                files.iter().try_for_each(|file| writeln!(out, "{word}  {}", path_text(file)))?;
            }
            writeln!(out, "{verdict}")?;
        }
        Ok(out.flush()?)
    }
}

/// True if they are the same.
pub fn versions(old: &[DataFile], new: &[DataFile], json: bool) -> Result<bool> {
    let difference = Difference::between(old, new);
    let [added, removed, changed] =
        [&difference.added, &difference.removed, &difference.changed].map(Vec::len);
    difference.print(
        &format!(
            "{added} added, {removed} removed, {changed} changed, {} the same",
            old.len() - removed - changed
        ),
        json,
    )?;
    Ok(added + removed + changed == 0)
}

/// True if a node could copy the version from the folder. Files that were added since do not hinder that.
pub fn verify(title: &str, files: &[DataFile], folder: &Path, json: bool) -> Result<bool> {
    let (same_size, others): (Vec<_>, Vec<_>) = scan::list(folder)?
        .into_iter()
        .partition(|found| find(files, found).is_some_and(|file| file.size == found.size));
    let mut found = [scan::hash_all(folder, same_size)?, others].concat();
    found.sort_unstable();
    let (difference, folder) = (Difference::between(files, &found), folder.display());
    let damaged = difference.removed.len() + difference.changed.len();
    let verdict = match damaged {
        0 => format!("{title} is whole in {folder} ({})", counted(files.len() as u64, "file")),
        _ => format!(
            "{title} is not whole in {folder}: {} removed or changed",
            counted(damaged as u64, "file")
        ),
    };
    difference.print(&verdict, json).map(|()| damaged == 0)
}
