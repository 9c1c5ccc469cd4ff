//! sbatch's options.

use crate::allocation::table::{Variables, job_options};
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[: OPTIONS]... [SCRIPT [ARGUMENT...]]",
    after_help: "The script is read from standard input if none is named. Its opening comments may hold options \
                 too, on lines that start with #SBATCH. The command line overrides the environment, which \
                 overrides the script. A lone :, or the line #SBATCH hetjob, starts the next component of a \
                 heterogeneous job.\n\nExample:\n  sbatch --gres=gpu:h100:4 --cpus-per-task=16 --time=2-0 train.sh",
    operand_ends_options: true,
    usage_status: 255,
    ..Syntax::new("sbatch", "Submit a batch script", OPTIONS)
};

type O = OptionSpec;

pub const OPTIONS: &[OptionSpec] = job_options!(OWN, VARIABLES);

#[rustfmt::skip]
const OWN: &[OptionSpec] = &[
    O::flag("parsable", "Print only the job's id"),
    O::flag("wait", "Return when the job ends, with its exit code").short('W').env(&["SBATCH_WAIT"]),
    O::flag("test-only", "Say when and where the job would start, and submit nothing"),
    O::flag("ignore-pbs", "Read no #PBS or #BSUB directives").env(&["SBATCH_IGNORE_PBS"]),

    O::value("wrap", "COMMAND", "Run this shell command in place of a script")
        .heading("The script"),
    O::value("array", "INDEXES[%N]", "Run once for each index, such as 0-9 or 1,4-20:4, at most N at a time")
        .short('a').env(&["SBATCH_ARRAY_INX"]),
    O::value("uid", "USER", "Run as this user (root only)"),
    O::value("gid", "GROUP", "Run with this group (root only)"),
    O::value("kill-on-invalid-dep", "yes|no", "Cancel the job if its dependency can never be met"),
    O::flag("requeue", "Let the job be requeued, as after a node's failure").env(&["SBATCH_REQUEUE"]),
    O::flag("no-requeue", "Never run the job a second time").env(&["SBATCH_NO_REQUEUE"]),
    O::flag("elastic", "Grow and shrink within the range of --nodes while it runs")
        .extension("lets a running job grow and shrink"),
    O::value("wait-all-nodes", "0|1", "Wait for nodes to boot").env(&["SBATCH_WAIT_ALL_NODES"])
        .not_needed("a job always waits for all its nodes"),

    O::value("output", "PATTERN", "File for standard output, where %j is the job, %x its name and %a its index")
        .short('o').env(&["SBATCH_OUTPUT"])
        .heading("Files and environment"),
    O::value("error", "PATTERN", "File for standard error; by default it joins the output").short('e')
        .env(&["SBATCH_ERROR"]),
    O::value("input", "PATTERN", "File for standard input").short('i').env(&["SBATCH_INPUT"]),
    O::value("open-mode", "append|truncate", "What to do with output files that exist").env(&["SBATCH_OPEN_MODE"]),
    O::value("export", "LIST", "Variables to pass on: ALL, NONE, NIL or [ALL,]NAME[=VALUE],...")
        .env(&["SBATCH_EXPORT"]),
    O::value("export-file", "FILE|FD", "Take the environment from NAME=VALUE entries that end in NUL"),
    O::flag("get-user-env", "Start from the login environment on the node").env(&["SBATCH_GET_USER_ENV"]),
    O::optional("propagate", "LIMITS", "Resource limits to pass on: ALL, NONE or a list such as MEMLOCK,STACK"),

    O::value("batch", "FEATURES", "Features of the script's node").env(&["SBATCH_BATCH"]).unsupported(),
];

const VARIABLES: Variables = &[
    ("job-name", &["SBATCH_JOB_NAME"]),
    ("partition", &["SBATCH_PARTITION"]),
    ("account", &["SBATCH_ACCOUNT"]),
    ("qos", &["SBATCH_QOS"]),
    ("wckey", &["SBATCH_WCKEY"]),
    ("clusters", &["SLURM_CLUSTERS", "SBATCH_CLUSTERS"]),
    ("gres", &["SBATCH_GRES"]),
    ("gpus", &["SBATCH_GPUS"]),
    ("gpus-per-node", &["SBATCH_GPUS_PER_NODE"]),
    ("gpus-per-task", &["SBATCH_GPUS_PER_TASK"]),
    ("cpus-per-gpu", &["SBATCH_CPUS_PER_GPU"]),
    ("mem-per-gpu", &["SBATCH_MEM_PER_GPU"]),
    ("tres-per-task", &["SBATCH_TRES_PER_TASK"]),
    ("threads-per-core", &["SBATCH_THREADS_PER_CORE"]),
    ("hint", &["SLURM_HINT", "SBATCH_HINT"]),
    ("overcommit", &["SBATCH_OVERCOMMIT"]),
    ("mem", &["SBATCH_MEM_PER_NODE"]),
    ("mem-per-cpu", &["SBATCH_MEM_PER_CPU"]),
    ("constraint", &["SBATCH_CONSTRAINT"]),
    ("exclusive", &["SBATCH_EXCLUSIVE"]),
    ("spread-job", &["SBATCH_SPREAD_JOB"]),
    ("use-min-nodes", &["SBATCH_USE_MIN_NODES"]),
    ("switches", &["SBATCH_REQ_SWITCH"]),
    ("time", &["SBATCH_TIMELIMIT"]),
    ("delay-boot", &["SBATCH_DELAY_BOOT"]),
    ("signal", &["SBATCH_SIGNAL"]),
    ("no-kill", &["SBATCH_NO_KILL"]),
    ("distribution", &["SBATCH_DISTRIBUTION"]),
    ("gpu-bind", &["SBATCH_GPU_BIND"]),
    ("tres-bind", &["SBATCH_TRES_BIND"]),
    ("mem-bind", &["SBATCH_MEM_BIND"]),
    ("verbose", &["SBATCH_DEBUG"]),
    ("acctg-freq", &["SBATCH_ACCTG_FREQ"]),
    ("bb", &["SBATCH_BURST_BUFFER"]),
    ("container", &["SBATCH_CONTAINER"]),
    ("container-id", &["SBATCH_CONTAINER_ID"]),
    ("core-spec", &["SBATCH_CORE_SPEC"]),
    ("gpu-freq", &["SBATCH_GPU_FREQ"]),
    ("gpus-per-socket", &["SBATCH_GPUS_PER_SOCKET"]),
    ("gres-flags", &["SBATCH_GRES_FLAGS"]),
    ("network", &["SBATCH_NETWORK"]),
    ("profile", &["SBATCH_PROFILE"]),
    ("reservation", &["SBATCH_RESERVATION"]),
    ("segment", &["SBATCH_SEGMENT_SIZE"]),
    ("thread-spec", &["SBATCH_THREAD_SPEC"]),
];

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--account --acctg-freq --array --batch --bb --bbf --begin --chdir --cluster-constraint --clusters
         --comment --consolidate-segments --constraint --container --container-id --container-type
         --contiguous --core-spec --cores-per-socket --cpu-freq --cpus-per-gpu --cpus-per-task --deadline
         --delay-boot --dependency --distribution --error --exclude --exclusive --export --export-file
         --extra --extra-node-info --get-user-env --gid --gpu-bind --gpu-freq --gpus --gpus-per-node
         --gpus-per-socket --gpus-per-task --gres --gres-flags --help --hint --hold --ignore-pbs --input
         --job-name --kill-on-invalid-dep --licenses --mail-type --mail-user --mcs-label --mem --mem-bind
         --mem-per-cpu --mem-per-gpu --mem-update --mincpus --network --nice --no-kill --no-requeue
         --nodefile --nodelist --nodes --ntasks --ntasks-per-core --ntasks-per-gpu --ntasks-per-node
         --ntasks-per-socket --oom-kill-step --open-mode --output --overcommit --oversubscribe --parsable
         --partition --prefer --priority --profile --propagate --qos --quiet --reboot --requeue
         --reservation --resources --resv-ports --segment --signal --sockets-per-node --spread-job
         --spread-segments --stepmgr --switches --test-only --thread-spec --threads-per-core --time
         --time-min --tmp --tres-bind --tres-per-task --uid --usage --use-min-nodes --verbose --version
         --wait --wait-all-nodes --wckey --wrap",
    );
}
