//! What can go wrong in a run, and the cluster that it goes wrong in.

use std::sync::Arc;

use fastrand::Rng;
use sluice_config::Config;

macro_rules! faults {
    ($($fault:ident = $name:literal),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($fault),* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$fault),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$fault => $name),* }
            }
        }
    };
}

faults! {
    StreamBreaks = "a node's stream breaks",
    StreamStalls = "a node's stream stalls",
    NodeCutOff = "a node is cut off",
    AllCutOff = "every node is cut off",
    RequestLost = "a request is lost",
    RequestLate = "a request is late",
    AnswerLost = "an answer is lost",
    CallBreaks = "the call of an srun or salloc breaks",
    CommandKilled = "an srun or salloc is killed",
    PermitRepeated = "a permit is shown again",
    DeathBeforeCommit = "the controller dies before a commit",
    DeathAfterCommit = "the controller dies after a commit",
    DeathAmidOrders = "the controller dies amid its orders",
    CommitFails = "a commit fails",
    CommitSeemsToFail = "a commit succeeds and seems to fail",
    FreezeWithOrders = "the controller freezes with orders in hand, and is replaced",
    ControllerKilled = "the controller is killed",
    ControllerFrozen = "the controller is frozen",
    ControllerReplaced = "the controller is replaced while it runs",
    AgentKilled = "an agent is killed",
    AgentKilledAmidWrites = "an agent is killed between two of its effects",
    Reboot = "a node reboots",
    SpoolLost = "a spool is lost in a reboot",
    SpoolGoesBack = "a spool goes back in time in a reboot",
    SupervisorVanishes = "a supervisor vanishes",
    LaunchFails = "a launch, prolog or epilog fails",
    BooksAway = "dbd is away",
    DeliveryLate = "a delivery to dbd is late",
    ClockJumps = "a clock jumps",
}

impl Fault {
    pub const OF_A_COMMIT: [Self; 6] = [
        Self::DeathBeforeCommit,
        Self::DeathAfterCommit,
        Self::DeathAmidOrders,
        Self::CommitFails,
        Self::CommitSeemsToFail,
        Self::FreezeWithOrders,
    ];
}

/// A model's misbehaviour that no daemon could make up for. It shows that the rules notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    StoreDropsJobs,
    RetryDrawsNewId,
    LostSpoolKeepsIncarnation,
    KilledProcessLives,
    BooksSkipEntries,
    ScriptsNeverEnd,
}

#[derive(Debug, Clone, Copy)]
pub struct Script {
    pub steps: u32,
    /// Whether the story of the run is kept.
    pub is_told: bool,
    /// The one fault of the run, and the number of its commit, in place of drawn ones.
    pub only: Option<(Fault, u64)>,
    pub sabotage: Option<Sabotage>,
}

impl Script {
    pub fn of(steps: u32) -> Self {
        Self { steps, is_told: false, only: None, sabotage: None }
    }
}

pub const GPUS: u64 = 4;
pub const LICENSES: &str = "nim:2";

pub fn draw_config(rng: &mut Rng) -> (String, Arc<Config>) {
    let mut text = format!(
        "AccountingStorageType=accounting_storage/slurmdbd GresTypes=gpu DefMemPerCPU=100 Licenses={LICENSES}\n\
         SlurmdTimeout={} KillWait={} MinJobAge={} ReturnToService={} InactiveLimit=30\n\
         NodeName=n[1-{}] CPUs=8 RealMemory=8000 Gres=gpu:{GPUS}\n\
         PartitionName=main Nodes=ALL Default=YES\nPartitionName=urgent Nodes=ALL PriorityTier=2\n",
        rng.u32(15..=60),
        rng.u32(1..=5),
        rng.u32(10..=300),
        rng.u32(0..=2),
        rng.u32(2..=5),
    );
    let choices: [&[&str]; 6] = [
        &[
            "",
            "Prolog=/prolog",
            "Prolog=/prolog PrologFlags=Alloc",
            "PrologFlags=Contain,Serial Prolog=/prolog",
        ],
        &["", "Epilog=/epilog"],
        &["", "", "PrologSlurmctld=/prolog EpilogSlurmctld=/epilog"],
        &[
            "",
            "PreemptType=preempt/partition_prio PreemptMode=REQUEUE",
            "PreemptType=preempt/partition_prio PreemptMode=CANCEL",
        ],
        &["", "", "SchedulerType=sched/builtin"],
        &["", "PriorityType=priority/multifactor PriorityWeightAge=1000 PriorityWeightJobSize=100"],
    ];
    choices.iter().for_each(|lines| text += &format!("{}\n", lines[rng.usize(..lines.len())]));
    let config = Config::from_text(&text).expect("every choice makes a sound slurm.conf");
    (text, config.into())
}
