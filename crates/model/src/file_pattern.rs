//! The `%` patterns of `--output`, `--error` and `--input`.

use std::fmt::Write;

use crate::ids::{JobId, StepId};
use crate::spec::JobSpec;

/// What Slurm prints for `%a` in the batch script of a job that is no array task.
const NO_TASK: u32 = u32::MAX - 1;
const MAX_PADDING: usize = 10;

/// What the patterns stand for in a job.
#[derive(Debug, Clone, Copy)]
pub struct PatternValues<'a> {
    pub job: JobId,
    /// For an array: its id, and the task's index once it has one.
    pub array: Option<(JobId, Option<u32>)>,
    pub name: &'a str,
    pub user: &'a str,
    /// `%N` is left as it is until the job has a node.
    pub node: Option<&'a str>,
    pub restarts: u32,
}

/// What the patterns stand for in one task of a step.
#[derive(Debug, Clone, Copy)]
pub struct TaskValues {
    pub step: StepId,
    /// The node's position in the step.
    pub node_index: u32,
    pub rank: u32,
}

/// How many files a pattern names in one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PatternScope {
    Step,
    Node,
    Task,
}

impl PatternScope {
    pub fn of(pattern: &str) -> Self {
        let name = |node, node_index, rank| {
            let job = PatternValues { job: JobId(0), array: None, name: "", user: "", node, restarts: 0 };
            job.expand_for_task(pattern, TaskValues { step: StepId::Numbered(0), node_index, rank })
        };
        match name(Some("a"), 0, 0) {
            first if first != name(Some("a"), 0, 1) => Self::Task,
            first if first != name(Some("b"), 1, 0) => Self::Node,
            _ => Self::Step,
        }
    }
}

impl PatternValues<'_> {
    /// For the batch script.
    pub fn expand(&self, pattern: &str) -> String {
        self.expand_for_task(pattern, TaskValues { step: StepId::Batch, node_index: 0, rank: 0 })
    }

    pub fn expand_for_task(&self, pattern: &str, task: TaskValues) -> String {
        if pattern.contains('\\') {
            return pattern.replace('\\', "");
        }
        let mut text = String::new();
        let mut rest = pattern;
        while let Some((literal, after)) = rest.split_once('%') {
            text.push_str(literal);
            let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
            let width = after[..after.len() - letters.as_str().len()].parse().unwrap_or(0).min(MAX_PADDING);
            rest = if self.write(&mut text, letters.next(), width, task) {
                letters.as_str()
            } else {
                text.push('%');
                after
            };
        }
        text + rest
    }

    /// Writes what `letter` stands for, if it stands for anything.
    fn write(&self, text: &mut String, letter: Option<char>, width: usize, place: TaskValues) -> bool {
        let no_task = if place.step == StepId::Batch { NO_TASK } else { 0 };
        let task = self.array.and_then(|array| array.1).unwrap_or(no_task);
        let step = if let StepId::Numbered(number) = place.step { Some(number) } else { None };
        let number = match letter {
            Some('J') if step.is_some() => {
                return write!(text, "{:0width$}.{}", self.job.0, place.step).is_ok();
            }
            Some('s') => match step {
                Some(number) => number,
                None => return write!(text, "{}", place.step).is_ok(),
            },
            Some('j' | 'J') => self.job.0,
            Some('A') => self.array.map_or(self.job, |array| array.0).0,
            Some('a') => task,
            Some('b') => task % 10,
            Some('r') => self.restarts,
            Some('n') => place.node_index,
            Some('t') => place.rank,
            _ => {
                let word = match letter {
                    Some('%') => Some("%"),
                    Some('x') => Some(self.name),
                    Some('u') => Some(self.user),
                    Some('N') => self.node,
                    _ => None,
                };
                return word.map(|word| text.push_str(word)).is_some();
            }
        };
        write!(text, "{number:0width$}").is_ok()
    }
}

/// The absolute paths of a batch script's standard files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandardFiles {
    pub input: String,
    pub output: String,
    /// The same as `output` unless `--error` names another file.
    pub error: String,
}

impl StandardFiles {
    /// The files with their patterns still in them.
    pub fn patterns(spec: &JobSpec, is_array: bool) -> Self {
        Self::resolve(spec, is_array, str::to_owned)
    }

    pub fn expanded(spec: &JobSpec, values: &PatternValues<'_>) -> Self {
        Self::resolve(spec, values.array.is_some(), |pattern| values.expand(pattern))
    }

    fn resolve(spec: &JobSpec, is_array: bool, expand: impl Fn(&str) -> String) -> Self {
        let path = |pattern: &str| match pattern.starts_with('/') {
            true => expand(pattern),
            false => format!("{}/{}", spec.work_dir.trim_end_matches('/'), expand(pattern)),
        };
        let default_output = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let output = path(spec.stdout.as_deref().unwrap_or(default_output));
        Self {
            input: path(spec.stdin.as_deref().unwrap_or("/dev/null")),
            error: spec.stderr.as_deref().map_or_else(|| output.clone(), path),
            output,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_expand_and_numbers_pad() {
        let array = Some((JobId(7), Some(3)));
        let values = PatternValues { job: JobId(9), array, name: "%j", user: "u", node: None, restarts: 0 };
        assert_eq!(values.expand("%x-%A_%3a-%4j-%u-100%%-%N-%q-%"), "%j-7_003-0009-u-100%-%N-%q-%");
        assert_eq!(values.expand("a\\%j"), "a%j");
        let task = TaskValues { step: StepId::Numbered(2), node_index: 1, rank: 5 };
        assert_eq!(values.expand_for_task("%J-%2s-%n-%3t", task), "9.2-02-1-005");
        assert_eq!(values.expand("%J-%s-%n-%t"), "9-batch-0-0");
        let plain = PatternValues { array: None, ..values };
        assert_eq!([plain.expand("%a_%b"), plain.expand_for_task("%a_%b", task)], ["4294967294_4", "0_0"]);
    }

    #[test]
    fn a_pattern_names_a_file_for_the_step_each_node_or_each_task() {
        use PatternScope::*;
        let scopes = ["%j.%s", "%%t", "\\%t", "%N", "%2n", "%N-%3t"].map(PatternScope::of);
        assert_eq!(scopes, [Step, Step, Step, Node, Node, Task]);
    }
}
