//! Elastic jobs as real processes.

use sluice_tests::{Cluster, Setup, Test, need_torch};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        torchrun_trains_on_two_nodes_then_four_then_two_and_finishes,
        the_script_hears_of_each_change_and_its_steps_follow,
        what_cannot_be_elastic_is_refused,
    ]
}

/// It fits a line, resumes from its checkpoint, and ends once it has worked at three sizes in turn.
const TRAIN: &str = "\
import os, time, torch, torch.distributed as dist
dist.init_process_group('gloo')
model = torch.nn.Linear(1, 1, bias=False)
sizes = []
if os.path.exists('checkpoint'):
    weights, sizes = torch.load('checkpoint')
    model.load_state_dict(weights)
shared, size = torch.nn.parallel.DistributedDataParallel(model), dist.get_world_size()
optimizer = torch.optim.SGD(shared.parameters(), lr=0.1)
sizes += [size] * (sizes[-1:] != [size])
while True:
    for _ in range(10):
        optimizer.zero_grad()
        ((shared(torch.ones(1)) - 3) ** 2).sum().backward()
        optimizer.step()
    if dist.get_rank() == 0:
        torch.save((model.state_dict(), sizes), 'draft')
        os.replace('draft', 'checkpoint')
        print(size, file=open('size', 'w'))
    if 4 in sizes and size == 2:
        break
    time.sleep(0.3)
if dist.get_rank() == 0:
    print('learned', round(model.weight.item()), 'from size', sizes[0], 'to', max(sizes), 'to', size)
";

fn four_nodes() -> Setup {
    Cluster::setup().conf("NodeName=n[3-4]").file("sluice.toml", "[elastic]\npause = 0\n")
}

fn torchrun_trains_on_two_nodes_then_four_then_two_and_finishes() {
    need_torch();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let setup = four_nodes()
        .file("elastic.sh", include_str!("../../etc/examples/elastic.sh"))
        .file("train.py", TRAIN);
    // As in the tests of the training page.
    let variables = [
        ("PET_REDIRECTS", "9:1"),
        ("PET_TEE", "9:1"),
        ("GLOO_SOCKET_IFNAME", "lo"),
        ("MASTER_PORT", &port.to_string()),
    ];
    let cluster = variables.iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start();
    let other = cluster.submit("-N2 --gpus-per-node=8 --wrap 'sleep 1000'");
    let path = "--export=ALL,PATH=$PWD/../state/bin:/usr/bin";
    let job = cluster.submit(&format!("{path} -o log -N2-4 --gpus-per-node=8 ../etc/elastic.sh --nnodes=2:4 --monitor_interval=1 ../etc/train.py"));
    cluster.await_output("cat size", "2");
    cluster.run(&format!("scancel {other}"));
    cluster.await_output("cat size", "4");
    cluster.await_state(cluster.submit("-N2 --gpus-per-node=8 --wrap 'sleep 1000'"), "RUNNING");
    cluster.await_output("grep ^learned log", "learned 3 from size 2 to 4 to 2");
    // The other job's two nodes may come free one after the other.
    cluster.await_output(
        &format!("sacct -nXDP -j {job} -o state,nnodes | grep -vx 'RESIZING|3' | xargs"),
        "RESIZING|2 RESIZING|4 COMPLETED|2",
    );
}

fn the_script_hears_of_each_change_and_its_steps_follow() {
    let cluster = four_nodes().start();
    let other = cluster.submit("-w n3,n4 --exclusive --wrap 'sleep 1000'");
    let script = "tell() { echo $(sort $SLUICE_HOSTFILE) / $(srun printenv SLURMD_NODENAME | sort); }
        trap tell WINCH; tell; while :; do sleep 1000 & wait; done";
    let job = cluster.with("SCRIPT", script).submit("--elastic -N2-4 --exclusive -o log --wrap \"$SCRIPT\"");
    cluster.await_output("tail -1 log", "n1 n2 / n1 n2");
    cluster.crash("noded-n1");
    cluster.run(&format!("scancel {other}"));
    cluster.await_output("tail -1 log", "n1 n2 n3 n4 / n1 n2 n3 n4");
    cluster.run("scontrol update NodeName=n2 State=DOWN Reason=broken");
    cluster.await_output("tail -1 log", "n1 n3 n4 / n1 n3 n4");
    cluster.crash("ctld");
    let taker = cluster.submit("--exclusive --wrap 'sleep 1000'");
    cluster.await_state(taker, "RUNNING");
    // The one that came last is given back, and either may have come first.
    let kept = if cluster.run(&format!("squeue -h -j {taker} -o %N")) == "n3" { "n4" } else { "n3" };
    cluster.await_output("tail -1 log", &format!("n1 {kept} / n1 {kept}"));
    cluster.run(&format!("scancel {taker}; scontrol update NodeName=n2 State=RESUME"));
    cluster.await_output("tail -1 log", "n1 n2 n3 n4 / n1 n2 n3 n4");
    cluster.run("scontrol update NodeName=n3 State=DRAIN Reason=wanted");
    cluster.await_output("tail -1 log", "n1 n2 n4 / n1 n2 n4");
    assert_eq!(cluster.run("grep -o 'gives back n3' log | tail -1"), "gives back n3");
    assert_eq!(cluster.run(&format!("squeue -h -j {job} -O RestartCnt | xargs")), "0");
}

fn what_cannot_be_elastic_is_refused() {
    let cluster = Cluster::start();
    for (options, why) in [
        ("", "needs a range"),
        ("-N1-2 -n2", "--ntasks-per-node"),
        ("-N1-2 -G2", "--gpus-per-node"),
        ("-N1-2 : -N1", "heterogeneous"),
    ] {
        cluster.refused(&format!("sbatch --elastic {options} --wrap true"), why);
    }
}
