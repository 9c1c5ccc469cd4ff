//! `dump` and `load`: one cluster's accounts and users, and every QOS, as a text file.

mod plan;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::accounts::edit::{Entity, RegistryEdit};
use sluice_model::accounts::{AdminLevel, Registry};
use sluice_model::rejection::Rejection;

use self::plan::Plan;
use self::read::Dump;
use super::tree::Trees;
use super::word::{self, Pair};
use super::{Manager, report, status};
use crate::{format, input, session};

const MAX_FILE_BYTES: usize = 64 << 20;

/// The edits that load a file of `sacctmgr dump` into `registry`, as the accounts of `cluster`.
pub fn read_dump(file: &Path, registry: &Registry, cluster: &str) -> Result<Vec<RegistryEdit>> {
    let trees = Trees::new(registry.clone());
    Ok(Plan::new(&read_file(file)?, &cluster.to_lowercase(), &trees, None)?.edits)
}

fn read_file(file: &Path) -> Result<Dump> {
    let bytes = File::open(file).and_then(|file| input::read_limited(file, MAX_FILE_BYTES));
    let bytes = bytes.with_context(|| format!("Unable to read {file:?}"))?;
    Dump::read(&file.display().to_string(), &sluice_config::decode_text(&bytes))
}

#[derive(Default)]
struct Arguments<'a> {
    file: Option<&'a str>,
    cluster: Option<&'a str>,
    /// What to remove first, beside the cluster.
    clean: Option<Vec<Entity>>,
}

impl<'a> Arguments<'a> {
    /// A bare word is the file to load, or the cluster to dump.
    fn read(words: &'a [String], is_load: bool) -> Result<Self> {
        let mut arguments = Self::default();
        for word in words {
            let (key, value) = match Pair::read(word) {
                Some(pair) => (pair.key, pair.assigned()?),
                None if is_load && word::is(word, "clean") => ("clean", ""),
                None => (if is_load { "file" } else { "cluster" }, word::unquoted(word)),
            };
            if is_load && word::is(key, "clean") {
                let kinds = [("a.ccounts", Entity::Account), ("u.sers", Entity::User), ("q.os", Entity::Qos)];
                let kind = |name| word::find(name, &kinds).context("clean= takes account, user and qos");
                arguments.clean = Some(input::items(value).map(kind).collect::<Result<_>>()?);
                continue;
            }
            let place = match key {
                _ if word::is(key, "f.ile") => &mut arguments.file,
                _ if word::is(key, "c.luster") => &mut arguments.cluster,
                _ => bail!("Unknown option: {word}"),
            };
            ensure!(place.replace(value).is_none(), "give only one {key}");
        }
        Ok(arguments)
    }
}

pub fn dump(manager: &mut Manager, words: &[String]) -> Result<()> {
    ensure!(!manager.json, "--json is for show and ping only");
    let arguments = Arguments::read(words, false)?;
    let cluster = arguments.cluster.context("We need a cluster to dump.")?.to_lowercase();
    let trees = Trees::new(manager.registry()?);
    ensure!(sees_everything(&trees.registry)?, "only an Operator or Administrator may dump a cluster");
    let text = write::text(&trees, &cluster).with_context(|| format!("Cluster {cluster} doesn't exist."))?;
    let file = arguments.file.map_or_else(|| format!("{cluster}.cfg"), String::from);
    std::fs::write(&file, text).with_context(|| format!("cannot write {file}"))?;
    manager.notice(format_args!("cluster {cluster} is written to {file}"));
    Ok(())
}

/// Anyone else's dump could lack what `PrivateData` hides, without saying so.
fn sees_everything(registry: &Registry) -> Result<bool> {
    let (me, name) = (input::me(), format::user_name(input::me()).to_string());
    let has_level =
        registry.users.iter().any(|user| user.name == name && user.admin_level != AdminLevel::None);
    Ok(has_level || me.0 == 0 || me == status::config()?.slurm_user)
}

pub fn load(manager: &mut Manager, words: &[String]) -> Result<()> {
    let arguments = Arguments::read(words, true)?;
    let dump = read_file(Path::new(arguments.file.context("No filename given, specify one with file=")?))?;
    let cluster = arguments.cluster.map_or_else(|| dump.cluster().into(), str::to_lowercase);
    let trees = Trees::new(manager.registry()?);
    let plan = Plan::new(&dump, &cluster, &trees, arguments.clean.as_deref())?;
    session::print(format!("For cluster {cluster}\n"))?;
    if plan.edits.is_empty() {
        return session::print(" Nothing new added.\n");
    }
    let outcome = match manager.immediate {
        true => manager.commit(&plan.edits, None),
        false => manager.try_out(&plan.edits),
    };
    let outcome = outcome.map_err(|failure| with_line(manager, &dump, &plan, failure))?;
    for (edit, done) in plan.edits.iter().zip(&outcome.edits) {
        done.notes.iter().for_each(|note| manager.notice(note));
        session::print(report::outcome(edit, done))?;
    }
    if !manager.immediate {
        manager.commit_if_agreed(&plan.edits, outcome.version)?;
    }
    Ok(())
}

/// dbd refuses a change as a whole. The shortest run of edits that it refuses in the same words ends
/// with the one at fault.
fn with_line(manager: &mut Manager, dump: &Dump, plan: &Plan, failure: anyhow::Error) -> anyhow::Error {
    let Some(refusal) = failure.downcast_ref::<Rejection>() else { return failure };
    let positions = Vec::from_iter(0..plan.edits.len());
    let at_fault = positions.partition_point(|last| {
        !manager.try_out(&plan.edits[..=*last]).is_err_and(|other| other.downcast_ref() == Some(refusal))
    });
    let line = plan.lines.get(at_fault).copied().flatten().map(|line| format!(":{line}"));
    super::daemon::plainly(failure).context(format!(
        "{}{}: nothing was loaded",
        dump.file,
        line.unwrap_or_default()
    ))
}
