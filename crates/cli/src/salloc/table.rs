//! salloc's options.

use crate::allocation::table::{Variables, job_options};
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[: OPTIONS]... [COMMAND [ARGUMENT...]]",
    after_help: "The command, or else your shell, runs on this host, and srun starts steps in the allocation from \
                 there. The allocation ends when the command does. A lone : starts the next component of a \
                 heterogeneous job.\n\nExample:\n  salloc --nodes=2 --gpus-per-node=8 --time=1:00:00",
    operand_ends_options: true,
    usage_status: 255,
    ..Syntax::new("salloc", "Hold an allocation while a command or shell runs", OPTIONS)
};

type O = OptionSpec;

pub const OPTIONS: &[OptionSpec] = job_options!(OWN, VARIABLES);

#[rustfmt::skip]
const OWN: &[OptionSpec] = &[
    O::optional("immediate", "SECONDS", "Give up unless the job starts at once, or within this time").short('I')
        .env(&["SALLOC_IMMEDIATE"]),
    O::flag("no-shell", "Run nothing, and leave the allocation until it is cancelled or out of time"),
    O::optional("kill-command", "SIGNAL", "Signal the command if the allocation is revoked; TERM by default")
        .short('K').env(&["SALLOC_KILL_CMD"]),
    O::flag("bell", "Ring the terminal's bell when the job starts, however short the wait").env(&["SALLOC_BELL"]),
    O::flag("no-bell", "Do not ring it after a wait of ten seconds").env(&["SALLOC_NO_BELL"]),
    O::value("signal", "SIGNAL[@SECONDS]", "Signal the steps this long before the limit").env(&["SALLOC_SIGNAL"]),
    O::value("wait-all-nodes", "0|1", "Wait for nodes to boot").env(&["SALLOC_WAIT_ALL_NODES"])
        .not_needed("a job always waits for all its nodes"),

    O::optional("x11", "NODES", "X11 forwarding").unsupported(),
];

const VARIABLES: Variables = &[
    ("partition", &["SALLOC_PARTITION"]),
    ("account", &["SALLOC_ACCOUNT"]),
    ("qos", &["SALLOC_QOS"]),
    ("wckey", &["SALLOC_WCKEY"]),
    ("clusters", &["SLURM_CLUSTERS", "SALLOC_CLUSTERS"]),
    ("gres", &["SALLOC_GRES"]),
    ("gpus", &["SALLOC_GPUS"]),
    ("gpus-per-node", &["SALLOC_GPUS_PER_NODE"]),
    ("gpus-per-task", &["SALLOC_GPUS_PER_TASK"]),
    ("cpus-per-gpu", &["SALLOC_CPUS_PER_GPU"]),
    ("mem-per-gpu", &["SALLOC_MEM_PER_GPU"]),
    ("tres-per-task", &["SALLOC_TRES_PER_TASK"]),
    ("threads-per-core", &["SALLOC_THREADS_PER_CORE"]),
    ("hint", &["SLURM_HINT", "SALLOC_HINT"]),
    ("overcommit", &["SALLOC_OVERCOMMIT"]),
    ("mem", &["SALLOC_MEM_PER_NODE"]),
    ("mem-per-cpu", &["SALLOC_MEM_PER_CPU"]),
    ("constraint", &["SALLOC_CONSTRAINT"]),
    ("exclusive", &["SALLOC_EXCLUSIVE"]),
    ("spread-job", &["SALLOC_SPREAD_JOB"]),
    ("use-min-nodes", &["SALLOC_USE_MIN_NODES"]),
    ("switches", &["SALLOC_REQ_SWITCH"]),
    ("time", &["SALLOC_TIMELIMIT"]),
    ("delay-boot", &["SALLOC_DELAY_BOOT"]),
    ("no-kill", &["SALLOC_NO_KILL"]),
    ("gpu-bind", &["SALLOC_GPU_BIND"]),
    ("tres-bind", &["SALLOC_TRES_BIND"]),
    ("mem-bind", &["SALLOC_MEM_BIND"]),
    ("verbose", &["SALLOC_DEBUG"]),
    ("acctg-freq", &["SALLOC_ACCTG_FREQ"]),
    ("bb", &["SALLOC_BURST_BUFFER"]),
    ("container", &["SALLOC_CONTAINER"]),
    ("container-id", &["SALLOC_CONTAINER_ID"]),
    ("core-spec", &["SALLOC_CORE_SPEC"]),
    ("gpu-freq", &["SALLOC_GPU_FREQ"]),
    ("gpus-per-socket", &["SALLOC_GPUS_PER_SOCKET"]),
    ("gres-flags", &["SALLOC_GRES_FLAGS"]),
    ("network", &["SALLOC_NETWORK"]),
    ("profile", &["SALLOC_PROFILE"]),
    ("reservation", &["SALLOC_RESERVATION"]),
    ("segment", &["SALLOC_SEGMENT_SIZE"]),
    ("thread-spec", &["SALLOC_THREAD_SPEC"]),
    ("container-type", &["SALLOC_CONTAINER_TYPE"]),
];

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--account --acctg-freq --bb --bbf --begin --bell --chdir --cluster-constraint --clusters --comment
         --consolidate-segments --constraint --container --container-id --container-type --contiguous
         --core-spec --cores-per-socket --cpu-freq --cpus-per-gpu --cpus-per-task --deadline --delay-boot
         --dependency --distribution --exclude --exclusive --extra --extra-node-info --gpu-bind --gpu-freq
         --gpus --gpus-per-node --gpus-per-socket --gpus-per-task --gres --gres-flags --help --hint --hold
         --immediate --job-name --kill-command --licenses --mail-type --mail-user --mcs-label --mem
         --mem-bind --mem-per-cpu --mem-per-gpu --mem-update --mincpus --network --nice --no-bell --no-kill
         --no-shell --nodefile --nodelist --nodes --ntasks --ntasks-per-core --ntasks-per-gpu
         --ntasks-per-node --ntasks-per-socket --oom-kill-step --overcommit --oversubscribe --partition
         --prefer --priority --profile --qos --quiet --reboot --reservation --resources --resv-ports
         --segment --signal --sockets-per-node --spread-job --spread-segments --stepmgr --switches
         --thread-spec --threads-per-core --time --time-min --tmp --tres-bind --tres-per-task --usage
         --use-min-nodes --verbose --version --wait-all-nodes --wckey --x11",
    );
}
