//! What a command and a step's supervisor say to each other, over the link that the command opens to
//! each of the step's peers.
//!
//! | Purpose | The command sends | The node answers |
//! |---|---|---|
//! | launch | `ReservePort` if it wants one, then `Launch` | `Port`; `Started`, `TaskEnded` for each task, `Done` |
//! | attach | `Attach` | `Started`, the latest output, and then as for a launch |
//! | measure | `Measure` | `Measured`, `Done` |
//! | broadcast | for each file `File`, `FileData`..., `FileEnd` | `FileWritten` for each |
//!
//! Both ends always read. Task input and output each have a window instead, so that a task or a reader
//! that has stalled holds up no signal and no exit status. When the link of a launch closes before
//! `Done`, the supervisor kills the step.

use bytes::Bytes;

use crate::binding::{CpuBind, GpuBind, MemoryBind};
use crate::index_set::IndexSet;
use crate::launch_settings::Mpi;
use crate::signal::{ExitStatus, Signal};
use crate::spec::{OpenMode, ProcessContext};
use crate::statistics::TaskStatistics;
use crate::step::Credential;
use crate::time::Timestamp;

/// The most data in one `Input`, `Output` or `FileData`, and so the longest line that is kept whole.
pub const CHUNK_BYTES: usize = 64 << 10;
/// Neither end sends task data while this much of it is unanswered by `OutputTaken` or `InputTaken`.
pub const WINDOW_BYTES: usize = 512 << 10;

/// Opens a link. It is sent in the clear, so that the agent can choose who gets the connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Greeting {
    pub credential: Credential,
    pub peer: u32,
    /// By the permit's key, so that a node that has seen the credential cannot use it on another.
    pub signature: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToNode {
    /// Find a free TCP port, and keep it from others for as long as the step runs.
    ReservePort,
    Launch(Box<TaskLaunch>),
    /// What another peer has said in [`FromNode::Resolved`], for a launch that `awaits_digest`.
    Resolved(String),
    Attach(Attachment),
    /// For every task on the node that reads from this command.
    Input(Bytes),
    EndOfInput,
    /// This many bytes of `Output` have been written.
    OutputTaken(u32),
    /// For every process of the step on the node.
    Signal(Signal),
    Resize(WindowSize),
    /// SIGCONT and SIGTERM, and SIGKILL after `KillWait`.
    Terminate,
    Gathered(Gathered),
    /// From the peer that it names.
    Letter(Letter),
    Measure,
    File(FileHeader),
    FileData(Bytes),
    FileEnd,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FromNode {
    Port(u32),
    /// The digest that the image's tag stands for, which the other peers are then given. It is empty if the
    /// node has not learned it.
    Resolved(String),
    Started(Started),
    Output(Output),
    /// This many bytes of `Input` have been passed on, or dropped since no task reads them.
    InputTaken(u32),
    /// Sent at once: the task's last output may follow.
    TaskEnded(TaskEnded),
    /// A line for the user, such as why a program could not be run or that the step was cancelled.
    Notice(String),
    Gather(Gather),
    /// For the peer that it names.
    Letter(Letter),
    /// A task has asked for the whole step to end, as `MPI_Abort` does.
    Abort(Abort),
    Measured(Box<Measurement>),
    FileWritten,
    /// The last, in place of `Done`: what was asked for cannot be done, for this reason.
    Failed(String),
    /// The last: no process of the step is left on the node, and all its output has been sent.
    Done,
}

/// Where one of the tasks' standard streams leads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Route {
    /// To the command.
    #[default]
    Client,
    /// To the command for this rank, and nowhere for the others.
    Rank(u32),
    Nowhere,
    /// To a file that the node opens as the user. It is a pattern, and may be relative.
    File(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WindowSize {
    pub rows: u32,
    pub columns: u32,
    pub width_pixels: u32,
    pub height_pixels: u32,
}

/// `--pty`: a terminal for all three streams of one task. Its output comes as standard output.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Terminal {
    pub rank: u32,
    pub size: WindowSize,
    /// Those of the user's terminal, if there is one.
    pub modes: Option<TerminalModes>,
}

/// The fields of Linux's `termios`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TerminalModes {
    pub input: u32,
    pub output: u32,
    pub local: u32,
    pub characters: Bytes,
}

/// A rank's own command, from `--multi-prog`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RankCommand {
    pub rank: u32,
    pub arguments: Vec<Bytes>,
}

/// How to start a step's tasks on one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskLaunch {
    /// The arguments begin with the program. The environment describes the job and the step, and the node
    /// adds what differs between nodes and tasks.
    pub context: ProcessContext,
    pub commands: Vec<RankCommand>,
    /// Absolute.
    pub work_dir: Bytes,
    pub input: Route,
    pub output: Route,
    pub error: Route,
    pub open_mode: Option<OpenMode>,
    /// Lines that the node writes to files begin with their rank. The command labels the rest.
    pub label: bool,
    /// Output is sent as it comes, and not in whole lines.
    pub unbuffered: bool,
    pub terminal: Option<Terminal>,
    pub cpu_bind: CpuBind,
    pub gpu_bind: GpuBind,
    pub memory_bind: MemoryBind,
    /// The user's own, which run beside the site's.
    pub task_prolog: Option<String>,
    pub task_epilog: Option<String>,
    pub mpi: Mpi,
    /// `--torch`: set the variables of `torch.distributed` that differ between nodes and tasks.
    pub torch: bool,
    /// A task has ended only once its descendants have.
    pub wait_for_children: bool,
    /// Another peer resolves its image's tag, so that all run the same image.
    pub awaits_digest: bool,
}

/// What sattach wants of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attachment {
    /// The one rank that its input is for, if not for all.
    pub input_rank: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Started {
    /// In order of rank.
    pub pids: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    Output,
    Error,
}

/// Whole lines, unless a line is longer than a chunk, the stream has ended, or the step is unbuffered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    pub rank: u32,
    pub stream: Stream,
    pub data: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskEnded {
    pub rank: u32,
    /// A program that could not be run exits with the error's number.
    pub exit: ExitStatus,
    pub out_of_memory: bool,
}

/// One peer's part in a collective of PMI or PMIx. Once all have sent theirs, each gets [`Gathered`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gather {
    /// Tells collectives apart. Those with one tag complete in the order that they were sent.
    pub tag: Bytes,
    pub peers: IndexSet,
    pub data: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gathered {
    pub tag: Bytes,
    /// In order of peer.
    pub data: Vec<Bytes>,
}

/// A message between two peers' MPI servers, which srun passes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    pub peer: u32,
    pub data: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Abort {
    pub rank: u32,
    pub code: u32,
    pub text: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Measurement {
    /// `None` if the site gathers no usage.
    pub statistics: Option<TaskStatistics>,
    pub pids: Vec<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileHeader {
    /// Absolute.
    pub path: String,
    pub mode: u32,
    pub size: u64,
    pub overwrite: bool,
    /// It is a folder, as for a program's libraries. Nothing follows its header.
    pub make_folder: bool,
    /// Each `FileData` is an LZ4 block, after its original size.
    pub compressed: bool,
    /// These two with `--preserve`.
    pub accessed: Option<Timestamp>,
    pub modified: Option<Timestamp>,
}
