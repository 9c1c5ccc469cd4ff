//! Translates the common `#PBS` and `#BSUB` directives into sbatch's options.

use anyhow::{Context, Result, bail};
use sluice_model::time;

use crate::input;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Pbs,
    Lsf,
}

impl Scheduler {
    pub fn of_directive(line: &str) -> Option<(Self, &str)> {
        let prefixes = [("#PBS", Self::Pbs), ("#BSUB", Self::Lsf)];
        let found =
            prefixes.iter().find_map(|(prefix, scheduler)| Some((*scheduler, line.strip_prefix(prefix)?)));
        found.filter(|(_, rest)| rest.trim_start().starts_with('-'))
    }

    pub fn translate(self, words: &[String]) -> Result<Vec<String>> {
        let mut options = Vec::new();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            // PBS's options are single letters, so a value may follow without a space.
            let split = word.split_at_checked(2).filter(|(_, value)| self == Self::Pbs && !value.is_empty());
            let (flag, attached) = split.map_or((word, None), |(flag, value)| (flag, Some(value)));
            match (self, word) {
                (Self::Pbs, "-V") => options.push("--export=ALL".into()),
                (Self::Pbs, "-h") => options.push("--hold".into()),
                (Self::Pbs, "-z") => options.push("--quiet".into()),
                (Self::Lsf, "-x") => options.push("--exclusive".into()),
                _ => {
                    let value =
                        attached.or_else(|| words.next()).with_context(|| format!("{flag} has no value"))?;
                    options.extend(if self == Self::Pbs {
                        pbs(flag, value)?
                    } else {
                        vec![lsf(flag, value)?]
                    });
                }
            }
        }
        Ok(options)
    }
}

fn pbs(flag: &str, value: &str) -> Result<Vec<String>> {
    let option = match (flag, value) {
        ("-A", _) => "--account=",
        ("-N", _) => "--job-name=",
        ("-q", _) => "--partition=",
        ("-o", _) => "--output=",
        ("-e", _) => "--error=",
        ("-M", _) => "--mail-user=",
        ("-t" | "-J", _) => "--array=",
        ("-v", _) => "--export=ALL,",
        // Errors join the output unless a file is named for them.
        ("-j", "oe" | "eo") => return Ok(Vec::new()),
        ("-r", "y") => return Ok(vec!["--requeue".into()]),
        ("-r", "n") => return Ok(vec!["--no-requeue".into()]),
        ("-m", _) => {
            let events = value.chars().map(pbs_mail).collect::<Result<Vec<_>>>()?;
            return Ok(vec![format!("--mail-type={}", events.join(","))]);
        }
        ("-W", _) if value.starts_with("depend=") => {
            return Ok(vec![value.replacen("depend", "--dependency", 1)]);
        }
        ("-l", _) => return Ok(input::items(value).map(pbs_resource).collect::<Result<Vec<_>>>()?.concat()),
        _ => bail!("#PBS {flag} {value} is not supported by Sluice"),
    };
    Ok(vec![format!("{option}{value}")])
}

fn pbs_mail(letter: char) -> Result<&'static str> {
    let events = [('a', "FAIL"), ('b', "BEGIN"), ('e', "END"), ('n', "NONE")];
    let (_, event) =
        events.iter().find(|(known, _)| *known == letter).context("#PBS -m takes a, b, e or n")?;
    Ok(event)
}

/// One item of `-l`, such as `walltime=1:00:00` or `nodes=2:ppn=8`.
fn pbs_resource(item: &str) -> Result<Vec<String>> {
    if let Some(limit) = item.strip_prefix("walltime=") {
        let seconds = limit.parse().or_else(|_| time::parse_seconds(limit))?;
        return Ok(vec![format!("--time={}", seconds.div_ceil(60))]);
    }
    let translate = |part: &str| {
        let (option, value) = match part.split_once('=') {
            Some(("nodes" | "select", value)) => ("nodes", value),
            Some(("ppn" | "mpiprocs", value)) => ("ntasks-per-node", value),
            Some(("ncpus", value)) => ("mincpus", value),
            Some(("gpus" | "ngpus", value)) => ("gpus-per-node", value),
            Some(("mem", value)) => ("mem", value),
            Some(("pmem", value)) => ("mem-per-cpu", value),
            Some(("file", value)) => ("tmp", value),
            _ => bail!("#PBS -l {part} is not supported by Sluice"),
        };
        Ok(format!("--{option}={value}"))
    };
    item.split(':').map(translate).collect()
}

fn lsf(flag: &str, value: &str) -> Result<String> {
    let file = || value.replace("%J", "%j").replace("%I", "%a");
    Ok(match flag {
        "-J" => format!("--job-name={value}"),
        "-q" => format!("--partition={value}"),
        "-n" => format!("--ntasks={value}"),
        "-m" => format!("--nodelist={value}"),
        "-M" => format!("--mem-per-cpu={value}"),
        "-cwd" => format!("--chdir={value}"),
        "-o" => format!("--output={}", file()),
        "-e" => format!("--error={}", file()),
        // LSF's limit is [HOURS:]MINUTES.
        "-W" if value.contains(':') => format!("--time={value}:00"),
        "-W" => format!("--time={value}"),
        _ => bail!("#BSUB {flag} is not supported by Sluice"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        let (scheduler, rest) = Scheduler::of_directive(line).unwrap();
        scheduler.translate(&input::words(rest).unwrap()).unwrap().join(" ")
    }

    #[test]
    fn common_directives_translate() {
        assert_eq!(
            translated("#PBS -lwalltime=1:30:00,nodes=2:ppn=3 -j oe -m ae -V"),
            "--time=90 --nodes=2 --ntasks-per-node=3 --mail-type=FAIL,END --export=ALL"
        );
        assert_eq!(translated("#BSUB -W 1:30 -x -o %J.log"), "--time=1:30:00 --exclusive --output=%j.log");
        assert_eq!(Scheduler::of_directive("#PBS settings follow"), None);
    }
}
