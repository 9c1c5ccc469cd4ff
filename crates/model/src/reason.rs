//! Slurm's `Reason`: why a job waits, or why it ended as it did.

use std::borrow::Cow;

word_enum!(
    #[derive(Default)]
    Reason, "reason" {
    #[default]
    None = "None",
    Resources = "Resources",
    Priority = "Priority",
    Dependency = "Dependency",
    DependencyNeverSatisfied = "DependencyNeverSatisfied",
    BeginTime = "BeginTime",
    JobHeldUser = "JobHeldUser",
    JobHeldAdmin = "JobHeldAdmin",
    RequeuedHeld = "job requeued in held state",
    LaunchFailedHeld = "launch failed requeued held",
    JobHoldMaxRequeue = "JobHoldMaxRequeue",
    JobArrayTaskLimit = "JobArrayTaskLimit",
    PartitionDown = "PartitionDown",
    PartitionInactive = "PartitionInactive",
    PartitionNodeLimit = "PartitionNodeLimit",
    PartitionTimeLimit = "PartitionTimeLimit",
    PartitionConfig = "PartitionConfig",
    BadConstraints = "BadConstraints",
    ReqNodeNotAvail = "ReqNodeNotAvail",
    NodesUnavailable =
        "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
    InvalidAccount = "InvalidAccount",
    InvalidQos = "InvalidQOS",
    QosNotAllowed = "QOSNotAllowed",
    QosUsageThreshold = "QOSUsageThreshold",
    Licenses = "Licenses",
    /// Slurm has a name for each limit and TRES, which the view of the job carries.
    Limit = "Limit",
    Prolog = "Prolog",
    NonZeroExitCode = "NonZeroExitCode",
    RaisedSignal = "RaisedSignal",
    JobLaunchFailure = "JobLaunchFailure",
    TimeLimit = "TimeLimit",
    Deadline = "DeadLine",
    NodeDown = "NodeDown",
    OutOfMemory = "OutOfMemory",
    InactiveLimit = "InactiveLimit",
    Reservation = "Reservation",
    ReservationDeleted = "ReservationDeleted",
});

impl Reason {
    /// As squeue shows it, given the words that the job's view has beside it. Some take the name's place.
    pub fn with(self, words: &str) -> Cow<'_, str> {
        match words {
            "" => self.name().into(),
            _ if matches!(self, Self::Limit | Self::QosNotAllowed | Self::PartitionConfig) => words.into(),
            _ => format!("{self}{words}").into(),
        }
    }
}
