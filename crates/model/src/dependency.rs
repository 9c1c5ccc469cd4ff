//! `--dependency`: what must happen to other jobs before this one may start.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::ids::{JobId, JobRef};
use crate::words::digits;

/// The most jobs that one job may depend on.
pub const MAX_CONDITIONS: usize = 20_000;

word_enum!(DependencyKind, "dependency type" {
    After = "after",
    AfterAny = "afterany",
    AfterOk = "afterok",
    AfterNotOk = "afternotok",
    AfterCorr = "aftercorr",
    Singleton = "singleton",
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Condition {
    pub kind: DependencyKind,
    /// The job or array waited for; unused by `singleton`.
    pub job: JobId,
    /// One task of that array.
    pub task: Option<u32>,
    /// Set by the controller when `job` is an array and all of it is meant.
    pub whole_array: bool,
    /// For `after`: the wait from that job's start.
    pub delay_minutes: u32,
    /// Set by the controller once the condition can never be met.
    pub failed: bool,
}

const SINGLETON: Condition = Condition {
    kind: DependencyKind::Singleton,
    job: JobId(0),
    task: None,
    whole_array: false,
    delay_minutes: 0,
    failed: false,
};

/// The conditions not yet met. The controller drops each as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dependency {
    pub conditions: Vec<Condition>,
    /// Whether one is enough (`?`), or all are needed (`,`).
    pub any: bool,
}

impl Dependency {
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn can_never_be_met(&self) -> bool {
        let failed = self.conditions.iter().filter(|condition| condition.failed).count();
        failed > 0 && (!self.any || failed == self.conditions.len())
    }
}

fn parse_conditions(kind: DependencyKind, target: &str) -> Option<Vec<Condition>> {
    let (job, delay) = target.split_once('+').unwrap_or((target, "0"));
    let job: JobRef = job.parse().ok().filter(|job: &JobRef| job.step.is_none())?;
    let whole = Condition {
        kind,
        job: job.id,
        task: None,
        whole_array: false,
        delay_minutes: digits(delay)?,
        failed: false,
    };
    let Some(tasks) = job.tasks else { return Some(vec![whole]) };
    Some(tasks.iter().take(MAX_CONDITIONS + 1).map(|task| Condition { task: Some(task), ..whole }).collect())
}

/// The empty text and `0` are no dependency; a bare job id is `afterany`.
impl FromStr for Dependency {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("dependency", text, why);
        let any = text.contains('?');
        let terms: Vec<_> = crate::hostlist::split_outside_brackets(text).collect();
        if any && terms.len() > 1 {
            return Err(invalid("it mixes , and ?"));
        }
        let mut conditions = Vec::new();
        for term in terms.iter().flat_map(|term| term.split('?')).filter(|term| *term != "0") {
            let (name, targets) = match term.starts_with(|c: char| c.is_ascii_digit()) {
                true => (DependencyKind::AfterAny.name(), term),
                false => term.split_once(':').unwrap_or((term, "")),
            };
            let kind = name.parse().map_err(|error: ParseError| invalid(&error.why))?;
            for target in targets.split(':') {
                let parsed = match kind {
                    DependencyKind::Singleton => target.is_empty().then(|| vec![SINGLETON]),
                    _ => parse_conditions(kind, target),
                };
                conditions.extend(parsed.ok_or_else(|| invalid("expected TYPE:JOB[:JOB...] or singleton"))?);
                if conditions.len() > MAX_CONDITIONS {
                    return Err(invalid(&format!("it names more than {MAX_CONDITIONS} jobs")));
                }
            }
        }
        Ok(Self { conditions, any })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        match self.task {
            _ if self.kind == DependencyKind::Singleton => {}
            Some(task) => write!(f, ":{}_{task}", self.job)?,
            None if self.whole_array => write!(f, ":{}_*", self.job)?,
            None => write!(f, ":{}", self.job)?,
        }
        if self.delay_minutes > 0 {
            write!(f, "+{}", self.delay_minutes)?;
        }
        f.write_str(if self.failed { "(failed)" } else { "(unfulfilled)" })
    }
}

/// As squeue shows it: `afterok:1(unfulfilled),afterany:2(failed)`; empty if there is none.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.any { "?" } else { "," };
        for (position, condition) in self.conditions.iter().enumerate() {
            write!(f, "{}{condition}", if position == 0 { "" } else { separator })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_becomes_a_condition() {
        let shown = |text: &str| text.parse::<Dependency>().unwrap().to_string().replace("(unfulfilled)", "");
        assert_eq!(shown("afterok:1:2_3,singleton"), "afterok:1,afterok:2_3,singleton");
        assert_eq!(shown("after:1+5?afternotok:2"), "after:1+5?afternotok:2");
        assert_eq!(shown("afterok:5_[1,3],7"), "afterok:5_1,afterok:5_3,afterany:7");
        assert_eq!(shown(""), "");
        for bad in ["afterok:1,afterok:2?afterok:3", "afterwards:1", "afterok:", "afterok", "singleton:1"] {
            assert!(bad.parse::<Dependency>().is_err(), "{bad}");
        }
    }
}
