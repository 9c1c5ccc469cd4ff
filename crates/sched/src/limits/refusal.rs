//! The limit that holds a job, with its numbers.

use std::fmt;
use std::sync::Arc;

use sluice_model::accounts::LimitName;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::TimeLimit;
use sluice_model::tres::{GPU, format_megabytes};

/// What a limit is set on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Setter {
    Qos(String),
    Association { account: String, user: Option<String> },
}

/// The amounts are in the limit's own unit: jobs, minutes, a TRES (memory in megabytes) or TRES-minutes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LimitRefusal {
    pub limit: LimitName,
    /// Empty unless the limit is by TRES.
    pub tres: Arc<str>,
    pub set_on: Arc<Setter>,
    /// With `LimitFactor` and `Relative` applied.
    pub bound: u64,
    /// By the other jobs under the limit; for a budget, what is spent and promised.
    pub in_use: u64,
    pub asked: u64,
}

/// The words that Slurm builds its reasons from, for one kind of TRES.
struct Words {
    short: &'static str,
    long: &'static str,
    /// Some reasons end in "Limit" only for CPUs, and some for nodes too.
    cpu_ending: &'static str,
    node_ending: &'static str,
}

fn words(tres: &str) -> Words {
    let kind = tres.split('/').next().unwrap_or(tres);
    let (short, long) = match kind {
        "cpu" => ("Cpu", "Cpu"),
        "mem" => ("Mem", "Memory"),
        "node" => ("Node", "Node"),
        "billing" => ("Billing", "Billing"),
        "energy" => ("Energy", "Energy"),
        "gres" => ("GRES", "GRES"),
        "license" => ("License", "License"),
        _ => ("Unknown", "Unknown"),
    };
    let ending = |has_one: bool| if has_one { "Limit" } else { "" };
    Words {
        short,
        long,
        cpu_ending: ending(kind == "cpu"),
        node_ending: ending(matches!(kind, "cpu" | "node")),
    }
}

impl LimitRefusal {
    /// Whether the job would pass the limit even if it were the only one.
    pub fn is_permanent(&self) -> bool {
        self.asked > self.bound || self.limit == LimitName::MinTresPerJob
    }

    /// Slurm's `Reason`, such as `QOSMaxGRESPerUser`.
    pub fn reason(&self) -> String {
        use LimitName::*;
        let Words { short, long, cpu_ending, node_ending } = words(&self.tres);
        let (on, tres) =
            if matches!(*self.set_on, Setter::Qos(_)) { ("QOS", long) } else { ("Assoc", short) };
        let capital = if tres == "Cpu" { "CPU" } else { tres };
        match self.limit {
            GrpJobs | GrpSubmitJobs | GrpWall | MaxJobs | MaxJobsPerUser => {
                format!("{on}{}Limit", self.limit)
            }
            MaxSubmitJobs => "AssocMaxSubmitJobLimit".into(),
            MaxSubmitJobsPerUser => "QOSMaxSubmitJobPerUserLimit".into(),
            MaxWall => format!("{on}MaxWallDurationPerJobLimit"),
            GrpTres if short == "Mem" => format!("{on}GrpMemLimit"),
            GrpTres => format!("{on}Grp{tres}{node_ending}"),
            GrpTresMins => format!("{on}Grp{capital}Minutes{cpu_ending}"),
            GrpTresRunMins => format!("{on}Grp{capital}RunMinutes{cpu_ending}"),
            MaxTresPerJob => format!("{on}Max{tres}PerJob{node_ending}"),
            MaxTresMinsPerJob => format!("{on}Max{tres}MinutesPerJob{cpu_ending}"),
            MaxTresPerNode if matches!(tres, "Node" | "License") => format!("{on}MaxUnknownPerNode"),
            MaxTresPerNode => format!("{on}Max{tres}PerNode"),
            MaxTresPerUser => format!("QOSMax{tres}PerUser{node_ending}"),
            MaxTresPerAccount => format!("Max{tres}PerAccount"),
            MaxTresRunMinsPerAccount => format!("Max{tres}RunMinsPerAccount"),
            MaxTresRunMinsPerUser => format!("Max{tres}RunMinsPerUser"),
            MinTresPerJob if tres == "Cpu" => "QOSMinCpuNotSatisfied".into(),
            MinTresPerJob => format!("QOSMin{tres}"),
            other => other.name().into(),
        }
    }

    /// How a submission is refused for it. Tools look for the reason in the first line.
    pub fn rejection(&self) -> Rejection {
        RejectionKind::AccountingPolicy.because(format!("{}: {self}", self.reason()))
    }

    /// An amount in the limit's unit: `8 GPUs`, `4:00:00`, `600 CPU-minutes`.
    pub fn amount(&self, count: u64) -> String {
        let is_over_time = self.limit.name().contains("Mins");
        let unit = match &*self.tres {
            "" if matches!(self.limit, LimitName::MaxWall | LimitName::GrpWall) => {
                return TimeLimit(count.try_into().unwrap_or(u32::MAX)).to_string();
            }
            "mem" if !is_over_time => return format!("{} of memory", format_megabytes(count)),
            "" => "job".into(),
            "mem" => "MB".into(),
            "cpu" => "CPU".into(),
            "billing" => "billing unit".into(),
            GPU => "GPU".into(),
            other => match other.split_once('/') {
                Some(("license", name)) => format!("{name} licence"),
                Some((_, name)) => {
                    name.strip_prefix("gpu:").map_or(name.into(), |kind| format!("{kind} GPU"))
                }
                None => other.to_string(),
            },
        };
        format!(
            "{count} {unit}{}{}",
            if is_over_time { "-minute" } else { "" },
            if count == 1 { "" } else { "s" }
        )
    }
}

impl fmt::Display for Setter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qos(name) => write!(f, "QOS {name}"),
            Self::Association { account, user: None } => write!(f, "account {account}"),
            Self::Association { account, user: Some(user) } => write!(f, "user {user} in account {account}"),
        }
    }
}

/// `MaxTRESPerUser on QOS prod is 8 GPUs, with 6 GPUs in use, and the job asks for 4 GPUs`
impl fmt::Display for LimitRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} is {}", self.limit, self.set_on, self.amount(self.bound))?;
        if self.in_use > 0 {
            let state = match self.limit {
                LimitName::GrpTresMins | LimitName::GrpWall => "spent or promised",
                name if name.name().contains("Submit") => "queued or running",
                _ if self.tres.is_empty() => "running",
                _ => "in use",
            };
            write!(f, ", with {} {state}", self.amount(self.in_use))?;
        }
        match self.asked {
            1 if self.limit.name().contains("Jobs") => Ok(()),
            0 if self.limit != LimitName::MinTresPerJob => Ok(()),
            asked if self.limit.name().contains("Jobs") => write!(f, ", and this would add {asked}"),
            // An amount for all time is too large to mean anything.
            u64::MAX => f.write_str(", and the job has no time limit"),
            asked => write!(f, ", and the job asks for {}", self.amount(asked)),
        }
    }
}

/// A job's fair-share factor is below the `UsageThreshold` of its QOS. Both are in millionths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BelowThreshold {
    pub qos: String,
    pub factor: u32,
    pub threshold: u32,
}

impl fmt::Display for BelowThreshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [threshold, factor] = [self.threshold, self.factor].map(|millionths| f64::from(millionths) / 1e6);
        write!(
            f,
            "UsageThreshold on QOS {} is {threshold}, and the job's fair-share factor is {factor}",
            self.qos
        )
    }
}
