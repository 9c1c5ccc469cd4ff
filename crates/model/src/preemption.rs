//! How a job gives way to another.

word_enum!(
    /// One word of a `PreemptMode`.
    PreemptMode, "preempt mode" {
    Off = "OFF",
    Cancel = "CANCEL",
    Requeue = "REQUEUE",
    Suspend = "SUSPEND",
    Gang = "GANG",
    Within = "WITHIN",
    Priority = "PRIORITY",
});
