//! A GPU job through all three daemons: discovery, confinement and accounting together.

use sluice_tests::postgres::Postgres;
use sluice_tests::{ALICE, BOB, Dgx, Test, need_root};

use crate::agent_confinement::confined;

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![a_confined_job_on_discovered_gpus_has_its_gpu_time_in_postgres]
}

fn a_confined_job_on_discovered_gpus_has_its_gpu_time_in_postgres() {
    need_root();
    let (dgx, database) = (Dgx::new(&["SHUFFLED"]), Postgres::start());
    let settings = format!("{}[accounting]\nstore = \"{}\"\n", dgx.sluice_toml(), database.url());
    let cluster = confined(dgx.cluster(), "ConstrainDevices=yes\n").file("sluice.toml", &settings).start();

    let openable = cluster.etc("openable");
    let script =
        format!("echo $CUDA_VISIBLE_DEVICES $({}); until [ -e go ]; do sleep 0.1; done", openable.display());
    let seen = [ALICE, BOB].map(|user| {
        let job = cluster.as_user(user).submit(&format!("--gres=gpu:h100:4 --wrap '{script}'"));
        cluster.await_file(&format!("slurm-{job}.out"))
    });
    assert_eq!(seen, ["0,1,2,3 nvidia0 nvidia1 nvidia2 nvidia3", "0,1,2,3 nvidia4 nvidia5 nvidia6 nvidia7"]);

    // So that the job has some GPU time to account for.
    cluster.await_output("test $(squeue -h -j 1 -o %M | tr -d :) -ge 2 && touch go && echo run", "run");
    cluster.await_output("sacct -nPX -j 1 -o State", "COMPLETED");
    let record = cluster.run("sacct -nPX -j 1 -o User,AllocTRES,ElapsedRaw");
    let (tres, seconds) = record.rsplit_once('|').unwrap();
    let seconds: u64 = seconds.parse().unwrap();
    assert_eq!(tres, format!("{ALICE}|billing=1,cpu=1,gres/gpu:h100=4,gres/gpu=4,mem=1000M,node=1"));
    assert!(seconds >= 2);
    assert_eq!(
        database.query("SELECT allocated_gpus * run_seconds FROM jobs WHERE job_id = 1"),
        (4 * seconds).to_string()
    );
}
