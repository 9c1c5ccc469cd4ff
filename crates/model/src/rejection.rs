//! Why the cluster refused a request.

use std::fmt;

word_enum!(
    /// Each is named with the words that Slurm uses, since clients match on them.
    RejectionKind, "rejection" {
    AccessDenied = "Access/permission denied",
    InvalidUser = "Invalid user id",
    InvalidJobId = "Invalid job id specified",
    AlreadyDone = "Job/step already completing or completed",
    AlreadyFinished = "Job has already finished",
    JobPending = "Job is pending execution",
    JobNotPending = "Job is no longer pending execution",
    JobNotRunning = "Job is not running",
    JobNotSuspended = "Job is not suspended",
    Disabled = "Requested operation is presently disabled",
    InvalidPartition = "Invalid partition name specified",
    NoDefaultPartition = "No partition specified or system default partition",
    PartitionUnavailable = "Required partition not available (inactive or drain)",
    PartitionInUse = "Partition is in use",
    GroupNotPermitted = "User's group not permitted to use this partition",
    InvalidNodeName = "Invalid node name specified",
    InvalidNodeState = "Invalid node state specified",
    InvalidNodeCount = "Node count specification invalid",
    NodeConfigUnavailable = "Requested node configuration is not available",
    TooManyCpus = "More processors requested than permitted",
    InvalidMemory = "Memory required by task is not available",
    InvalidGres = "Invalid generic resource (gres) specification",
    InvalidFeature = "Invalid feature specification",
    InvalidTimeLimit = "Requested time limit is invalid (missing or exceeds some limit)",
    InvalidQos = "Invalid qos specification",
    InvalidAccount = "Invalid account or account/partition combination specified",
    PartitionAssociation = "Multiple partition job request not supported when a partition is set in the association",
    InvalidWcKey = "Invalid wckey specification",
    InvalidLicenses = "Invalid license specification",
    AccountingPolicy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    InvalidDataset = "Invalid dataset specification",
    InvalidArray = "Invalid job array specification",
    InvalidDependency = "Job dependency problem",
    CircularDependency = "Circular job dependency",
    TooLarge = "Pathname of a file, directory or other parameter too long",
    InvalidConfiguration = "Invalid configuration",
    InvalidRequest = "Invalid request",
    StepLimit = "Step limit reached for this job",
    PortsBusy = "Requested ports are in use",
    InvalidDistribution = "Requested task distribution is not valid for this job",
    InvalidTaskCount = "Task count specification invalid",
    TooManyThreads = "Cannot request more threads per core than the job allocation",
    InsufficientGres = "Insufficient GRES available in allocation",
    TooManyPorts = "Requires more ports than can be reserved",
    BatchOnly = "Only batch jobs are accepted or processed",
    NoScript = "Job script not specified",
    LoneComponent = "Operation not permitted on individual component of heterogeneous job",
    QueueFull = "Resource temporarily unavailable",
    StorageFailed = "I/O error writing the controller's state",
    InvalidReservation = "Requested reservation is invalid",
    ReservationDenied = "Access denied to requested reservation",
    ReservationInUse = "Requested reservation is in use",
    ReservationOverlap = "Requested reservation overlaps with another reservation",
    ReservationExists = "Duplicate reservation name",
    ReservationEmpty = "Reservation request lacks users, groups or accounts",
    ReservationStarted = "Reservation already started",
    NotSkippable = "Reservation given is not skipable, try deleting instead",
    CoreReservation = "Core-based reservation can not be updated",
    NodesBusy = "Requested nodes are busy",
    InvalidTime = "Invalid time specified",
    InvalidGroup = "Invalid group id",
    NotSupported = "Requested operation not supported on this system",
    Other = "Unspecified error",
    MissingTimeLimit = "Time limit specification required, but not provided",
    MissingSize = "Job size specification needs to be provided",
});

/// The refusals whose number and constant in Slurm are known to REST clients and submit rules.
pub const SLURM_ERRORS: [(RejectionKind, i32, &str); 18] = [
    (RejectionKind::Other, -1, "ERROR"),
    (RejectionKind::InvalidPartition, 2000, "ESLURM_INVALID_PARTITION_NAME"),
    (RejectionKind::AccessDenied, 2002, "ESLURM_ACCESS_DENIED"),
    (RejectionKind::InvalidNodeCount, 2006, "ESLURM_INVALID_NODE_COUNT"),
    (RejectionKind::MissingSize, 2008, "ESLURM_JOB_MISSING_SIZE_SPECIFICATION"),
    (RejectionKind::InvalidUser, 2010, "ESLURM_USER_ID_MISSING"),
    (RejectionKind::NodeConfigUnavailable, 2014, "ESLURM_REQUESTED_NODE_CONFIG_UNAVAILABLE"),
    (RejectionKind::InvalidJobId, 2017, "ESLURM_INVALID_JOB_ID"),
    (RejectionKind::InvalidNodeName, 2018, "ESLURM_INVALID_NODE_NAME"),
    (RejectionKind::AlreadyDone, 2021, "ESLURM_ALREADY_DONE"),
    (RejectionKind::InvalidFeature, 2029, "ESLURM_INVALID_FEATURE"),
    (RejectionKind::InvalidAccount, 2045, "ESLURM_INVALID_ACCOUNT"),
    (RejectionKind::InvalidLicenses, 2048, "ESLURM_INVALID_LICENSES"),
    (RejectionKind::AccountingPolicy, 2050, "ESLURM_ACCOUNTING_POLICY"),
    (RejectionKind::InvalidTimeLimit, 2051, "ESLURM_INVALID_TIME_LIMIT"),
    (RejectionKind::InvalidQos, 2066, "ESLURM_INVALID_QOS"),
    (RejectionKind::InvalidGres, 2072, "ESLURM_INVALID_GRES"),
    (RejectionKind::MissingTimeLimit, 8000, "ESLURM_MISSING_TIME_LIMIT"),
];

/// Slurm's words for a refusal, and ours for its cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub kind: RejectionKind,
    /// May be empty.
    pub detail: String,
}

impl RejectionKind {
    pub fn slurm_number(self) -> i32 {
        SLURM_ERRORS.iter().find(|(kind, ..)| *kind == self).map_or(-1, |(_, number, _)| *number)
    }

    pub fn because(self, detail: impl Into<String>) -> Rejection {
        Rejection { kind: self, detail: detail.into() }
    }
}

impl From<RejectionKind> for Rejection {
    fn from(kind: RejectionKind) -> Self {
        kind.because("")
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.kind),
            detail => write!(f, "{}: {detail}", self.kind),
        }
    }
}

impl std::error::Error for Rejection {}
