//! What sbatch, scancel and scontrol do beyond the conformance cases: limits, restarts and messages.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        the_guides_options_mean_what_they_do_to_slurm,
        wait_outlasts_a_controller_crash,
        endless_and_oversized_input_is_refused,
        a_bad_script_is_refused_with_its_line_and_cause,
        what_is_unsupported_is_named,
        an_empty_filter_cancels_nothing,
        a_reader_that_leaves_is_no_error,
        the_checkpoint_recipe_requeues_the_job,
    ]
}

fn wait_outlasts_a_controller_crash() {
    let cluster = Cluster::start();
    let job = "echo started; until [ -e go ]; do sleep 0.1; done; exit 7";
    let mut sbatch = cluster.command("sbatch");
    let mut sbatch =
        sbatch.args(["--wait", "--parsable", "--wrap", job]).stdout(Stdio::piped()).spawn().unwrap();
    let id = BufReader::new(sbatch.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    cluster.await_file(&format!("slurm-{id}.out"));
    cluster.crash("ctld");
    cluster.run("touch go");
    assert_eq!(sbatch.wait().unwrap().code(), Some(7));
}

fn endless_and_oversized_input_is_refused() {
    let cluster = Cluster::start();
    cluster.refused("{ echo '#!/bin/sh'; yes; } | sbatch", "larger than the limit of 32 MiB");
    cluster.refused("sbatch --export-file=/dev/zero --wrap true", "larger than the limit of 4 MiB");
    cluster.refused("sbatch --nodefile=/dev/zero --wrap true", "larger than the limit of 16 MiB");
    cluster.refused("sbatch -w 'n[0-99999999999]' --wrap true", "names more than");
    cluster.refused("scontrol show hostnames 'n[0-99999999999]'", "names more than");
    cluster.refused("sbatch --array=0-99999999999 --wrap true", "Invalid job array specification");
    cluster.refused("scontrol </dev/zero", "a line is longer than");
    assert_eq!(cluster.run("squeue -h -t all"), "");
}

fn a_bad_script_is_refused_with_its_line_and_cause() {
    let cluster = Cluster::start();
    let submit = |text: &str| format!("printf '{text}' >job.sh; sbatch job.sh");
    cluster.refused(&submit(r"#!/bin/sh\r\ntrue\r\n"), "DOS line breaks");
    cluster.refused(&submit(r"\xef\xbb\xbf#!/bin/sh\n"), "byte order mark");
    cluster.refused(&submit(r"#!/bin/sh\n\n#SBATCH --tiem=5\n"), "job.sh:3: ");
    cluster.refused(&submit(r"#!/bin/sh\n#SBATCH --time=1h\n"), "--time specification at job.sh:2");
    assert_eq!(cluster.attempt("SLURM_EXIT_ERROR=9 sbatch job.sh").status, Some(9));
}

fn what_is_unsupported_is_named() {
    let cluster = Cluster::start();
    cluster.refused("sbatch --reboot --wrap true", "--reboot is not supported");
    cluster.refused("SBATCH_NETWORK=x sbatch --wrap true", "--network, which SBATCH_NETWORK sets");
    cluster.refused("scontrol reboot n1", "reboot is not supported");
    cluster.refused("scontrol update JobId=1 CoreSpec=1", "CoreSpec is not supported");
}

fn an_empty_filter_cancels_nothing() {
    let cluster = Cluster::start();
    let job = cluster.submit("--hold --wrap true");
    cluster.refused("scancel --me --partition=''", "--partition");
    cluster.refused("scancel --me ''", "Invalid job id");
    cluster.refused("scontrol requeue Incomplete", "No job identification provided");
    cluster.run("scancel --me --name=''");
    assert_eq!(cluster.run(&format!("squeue -h -j {job} -o %T")), "PENDING");
}

fn a_reader_that_leaves_is_no_error() {
    let outcome = Cluster::start().attempt("scontrol show hostnames 'n[1-200000]' | head -n 1");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("n1", ""));
}

/// The recipe in the user's guide, with the warning sent by hand.
fn the_checkpoint_recipe_requeues_the_job() {
    let cluster = Cluster::setup().conf("SchedulerParameters=requeue_delay=0").start();
    cluster.run(
        r#"cat >job.sh <<'EOF'
#!/bin/bash
#SBATCH --requeue --open-mode=append -o log
[ -z "$SLURM_RESTART_COUNT" ] || exec echo resumed
trap 'kill -USR1 $pid; wait $pid; scontrol requeue $SLURM_JOB_ID' USR1
sh -c 'trap "echo saved; exit" USR1; echo >ready; while :; do sleep 0.1; done' & pid=$!
wait $pid
EOF"#,
    );
    let job = cluster.submit("job.sh");
    cluster.await_file("ready");
    cluster.run(&format!("scancel --batch --signal=USR1 {job}"));
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.run("grep -x 'saved\\|resumed' log"), "saved\nresumed");
}

fn the_guides_options_mean_what_they_do_to_slurm() {
    let cluster = Cluster::start();
    for option in ["--scheduler", "--slurm-config"] {
        cluster.refused(&format!("sbatch {option}=slurm --wrap true"), option);
    }
    // The GPUs are the node's, not each task's.
    assert_eq!(
        cluster.run("srun --gres=gpu:2 --ntasks=4 printenv CUDA_VISIBLE_DEVICES | xargs"),
        "0,1 0,1 0,1 0,1"
    );
}
