//! The options in a script's opening comments.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};

use super::foreign::Scheduler;
use super::table::SYNTAX;
use crate::input;
use crate::options::{InvalidOption, Options, Origin};

/// Options that are settled before the script is read.
const COMMAND_LINE_ONLY: [&str; 3] = ["help", "usage", "version"];

/// Reads the `#SBATCH` lines, and beneath them in precedence any `#PBS` and `#BSUB` lines. Those that
/// cannot be translated are skipped with a warning, as a script may be written for several schedulers.
///
/// There is one set of options for each component, and so at least one.
pub fn read(
    script: &[u8],
    file: &str,
    ignore_foreign: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Options>> {
    let no_options = || SYNTAX.parse(Vec::<String>::new());
    let (mut components, mut own, mut foreign) = (Vec::new(), no_options()?, no_options()?);
    let origin = |line| Origin::Directive { file: file.into(), line };
    for (line, number) in header(script) {
        let old_spelling = line.strip_prefix("#SLURM").filter(|rest| rest.trim_start().starts_with('-'));
        let Some(rest) = line.strip_prefix("#SBATCH").or(old_spelling) else { continue };
        let invalid = |why| InvalidOption { long: None, message: format!("{file}:{number}: {why:#}") };
        let mut words = words(rest, &line).map_err(invalid)?;
        if let Some(separator) = words.first().filter(|word| is_separator(word)) {
            if separator.eq_ignore_ascii_case("packjob") {
                warnings.push(format!("{file}:{number}: packjob is the old name of hetjob"));
            }
            if words.drain(..).len() > 1 {
                warnings.push(format!(
                    "{file}:{number}: as in Slurm, what follows hetjob on its line is skipped"
                ));
            }
            components.push(std::mem::replace(&mut own, no_options()?));
        }
        own.extend(parse(words, &origin(number)).map_err(invalid)?);
    }
    components.push(own);
    let wraps = components.iter().flat_map(|own| own.all("wrap"));
    warnings.extend(wraps.map(|given| format!("--wrap{} has no effect in a script", given.origin)));
    if ignore_foreign || components.iter().any(|own| own.has("ignore-pbs")) {
        return Ok(components);
    }
    for (line, number) in header(script) {
        if let Some((scheduler, rest)) = Scheduler::of_directive(&line) {
            let translated = words(rest, &line).and_then(|words| scheduler.translate(&words));
            let hint = "the line is skipped. Use #SBATCH for it, or --ignore-pbs to skip all such lines";
            match translated.and_then(|words| parse(words, &origin(number))) {
                Ok(options) => foreign.extend(options),
                Err(why) => warnings.push(format!("{file}:{number}: {why:#}; {hint}")),
            }
        }
    }
    Ok(components.into_iter().map(|own| own.over(foreign.clone())).collect())
}

fn is_separator(word: &str) -> bool {
    ["hetjob", "packjob"].iter().any(|separator| separator.eq_ignore_ascii_case(word))
}

/// The numbered lines before the first command.
fn header(script: &[u8]) -> impl Iterator<Item = (Cow<'_, str>, usize)> {
    let lines = script.split(|byte| *byte == b'\n');
    let comments = lines.take_while(|line| line.trim_ascii_start().first().is_none_or(|byte| *byte == b'#'));
    comments.map(String::from_utf8_lossy).zip(1..)
}

fn words(directive: &str, line: &str) -> Result<Vec<String>> {
    let words = input::words(directive.strip_suffix(" \\").unwrap_or(directive))?;
    let damaged = words.iter().any(|word| word.contains(char::REPLACEMENT_CHARACTER));
    ensure!(!damaged, "the directive is not valid UTF-8: {line}");
    Ok(words)
}

fn parse(words: Vec<String>, origin: &Origin) -> Result<Options> {
    let options = SYNTAX.parse_from(words, origin).context("Invalid directive found in batch script")?;
    if let Some(given) = options.last_of(&COMMAND_LINE_ONLY) {
        bail!("--{} belongs on the command line", given.spec.long);
    }
    match options.operands.first().map(|operand| operand.to_string_lossy()).as_deref() {
        None => Ok(options),
        Some(stray) => bail!("Invalid directive found in batch script: {stray}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_header(lines: &str) -> Result<Options> {
        read(format!("#!/bin/sh\n{lines}").as_bytes(), "job.sh", false, &mut Vec::new())
            .map(|mut all| all.remove(0))
    }

    #[test]
    fn hetjob_starts_the_next_component() {
        let script = b"#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2\n#SBATCH PackJob -n9\n";
        let mut warnings = Vec::new();
        let components = read(script, "job.sh", false, &mut warnings).unwrap();
        let tasks: Vec<_> = components.iter().map(|options| options.value("ntasks")).collect();
        assert_eq!((tasks, warnings.len()), (vec![Some("1"), Some("2"), None], 2));
    }

    #[test]
    fn directives_count_in_column_one_until_the_first_command() {
        let options =
            read_header("\n#SBATCH -J a\n  #SBATCH -J b\n##SBATCH -J c\n#SBATCH -t5\ntrue\n#SBATCH -J d");
        let options = options.unwrap();
        assert_eq!((options.value("job-name"), options.value("time")), (Some("a"), Some("5")));
    }

    #[test]
    fn mistakes_name_their_line() {
        for bad in ["--no-such", "--job-name = x", "-J 'open", "-t", "stray", "--help", "--reboot"] {
            let error = read_header(&format!("\n#SBATCH {bad}")).unwrap_err().to_string();
            assert!(error.starts_with("job.sh:3: "), "{error}");
        }
        let error = read_header("#SBATCH -n x").unwrap().read("ntasks", input::count).unwrap_err();
        assert!(error.to_string().starts_with("Invalid --ntasks specification at job.sh:2: "));
    }

    #[test]
    fn other_schedulers_directives_yield_to_sbatchs_and_can_be_ignored() {
        let options = read_header("#SBATCH -J own\n#PBS -N other -q dev").unwrap();
        assert_eq!((options.value("job-name"), options.value("partition")), (Some("own"), Some("dev")));
        let mut warnings = Vec::new();
        let options = read(b"#BSUB -R span\n#BSUB -q dev", "job.sh", false, &mut warnings).unwrap();
        assert!(options[0].has("partition") && warnings[0].starts_with("job.sh:1: #BSUB -R"), "{warnings:?}");
        assert!(!read_header("#BSUB -R span -q dev\n#SBATCH --ignore-pbs").unwrap().has("partition"));
    }
}
