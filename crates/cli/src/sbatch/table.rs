//! sbatch's options.

use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[SCRIPT [ARGUMENT...]]",
    after_help: "The script is read from standard input if none is named. Its opening comments may hold options \
                 too, on lines that start with #SBATCH. The command line overrides the environment, which \
                 overrides the script.\n\nExample:\n  sbatch --gres=gpu:h100:4 --cpus-per-task=16 --time=2-0 train.sh",
    operand_ends_options: true,
    usage_status: 255,
    ..Syntax::new("sbatch", "Submit a batch script", OPTIONS)
};

type O = OptionSpec;

#[rustfmt::skip]
pub const OPTIONS: &[OptionSpec] = &[
    O::value("job-name", "NAME", "Name the job; by default it is named after its script").short('J')
        .env(&["SBATCH_JOB_NAME"]).heading("The job"),
    O::value("wrap", "COMMAND", "Run this shell command in place of a script"),
    O::value("array", "INDEXES[%N]", "Run once for each index, such as 0-9 or 1,4-20:4, at most N at a time")
        .short('a').env(&["SBATCH_ARRAY_INX"]),
    O::value("partition", "NAMES", "Run in whichever of these partitions can start it first").short('p')
        .env(&["SBATCH_PARTITION"]),
    O::value("account", "NAME", "Record the job under this account").short('A').env(&["SBATCH_ACCOUNT"]),
    O::value("qos", "NAME", "Quality of service").short('q').env(&["SBATCH_QOS"]),
    O::value("wckey", "KEY", "A label for accounting").env(&["SBATCH_WCKEY"]),
    O::value("comment", "TEXT", "A note to keep with the job"),
    O::value("clusters", "NAME", "This cluster's name, or all").short('M').aliases(&["cluster"])
        .env(&["SLURM_CLUSTERS", "SBATCH_CLUSTERS"]),
    O::value("uid", "USER", "Run as this user (root only)"),
    O::value("gid", "GROUP", "Run with this group (root only)"),

    O::value("gres", "NAME[:TYPE][:N]", "GPUs or other generic resources on each node, such as gpu:h100:4")
        .env(&["SBATCH_GRES"]).heading("GPUs"),
    O::value("gpus", "[TYPE:]N", "GPUs for the whole job").short('G').env(&["SBATCH_GPUS"]),
    O::value("gpus-per-node", "[TYPE:]N", "GPUs on each node").env(&["SBATCH_GPUS_PER_NODE"]),
    O::value("gpus-per-task", "[TYPE:]N", "GPUs for each task").env(&["SBATCH_GPUS_PER_TASK"]),
    O::value("cpus-per-gpu", "N", "CPUs for each GPU").env(&["SBATCH_CPUS_PER_GPU"]),
    O::value("mem-per-gpu", "SIZE", "Memory for each GPU").env(&["SBATCH_MEM_PER_GPU"]),
    O::value("ntasks-per-gpu", "N", "Tasks for each GPU"),

    O::value("ntasks", "N", "Make room for this many tasks").short('n').heading("Tasks, CPUs and memory"),
    O::value("ntasks-per-node", "N", "Tasks on each node").aliases(&["tasks-per-node"]),
    O::value("ntasks-per-core", "N", "The most tasks on one core"),
    O::value("cpus-per-task", "N", "CPUs for each task").short('c'),
    O::value("tres-per-task", "LIST", "Resources for each task, such as cpu=4,gres/gpu=1")
        .env(&["SBATCH_TRES_PER_TASK"]),
    O::value("mincpus", "N", "The fewest CPUs on each node"),
    O::value("threads-per-core", "N", "Use at most this many threads of each core")
        .env(&["SBATCH_THREADS_PER_CORE"]),
    O::value("hint", "HINT", "multithread, nomultithread, compute_bound or memory_bound")
        .env(&["SLURM_HINT", "SBATCH_HINT"]),
    O::flag("overcommit", "Let the tasks on a node share one task's CPUs").short('O').env(&["SBATCH_OVERCOMMIT"]),
    O::value("mem", "SIZE", "Memory on each node, in megabytes or with K, M, G or T; 0 is all of it")
        .env(&["SBATCH_MEM_PER_NODE"]),
    O::value("mem-per-cpu", "SIZE", "Memory for each CPU").env(&["SBATCH_MEM_PER_CPU"]),

    O::value("nodes", "MIN[-MAX]", "How many nodes").short('N').heading("Nodes"),
    O::value("nodelist", "HOSTS", "Include these nodes; a value with a slash is a file of them").short('w'),
    O::value("nodefile", "FILE", "Include the nodes in this file").short('F'),
    O::value("exclude", "HOSTS", "Keep off these nodes").short('x'),
    O::value("constraint", "FEATURES", "Use only nodes with these features, joined by & or |").short('C')
        .env(&["SBATCH_CONSTRAINT"]),
    O::value("prefer", "FEATURES", "Use nodes with these features if they are free"),
    O::optional("exclusive", "user", "Share no node with other jobs, or with other users' jobs")
        .env(&["SBATCH_EXCLUSIVE"]),
    O::flag("oversubscribe", "Share cores with other jobs, where the partition allows it").short('s'),
    O::flag("contiguous", "Use consecutive nodes"),
    O::flag("spread-job", "Use as many nodes as the tasks allow").env(&["SBATCH_SPREAD_JOB"]),
    O::flag("use-min-nodes", "With a range of nodes, prefer the fewest").env(&["SBATCH_USE_MIN_NODES"]),
    O::value("sockets-per-node", "N", "Use only nodes with at least this many sockets"),
    O::value("cores-per-socket", "N", "Use only nodes with at least this many cores in a socket"),
    O::value("extra-node-info", "S[:C[:T]]", "Sockets, cores and threads in one option; * is any").short('B'),
    O::value("switches", "N[@TIME]", "The most leaf switches").env(&["SBATCH_REQ_SWITCH"])
        .not_needed("the topology is flat, so every job is on one switch"),
    O::value("tmp", "SIZE", "Use only nodes with this much temporary disk"),

    O::value("time", "TIME", "Time limit: MINUTES, M:S, H:M:S, D-H, D-H:M or D-H:M:S").short('t')
        .env(&["SBATCH_TIMELIMIT"]).heading("When it runs"),
    O::value("time-min", "TIME", "Accept a limit as short as this to start sooner"),
    O::value("begin", "WHEN", "Start no earlier than this, such as 16:00, tomorrow or now+2hours").short('b'),
    O::value("deadline", "WHEN", "Give up if the job cannot end by this time"),
    O::value("dependency", "LIST", "Wait for other jobs, such as afterok:7:8 or singleton").short('d'),
    O::value("kill-on-invalid-dep", "yes|no", "Cancel the job if its dependency can never be met"),
    O::flag("hold", "Wait for scontrol release").short('H'),
    O::optional("nice", "N", "Lower the priority by N, or by 100"),
    O::value("priority", "N|TOP", "Set the priority (administrators only)"),
    O::value("wait-all-nodes", "0|1", "Wait for nodes to boot").env(&["SBATCH_WAIT_ALL_NODES"])
        .not_needed("only running nodes are allocated"),
    O::value("delay-boot", "TIME", "Put off rebooting nodes").env(&["SBATCH_DELAY_BOOT"])
        .not_needed("nodes are never rebooted for a job"),

    O::value("signal", "[B:]SIGNAL[@SECONDS]", "Signal the steps, or with B: the script, this long before the limit")
        .env(&["SBATCH_SIGNAL"]).heading("While it runs"),
    O::flag("requeue", "Let the job be requeued, as after a node's failure").env(&["SBATCH_REQUEUE"]),
    O::flag("no-requeue", "Never run the job a second time").env(&["SBATCH_NO_REQUEUE"]),
    O::optional("no-kill", "off", "Carry on when a node other than the script's fails").short('k')
        .env(&["SBATCH_NO_KILL"]),
    O::value("mail-type", "EVENTS", "Send mail on BEGIN, END, FAIL, REQUEUE, TIME_LIMIT_90, ALL and the like"),
    O::value("mail-user", "ADDRESS", "Where mail goes; by default to the job's owner"),

    O::value("output", "PATTERN", "File for standard output, where %j is the job, %x its name and %a its index")
        .short('o').env(&["SBATCH_OUTPUT"]).heading("Files and environment"),
    O::value("error", "PATTERN", "File for standard error; by default it joins the output").short('e')
        .env(&["SBATCH_ERROR"]),
    O::value("input", "PATTERN", "File for standard input").short('i').env(&["SBATCH_INPUT"]),
    O::value("open-mode", "append|truncate", "What to do with output files that exist").env(&["SBATCH_OPEN_MODE"]),
    O::value("chdir", "DIRECTORY", "Run in this directory").short('D'),
    O::value("export", "LIST", "Variables to pass on: ALL, NONE, NIL or [ALL,]NAME[=VALUE],...")
        .env(&["SBATCH_EXPORT"]),
    O::value("export-file", "FILE|FD", "Take the environment from NAME=VALUE entries that end in NUL"),
    O::flag("get-user-env", "Start from the login environment on the node").env(&["SBATCH_GET_USER_ENV"]),
    O::optional("propagate", "LIMITS", "Resource limits to pass on: ALL, NONE or a list such as MEMLOCK,STACK"),

    O::value("distribution", "METHOD", "How tasks are laid out: block, cyclic, arbitrary or plane=N").short('m')
        .env(&["SBATCH_DISTRIBUTION"]).heading("Defaults for job steps, passed on in the environment"),
    O::value("gpu-bind", "BINDING", "Which GPUs each task sees, such as closest or per_task:1")
        .env(&["SBATCH_GPU_BIND"]),
    O::value("tres-bind", "BINDING", "The same for any generic resource, such as gres/gpu:closest")
        .env(&["SBATCH_TRES_BIND"]),
    O::value("mem-bind", "BINDING", "Which NUMA nodes each task uses, such as local").env(&["SBATCH_MEM_BIND"]),

    O::flag("parsable", "Print only the job's id").heading("This command"),
    O::flag("wait", "Return when the job ends, with its exit code").short('W').env(&["SBATCH_WAIT"]),
    O::flag("test-only", "Say when and where the job would start, and submit nothing"),
    O::flag("quiet", "Print only errors").short('Q'),
    O::flag("verbose", "List the options in force and where each came from").short('v').env(&["SBATCH_DEBUG"]),
    O::flag("ignore-pbs", "Read no #PBS or #BSUB directives").env(&["SBATCH_IGNORE_PBS"]),
    O::flag("stepmgr", "Manage steps on the job's first node").not_needed("it tunes Slurm's internals"),

    O::value("acctg-freq", "LIST", "Sampling intervals").env(&["SBATCH_ACCTG_FREQ"]).unsupported(),
    O::value("batch", "FEATURES", "Features of the script's node").env(&["SBATCH_BATCH"]).unsupported(),
    O::value("bb", "SPEC", "Burst buffer").env(&["SBATCH_BURST_BUFFER"]).unsupported(),
    O::value("bbf", "FILE", "Burst buffer file").unsupported(),
    O::value("cluster-constraint", "FEATURES", "Features of a federated cluster").unsupported(),
    O::flag("consolidate-segments", "Pack topology segments").unsupported(),
    O::value("container", "BUNDLE", "OCI bundle").env(&["SBATCH_CONTAINER"]).unsupported(),
    O::value("container-id", "ID", "OCI container name").env(&["SBATCH_CONTAINER_ID"]).unsupported(),
    O::value("container-type", "TYPE", "Container runtime").unsupported(),
    O::value("core-spec", "N", "Cores kept for the system").short('S').env(&["SBATCH_CORE_SPEC"]).unsupported(),
    O::value("cpu-freq", "SPEC", "CPU frequency").unsupported(),
    O::value("extra", "TEXT", "Extra node constraints").unsupported(),
    O::value("gpu-freq", "SPEC", "GPU frequency").env(&["SBATCH_GPU_FREQ"]).unsupported(),
    O::value("gpus-per-socket", "[TYPE:]N", "GPUs on each socket").env(&["SBATCH_GPUS_PER_SOCKET"]).unsupported(),
    O::value("gres-flags", "FLAGS", "GPU and CPU affinity").env(&["SBATCH_GRES_FLAGS"]).unsupported(),
    O::value("licenses", "LIST", "Licences").short('L').unsupported(),
    O::value("mcs-label", "LABEL", "Security category").unsupported(),
    O::value("mem-update", "SPEC", "Shrink memory while running").unsupported(),
    O::value("network", "SPEC", "Interconnect settings").env(&["SBATCH_NETWORK"]).unsupported(),
    O::value("ntasks-per-socket", "N", "The most tasks on one socket").unsupported(),
    O::optional("oom-kill-step", "0|1", "End a whole step that runs out of memory").unsupported(),
    O::value("profile", "TYPES", "Profiling data").env(&["SBATCH_PROFILE"]).unsupported(),
    O::flag("reboot", "Reboot the nodes first").unsupported(),
    O::value("reservation", "NAME", "Run in a reservation").env(&["SBATCH_RESERVATION"]).unsupported(),
    O::value("resources", "LIST", "Hierarchical resources").unsupported(),
    O::optional("resv-ports", "N", "Reserved ports").unsupported(),
    O::value("segment", "N", "Topology segment size").env(&["SBATCH_SEGMENT_SIZE"]).unsupported(),
    O::flag("spread-segments", "Spread topology segments").unsupported(),
    O::value("thread-spec", "N", "Threads kept for the system").env(&["SBATCH_THREAD_SPEC"]).unsupported(),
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
