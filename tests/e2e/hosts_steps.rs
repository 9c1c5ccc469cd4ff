//! Steps that cross a network, with each node agent in a network namespace of its own.

use sluice_tests::hosts::Program;
use sluice_tests::{ALICE, Hosts, Shell, Test, eventually, is_alive, need_torch, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_step_runs_on_several_hosts_from_a_login_host_and_from_a_script,
        ranks_of_torch_find_each_other_across_hosts,
        a_node_that_is_cut_off_ends_the_step_and_takes_no_work_until_it_is_clear,
        an_allocation_outlives_the_login_hosts_agent_but_not_its_holder,
        the_tasks_of_an_srun_that_is_cut_off_end,
        a_task_that_keeps_logging_ends_when_its_srun_is_cut_off,
    ]
}

/// Each task writes its pid to a file named after its node, and runs until the test's folder goes.
const LINGER: &str = "sh -c 'echo $$ >$SLURMD_NODENAME.pid; while [ -e head ]; do sleep 0.1; done'";
const SHORT_TIMEOUT: &str = "SlurmdTimeout=7";

fn await_death(pid: &str) {
    eventually("a task's end", || (!is_alive(pid)).then_some(()));
}

/// Starts srun, which leaves its errors in `said` and its status in `status`. Returns its tasks' pids.
fn start_step(shell: &Shell) -> [String; 2] {
    shell.run(&format!("(srun -N2 --gres=gpu:2 {LINGER} 2>said || echo $? >status) >/dev/null 2>&1 &"));
    ["n1.pid", "n2.pid"].map(|file| shell.await_file(file))
}

fn a_step_runs_on_several_hosts_from_a_login_host_and_from_a_script() {
    let hosts = Hosts::setup().start();
    let login = hosts.on("login").as_user(ALICE);
    let show =
        "sh -c 'echo $SLURM_PROCID $(id -un) $(cat) $(ip -4 -o address show eth0 | grep -o 10.0.0.[0-9]*/)'";
    let (n1, n2) = (hosts.network.address("n1"), hosts.network.address("n2"));
    let expected = format!("0 {ALICE} hello {n1}/\n1 {ALICE} hello {n2}/");
    assert_eq!(login.run(&format!("echo hello | srun -N2 {show} | sort")), expected);

    std::fs::write(login.path("job.sh"), format!("#!/bin/sh\necho hello | srun {show} | sort\n")).unwrap();
    login.run("sbatch -W -N2 -o out job.sh");
    assert_eq!(login.await_file("out"), expected);

    login.run("head -c 3000000 /dev/urandom >weights; salloc -N2 sbcast --force weights $PWD/copy");
    login.run("cmp weights copy");
}

fn ranks_of_torch_find_each_other_across_hosts() {
    need_torch();
    let hosts = Hosts::setup().start();
    let login = hosts.on("login").as_user(ALICE);
    let program = "import os, torch, torch.distributed as d; d.init_process_group('gloo'); \
                   total = torch.tensor([d.get_rank() + 1]); d.all_reduce(total); \
                   print(os.environ['MASTER_ADDR'], total.item()); d.barrier()";
    let printed = login.run(&format!("srun --torch -N2 --gres=gpu:1 /usr/bin/python3 -c \"{program}\""));
    assert_eq!(printed, format!("{0} 3\n{0} 3", hosts.network.address("n1")));
}

fn a_node_that_is_cut_off_ends_the_step_and_takes_no_work_until_it_is_clear() {
    let hosts = Hosts::setup().conf(SHORT_TIMEOUT).conf("ReturnToService=2").start();
    let login = hosts.on("login").as_user(ALICE);
    let [on_n1, on_n2] = start_step(&login);
    let check = format!("if [ -e /proc/{on_n2} ]; then echo shared; else echo alone; fi");
    login.submit(&format!("-w n2 --gres=gpu:2 -o next --wrap '{check}'"));

    hosts.network.cut("n2");
    login.await_file("status");
    assert!(login.await_file("said").contains("n2"));
    await_death(&on_n1);
    login.await_output("sacct -nPX -j 1 -o State", "NODE_FAIL");

    hosts.network.mend("n2");
    assert_eq!(login.await_file("next"), "alone");
}

fn an_allocation_outlives_the_login_hosts_agent_but_not_its_holder() {
    let mut hosts = Hosts::setup().start();
    let login = hosts.on("login").as_user(ALICE);
    login.run("salloc -N2 sh -c 'echo $PPID >holder; while [ -e holder ]; do sleep 0.1; done' >said 2>&1 &");
    let holder = login.await_file("holder");

    hosts.crash("login", Program::Noded);
    assert_eq!(login.run("srun --jobid=1 printenv SLURMD_NODENAME | sort"), "n1\nn2");
    // The holder has called again once it has heard this.
    login.await_output("scontrol notify 1 hello; grep -cm1 hello said", "1");
    login.run(&format!("kill -KILL {holder}; rm holder"));
    login.await_output("squeue -h", "");
}

fn the_tasks_of_an_srun_that_is_cut_off_end() {
    let hosts = Hosts::setup().conf(SHORT_TIMEOUT).conf("InactiveLimit=5").start();
    let pids = start_step(&hosts.on("login").as_user(ALICE));
    hosts.network.cut("login");
    pids.iter().for_each(|pid| await_death(pid));
    hosts.on("head").await_output("sinfo -h -o %T", "idle");
}

/// The allocation is not srun's, so only the node can notice.
fn a_task_that_keeps_logging_ends_when_its_srun_is_cut_off() {
    let hosts = Hosts::setup().conf(SHORT_TIMEOUT).start();
    let login = hosts.on("login").as_user(ALICE);
    let task = "sh -c 'echo $$ >pid; while [ -e head ]; do echo line; sleep 0.1; done'";
    login.run(&format!("salloc --no-shell -N1; srun --jobid=1 {task} >said 2>&1 &"));
    let pid = login.await_file("pid");
    login.await_file("said");
    hosts.network.cut("login");
    await_death(&pid);
}
