//! sdiag's counters, where they do not mean quite what Slurm's do.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![only_a_job_that_overtakes_is_backfilled]
}

fn only_a_job_that_overtakes_is_backfilled() {
    let cluster = Cluster::start();
    let counts = "sdiag | grep -E 'Jobs (pending|running)|backfilled jobs' | sed 's/.*: *//' | xargs";
    let nodes = cluster.run("sinfo -hN -o %N | sort -u | wc -l");
    cluster.await_state(cluster.submit("-t 60 --wrap 'sleep 600'"), "RUNNING");
    cluster.submit(&format!("-t 60 -N {} --exclusive --wrap true", nodes.trim()));
    cluster.await_output(counts, "1 1 0 0");
    cluster.await_state(cluster.submit("-t 5 --wrap 'sleep 600'"), "RUNNING");
    cluster.await_output(counts, "1 2 1 1");
    cluster.run("sdiag --reset");
    cluster.await_output(counts, "1 2 1 0");
}
