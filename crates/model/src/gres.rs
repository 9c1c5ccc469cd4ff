//! Generic resources as they are asked for and configured: `gpu:h100:4`.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::words::digits;

pub const GPU: &str = "gpu";
/// A part of a GPU that several jobs use at once, with nothing to keep them apart.
pub const SHARD: &str = "shard";
/// A part of a GPU's threads, under CUDA's Multi-Process Service.
pub const MPS: &str = "mps";
/// The most GPUs and MIG instances on one node.
pub const MAX_GPUS_PER_NODE: usize = 128;
/// The most GPU types on one node.
pub const MAX_GPU_KINDS_PER_NODE: usize = 8;
/// The most resources other than GPUs on one node, counting each type of each.
pub const MAX_OTHER_GRES_PER_NODE: usize = 32;
/// The most devices of one such resource on one node.
pub const MAX_DEVICES_PER_GRES: usize = 1024;

/// Whether the resource of this name is a part of a GPU.
pub fn is_shared(name: &str) -> bool {
    name == SHARD || name == MPS
}

/// Whether a resource of the type `found` serves a request for `wanted`. One for no type takes any.
pub fn is_of_kind(wanted: &Option<String>, found: &Option<String>) -> bool {
    wanted
        .as_ref()
        .is_none_or(|wanted| found.as_ref().is_some_and(|found| wanted.eq_ignore_ascii_case(found)))
}

word_enum!(
    /// A word of `--gres-flags`.
    GresFlag, "GRES flag" {
    /// Only cores near the job's GPUs will do, even if it must wait for them.
    EnforceBinding = "enforce-binding",
    DisableBinding = "disable-binding",
    /// No two tasks get their shards or MPS from the same GPU.
    OneTaskPerSharing = "one-task-per-sharing",
    MultipleTasksPerSharing = "multiple-tasks-per-sharing",
    /// Every task may open all of its step's GPUs, whichever it is bound to.
    AllowTaskSharing = "allow-task-sharing",
    /// Prefer the nodes on which the job's GPUs would be best linked.
    TopologyFit = "topology_fit" | "topology-fit",
});

/// The cluster's rules for generic resources: `GresTypes`, and words of `SelectTypeParameters`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GresPolicy {
    pub names: Vec<String>,
    /// These two are for jobs whose flags do not say.
    pub enforce_binding: bool,
    pub one_task_per_sharing: bool,
    /// A job's shards or MPS on one node may be of several GPUs.
    pub multiple_sharing: bool,
    /// Shards and MPS are taken from the least loaded GPU.
    pub least_loaded_sharing: bool,
}

/// So many of a resource, from one device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Portion {
    pub name: String,
    /// For shards and MPS, a position in the node's list of GPUs. Otherwise a position among the
    /// node's devices of this name, in the order of its `Gres=`.
    pub device: u32,
    pub count: u64,
}

/// How a node gives out a resource, where that is not the plain way.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GresRule {
    pub name: String,
    /// Jobs may ask for it, but use none of it up.
    pub no_consume: bool,
    /// A job that takes whole nodes has it only if it asks for it.
    pub explicit: bool,
    /// Each one is a device with files, so that it matters which a job has. Not set for GPUs and their parts.
    pub has_devices: bool,
    /// Only one GPU at a time is shared in this way.
    pub one_sharing: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Gres {
    pub name: String,
    /// Slurm's `Type`, such as `h100`.
    pub kind: Option<String>,
    pub count: u64,
}

impl Gres {
    pub fn gpus(kind: Option<&str>, count: u64) -> Self {
        Self { name: GPU.into(), kind: kind.map(Into::into), count }
    }

    /// `gpu:h100`, or `gpu` without a type.
    pub fn label(&self) -> String {
        self.kind.as_ref().map_or_else(|| self.name.clone(), |kind| format!("{}:{kind}", self.name))
    }

    /// Whether it is neither GPUs nor parts of them.
    pub fn is_counted(&self) -> bool {
        self.name != GPU && !is_shared(&self.name)
    }

    /// Counts GPUs by type, in order of first appearance.
    pub fn count_gpus<'a>(kinds: impl IntoIterator<Item = Option<&'a str>>) -> Vec<Self> {
        let mut counts: Vec<Self> = Vec::new();
        for kind in kinds {
            match counts.iter_mut().find(|gres| gres.kind.as_deref() == kind) {
                Some(gres) => gres.count += 1,
                None => counts.push(Self::gpus(kind, 1)),
            }
        }
        counts
    }

    /// Counts GPUs by type without changing their order: a type that comes again is counted again.
    pub fn gpu_runs<'a>(kinds: impl IntoIterator<Item = Option<&'a str>>) -> Vec<Self> {
        let kinds: Vec<_> = kinds.into_iter().collect();
        kinds.chunk_by(|a, b| a == b).map(|run| Self::gpus(run[0], run.len() as u64)).collect()
    }

    /// Adds up those of the same name and type, in order of first appearance.
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums: Vec<Self> = Vec::new();
        for gres in all {
            match sums.iter_mut().find(|sum| sum.name == gres.name && sum.kind == gres.kind) {
                Some(sum) => sum.count = sum.count.saturating_add(gres.count),
                None => sums.push(gres.clone()),
            }
        }
        sums
    }

    /// Reads a `--gres` list. `none` and the empty text are the empty list.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, ParseError> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Vec::new());
        }
        text.split(',').filter(|item| !item.is_empty()).map(str::parse).collect()
    }

    /// Reads a `--gpus` list: `4` or `h100:2,a100:1`.
    pub fn parse_gpu_list(text: &str) -> Result<Vec<Self>, ParseError> {
        let gpus = |item: &str| match item.strip_prefix("gpu:") {
            Some(_) => item.parse(),
            None => format!("{GPU}:{item}").parse(),
        };
        text.split(',').map(gpus).collect()
    }
}

const SUFFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];

/// Reads a count that may end in K, M, G, T or P.
pub fn parse_count(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].to_ascii_uppercase();
    let power = SUFFIXES.iter().position(|known| *known == unit)?;
    digits::<u64>(number)?.checked_mul(1 << (10 * power))
}

/// Writes a count with the largest suffix that is exact.
pub fn format_count(count: u64) -> String {
    let power = (count.trailing_zeros() as usize / 10).min(SUFFIXES.len() - 1) * usize::from(count > 0);
    format!("{}{}", count >> (10 * power), SUFFIXES[power])
}

/// Reads `[gres/]NAME[:TYPE][:COUNT]`; the count is 1 if left out and may end in K, M, G, T or P.
impl FromStr for Gres {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new("generic resource", text, "expected NAME[:TYPE][:COUNT]");
        let bare = ["gres/", "gres:"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        let parts: Vec<_> = bare.split([':', '=']).collect();
        let (name, kind, count) = match parts[..] {
            _ if parts.contains(&"") => return Err(invalid()),
            // Written out, such a name would read back as the prefix.
            [name, ..] if name == "gres" || name.starts_with("gres/") => return Err(invalid()),
            [name] => (name, None, 1),
            [name, last] => parse_count(last).map_or((name, Some(last), 1), |count| (name, None, count)),
            [name, kind, count] => (name, Some(kind), parse_count(count).ok_or_else(invalid)?),
            _ => return Err(invalid()),
        };
        Ok(Self { name: name.into(), kind: kind.map(Into::into), count })
    }
}

impl fmt::Display for Gres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.label(), self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_and_count_are_optional() {
        let list = Gres::parse_list("gpu,gpu:3,gres/gpu:h100,gpu:1g.10gb:2,scratch:2K").unwrap();
        let shown: Vec<_> = list.iter().map(ToString::to_string).collect();
        assert_eq!(shown, ["gpu:1", "gpu:3", "gpu:h100:1", "gpu:1g.10gb:2", "scratch:2048"]);
        assert_eq!(Gres::parse_gpu_list("h100:4").unwrap(), [Gres::gpus(Some("h100"), 4)]);
        assert!("gpu:h100:many".parse::<Gres>().is_err() && "gpu:".parse::<Gres>().is_err());
    }

    #[test]
    fn a_count_is_written_with_the_largest_exact_suffix() {
        assert_eq!([0, 1000, 3072, 4 << 30, 1 << 63].map(format_count), ["0", "1000", "3K", "4G", "8192P"]);
    }
}
