//! The programs and groups that a valid configuration names and this host lacks.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::Group;
use sluice_config::{Config, Place, Problem, Severity};

const DEFAULT_MAIL_PROGRAM: &str = "/bin/mail";

/// Only warnings: the host that checks the files need not be one that uses them.
pub fn warnings(config: &Config) -> Vec<Problem> {
    let text = String::from_utf8_lossy(&fs::read(&config.file).unwrap_or_default()).into_owned();
    let warning = |key: &str, value: &str, message: String| Problem {
        place: Place { file: config.file.as_path().into(), line: line_of(&text, key, value) },
        severity: Severity::Warning,
        message,
    };
    let mut warnings = Vec::new();
    for (key, path) in programs(config, &text) {
        let value = path.to_string_lossy();
        for program in expand(key, path) {
            if let Some(fault) = fault(&program) {
                warnings.push(warning(key, &value, format!("{key}: {} {fault}", program.display())));
            }
        }
    }
    if let Some(Err(why)) = config.submit_rules.as_ref().map(|rules| sluice_ctld::rules::check(&rules.script))
    {
        warnings.push(warning(
            "JobSubmitPlugins",
            "lua",
            format!(
                "JobSubmitPlugins: every job would be refused, since job_submit.lua cannot be loaded: {why}"
            ),
        ));
    }
    let groups: BTreeSet<_> =
        config.partitions.iter().flat_map(|partition| &partition.allow_groups).collect();
    for group in groups.into_iter().filter(|group| group.parse::<u32>().is_err()) {
        if !matches!(Group::from_name(group), Ok(Some(_))) {
            warnings.push(warning(
                "AllowGroups",
                group,
                format!("AllowGroups: this host knows no group {group}"),
            ));
        }
    }
    warnings
}

fn programs<'a>(config: &'a Config, text: &str) -> impl Iterator<Item = (&'static str, &'a PathBuf)> {
    let Config { agent, controller, .. } = config;
    let mail = &controller.mail_program;
    let is_mail_set =
        mail != Path::new(DEFAULT_MAIL_PROGRAM) || line_of(text, "MailProg", DEFAULT_MAIL_PROGRAM).is_some();
    let lists = [
        ("Prolog", agent.prolog.as_slice()),
        ("Epilog", &agent.epilog),
        ("TaskProlog", agent.task_prolog.as_slice()),
        ("TaskEpilog", agent.task_epilog.as_slice()),
        ("PrologSlurmctld", &controller.prolog),
        ("EpilogSlurmctld", &controller.epilog),
    ];
    let hooks = lists.into_iter().flat_map(|(key, paths)| paths.iter().map(move |path| (key, path)));
    hooks.chain(is_mail_set.then_some(("MailProg", mail)))
}

/// A node's prolog or epilog may be a pattern, which need not match anything.
fn expand(key: &str, path: &Path) -> Vec<PathBuf> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let pattern =
        path.to_str().filter(|text| matches!(key, "Prolog" | "Epilog") && text.contains(['*', '?', '[']));
    match pattern.and_then(|pattern| glob::glob_with(pattern, options).ok()) {
        Some(matches) => matches.flatten().collect(),
        None => vec![path.into()],
    }
}

fn fault(program: &Path) -> Option<String> {
    match fs::metadata(program) {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => None,
        Ok(_) => Some("is not an executable file on this host".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Some("does not exist on this host".into()),
        Err(error) => Some(format!("cannot be examined on this host: {error}")),
    }
}

/// A [`Config`] keeps no places, so this finds the line again, unless it is in an included file.
fn line_of(text: &str, key: &str, value: &str) -> Option<u32> {
    let sets_it = |line: &str| {
        let content = line.split('#').next().unwrap_or(line);
        let words = content.split(|c: char| c.is_whitespace() || "=,\"\u{feff}".contains(c));
        words.skip_while(|word| !word.eq_ignore_ascii_case(key)).any(|word| word == value)
    };
    (1..).zip(text.lines()).find_map(|(number, line)| sets_it(line).then_some(number))
}
