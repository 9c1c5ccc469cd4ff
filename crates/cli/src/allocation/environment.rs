//! What a job inherits from this process: variables, umask and resource limits.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};
use sluice_model::ParseError;
use sluice_model::rejection::RejectionKind;
use sluice_model::spec::{LimitChoice, LimitKind, MAX_ENVIRONMENT_BYTES, ProcessContext, SoftLimit};

use super::job;
use crate::input;
use crate::options::Options;

pub type Environment = BTreeMap<Vec<u8>, Vec<u8>>;

/// For a batch script. `variables` are those that its options set.
pub fn context(
    options: &Options,
    variables: Vec<(String, String)>,
    arguments: Vec<Bytes>,
) -> Result<ProcessContext> {
    let from_file = options.read("export-file", export_file)?;
    let default = if from_file.is_some() { "NIL" } else { "ALL" };
    let list = options.value("export");
    let Exported { mut environment, needs_login } = export(list.unwrap_or(default), ours());
    environment.extend(from_file.unwrap_or_default());
    // An enclosing job's value would contradict the memory that the node announces for this one.
    environment.remove(&b"SLURM_MEM_PER_GPU"[..]);
    environment.insert("SLURM_OOM_KILL_STEP".into(), "0".into());

    environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));

    let mut variables = submit_place()?;
    variables.push(("SLURM_PRIO_PROCESS", niceness().to_string()));
    variables.extend(
        list.filter(|list| !list.eq_ignore_ascii_case("ALL")).map(|list| ("SLURM_EXPORT_ENV", list.into())),
    );
    let login_environment = needs_login || options.has("get-user-env");
    variables.extend(login_environment.then(|| ("SLURM_GET_USER_ENV", "1".into())));
    environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));

    let entries = environment.into_iter().map(|(name, value)| [name, value].join(&b'=').into());
    let environment: Vec<Bytes> = entries.collect();
    let size: usize = environment.iter().chain(&arguments).map(|entry| entry.len() + 1).sum();
    if size > MAX_ENVIRONMENT_BYTES {
        let why =
            format!("the environment and arguments hold {size} bytes; the limit is {MAX_ENVIRONMENT_BYTES}");
        return Err(RejectionKind::TooLarge.because(why).into());
    }
    Ok(ProcessContext {
        environment,
        arguments,
        umask: file_mask()?,
        limits: soft_limits()?,
        propagate: options.read("propagate", limit_choice)?,
        login_environment,
        container: None,
    })
}

pub fn submit_place() -> Result<Vec<(&'static str, String)>> {
    Ok(vec![("SLURM_SUBMIT_DIR", input::absolute(".")?), ("SLURM_SUBMIT_HOST", job::short_host_name()?)])
}

pub fn ours() -> Environment {
    std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())).collect()
}

pub struct Exported {
    pub environment: Environment,
    /// Whether the user's login environment stands in for the variables left behind.
    pub needs_login: bool,
}

pub fn export(list: &str, ours: Environment) -> Exported {
    let items = split_outside_quotes(list);
    let says = |word: &str| items.iter().any(|item| item.eq_ignore_ascii_case(word));
    let is_wanted =
        |name: &[u8]| name.starts_with(b"SLURM_") || items.iter().any(|item| item.as_bytes() == name);
    let mut environment = ours;
    if !says("ALL") {
        environment.retain(|name, _| is_wanted(name));
    }
    let assignments =
        items.iter().filter_map(|item| item.split_once('=')).filter(|(name, _)| !name.is_empty());
    environment.extend(assignments.map(|(name, value)| (name.into(), value.into())));
    Exported { environment, needs_login: !says("ALL") && !says("NIL") }
}

/// Quotes protect commas. Those around a whole item are dropped, and others stay in the value.
fn split_outside_quotes(list: &str) -> Vec<&str> {
    let mut quote = None;
    let separates = move |character: char| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        quote.is_none() && character == ','
    };
    let items = list.split(separates);
    items
        .map(|item| {
            let mut unquoted =
                ['"', '\''].iter().filter_map(|mark| item.strip_prefix(*mark)?.strip_suffix(*mark));
            unquoted.next().unwrap_or(item).trim_start()
        })
        .collect()
}

fn export_file(name: &str) -> Result<Environment> {
    let descriptor = name.parse::<u32>().ok();
    ensure!(descriptor.is_none_or(|number| number > 2), "a file descriptor must be 3 or more");
    let path = descriptor.map_or_else(|| name.into(), |number| format!("/dev/fd/{number}"));
    let bytes = File::open(&path).and_then(|file| input::read_limited(file, MAX_ENVIRONMENT_BYTES));
    let bytes = bytes.map_err(|why| anyhow::anyhow!("cannot read {path}: {why}"))?;
    let entries = bytes.split(|byte| *byte == 0).zip(1..).filter(|(entry, _)| !entry.trim_ascii().is_empty());
    entries
        .map(|(entry, number)| {
            let equals = entry.iter().position(|byte| *byte == b'=').filter(|position| *position > 0);
            let equals = equals.with_context(|| format!("entry {number} of {path} is not NAME=VALUE"))?;
            Ok((entry[..equals].into(), entry[equals + 1..].into()))
        })
        .collect()
}

pub fn file_mask() -> Result<u32> {
    if let Ok(text) = std::env::var("SLURM_UMASK") {
        let mask = u32::from_str_radix(&text, 8).ok().filter(|mask| *mask <= 0o777);
        return mask.with_context(|| format!("SLURM_UMASK={text} is not an octal mask"));
    }
    // The mask can be read only by replacing it.
    let mask = umask(Mode::all());
    umask(mask);
    Ok(mask.bits())
}

pub fn niceness() -> i32 {
    // SAFETY: getpriority takes no pointers, and cannot fail for the calling process.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

pub fn soft_limits() -> Result<Vec<SoftLimit>> {
    LimitKind::ALL.iter().map(|kind| soft_limit(*kind)).collect()
}

fn soft_limit(kind: LimitKind) -> Result<SoftLimit> {
    let (value, _) = getrlimit(kind.resource()).with_context(|| format!("cannot read the {kind} limit"))?;
    Ok(SoftLimit { kind, value })
}

pub fn limit_choice(text: &str) -> Result<LimitChoice, ParseError> {
    let kinds = match text.to_ascii_uppercase().as_str() {
        "" | "ALL" => LimitKind::ALL.to_vec(),
        "NONE" => Vec::new(),
        list => input::list(&list.replace("RLIMIT_", ""))?,
    };
    Ok(LimitChoice { kinds })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn export_lists_choose_variables() {
        let cases = [
            ("ALL", "A=1 B=2 SLURM_X=3", false),
            ("none", "SLURM_X=3", true),
            ("NIL", "SLURM_X=3", false),
            ("A,MISSING,C=x=y", "A=1 C=x=y SLURM_X=3", true),
            ("A=new,all", "A=new B=2 SLURM_X=3", false),
            ("C=\"x,y\",'D=z,w',E=", "C=\"x,y\" D=z,w E= SLURM_X=3", true),
        ];
        for (list, expected, needs_login) in cases {
            let ours =
                [("A", "1"), ("B", "2"), ("SLURM_X", "3")].map(|(name, value)| (name.into(), value.into()));
            let exported = export(list, ours.into());
            let entries: Vec<_> =
                exported.environment.into_iter().map(|(name, value)| [name, value].join(&b'=')).collect();
            assert_eq!((entries.join(&b' '), exported.needs_login), (expected.into(), needs_login), "{list}");
        }
    }
}
