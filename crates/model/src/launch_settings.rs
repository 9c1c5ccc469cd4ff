//! The part of slurm.conf that srun, salloc and sbcast follow. They get it from the controller.

word_enum!(
    /// `--mpi`
    #[derive(Default)]
    Mpi, "MPI type" {
    #[default]
    None = "none",
    Pmi2 = "pmi2",
    Pmix = "pmix" | "pmix_v2" | "pmix_v3" | "pmix_v4" | "pmix_v5" | "pmix_v6",
});

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LaunchSettings {
    /// `MpiDefault`
    pub mpi: Mpi,
    /// `TreeWidth`: the most nodes being contacted at once.
    pub width: u32,
    pub kill_on_bad_exit: bool,
    /// `WaitTime`; zero waits for ever.
    pub wait_seconds: u32,
    pub kill_wait_seconds: u32,
    pub message_timeout_seconds: u32,
    /// `SlurmdTimeout`: how long a link may go without an answer from the other host.
    pub silence_seconds: u32,
    pub srun_prolog: Option<String>,
    pub srun_epilog: Option<String>,
    /// `InteractiveStepOptions`, under `LaunchParameters=use_interactive_step`.
    pub interactive_step: Option<String>,
    /// `LaunchParameters=test_exec`
    pub test_executable: bool,
    /// `BcastParameters=DestDir`
    pub broadcast_folder: Option<String>,
    /// `BcastParameters=Compression`
    pub broadcast_compressed: bool,
    /// `BcastParameters=send_libs`
    pub broadcast_libraries: bool,
    /// `BcastExclude`
    pub broadcast_excluded: Vec<String>,
}
