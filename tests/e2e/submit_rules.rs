//! A site's job_submit.lua: what it can do to a job, and what it cannot do to the controller.

use sluice_tests::{ALICE, Cluster, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        the_example_routes_limits_and_refuses_jobs,
        a_rule_sees_a_job_in_slurms_terms_and_rewrites_it,
        a_rule_judges_updates,
        a_script_that_does_not_compile_refuses_jobs_unless_an_earlier_one_did,
        a_rule_that_breaks_down_costs_one_job,
        an_endless_rule_is_stopped,
        jobs_are_scheduled_while_a_rule_is_stuck,
    ]
}

const HELD: &str = "-H --wrap true";
/// So that a busy machine is not taken for an endless rule.
const PATIENT: u32 = 50;

fn start(script: &str, seconds: u32) -> Cluster {
    let limits = format!("[submit_rules]\nseconds = {seconds}\nmegabytes = 8\n");
    let setup = Cluster::setup().conf("JobSubmitPlugins=lua").conf("PartitionName=gpu Nodes=n2");
    setup.file("job_submit.lua", script).file("sluice.toml", &limits).start()
}

fn on_submit(body: &str) -> String {
    format!("function slurm_job_submit(job, partitions, uid)\n{body}\nreturn slurm.SUCCESS\nend\n")
}

fn log(cluster: &Cluster) -> String {
    std::fs::read_to_string(cluster.state("log/ctld.log")).unwrap()
}

fn the_example_routes_limits_and_refuses_jobs() {
    let cluster = start(include_str!("../../etc/examples/job_submit.lua"), PATIENT);
    let alice = cluster.as_user(ALICE);
    assert_eq!(
        alice.run(&format!("sbatch --gpus=1 {HELD} 2>&1")),
        "sbatch: warning: No --time was given, so the job has 60 minutes.\nSubmitted batch job 1"
    );
    assert_eq!(alice.run(&format!("sbatch -t 600 {HELD} 2>&1")), "Submitted batch job 2");
    assert_eq!(alice.run("squeue -h -S i -o '%P %l' | xargs"), "gpu 1:00:00 main 10:00:00");
    let said = alice.run("srun --gres=gpu:1 printenv SLURM_JOB_PARTITION 2>&1");
    assert!(said.contains("No --time was given") && said.ends_with("\ngpu"), "{said}");

    for words in ["Invalid generic resource", "add --gpus=1"] {
        alice.refused(&format!("sbatch -p gpu {HELD}"), words);
    }
    for command in ["srun", "salloc"] {
        alice.refused(&format!("{command} -t 241 true"), "Interactive jobs may last 240 minutes");
    }
    alice.refused("scontrol update JobId=2 Partition=gpu", "submit the job again");
    alice.run("scontrol update JobId=2 Comment=mine");
    cluster.run("scontrol update JobId=2 Partition=gpu");
    cluster.await_output("squeue -h -S i -o '%i %P' | xargs", "1 gpu 2 gpu");
}

fn a_rule_sees_a_job_in_slurms_terms_and_rewrites_it() {
    let rule = r#"
        print("this is not the answer")
        slurm.log_user("%s %s %s %d %s", job.user_name, job.tres_per_node, job.environment.WHO, job.time_limit,
            job.num_tasks == slurm.NO_VAL and job.pn_min_memory == slurm.NO_VAL64 and job.account == nil)
        slurm.log_user("%s\27[2J%d", partitions.gpu.nodes, partitions.main.flag_default)
        slurm.log_info("seen %s", job.name)
        job.name, job.comment, job.admin_comment = job.name .. "-ruled", nil, "checked"
        job.tres_per_node, job.cpus_per_task, job.min_mem_per_node = "gres/gpu:h100:3", 2, 500
        job.time_limit, job.exc_nodes, job.std_out = job.time_limit / 2, "n1", "ruled.out"
        job.environment.WHO, job.environment.SECRET = "site", nil
        job.script = job.script .. "\necho added\n"
    "#;
    let cluster = start(&on_submit(rule), PATIENT);
    let alice = cluster.as_user(ALICE).with("WHO", "user").with("SECRET", "kept");
    let job =
        "-J train --comment=mine --gres=gpu:1 -t 20 --wrap 'echo -n $WHO $SECRET $CUDA_VISIBLE_DEVICES \"\"'";
    assert_eq!(
        alice.run(&format!("sbatch {job} 2>&1 | sed 's/^sbatch: warning: //'")),
        format!("{ALICE} gres/gpu:1 user 20 true\nn2 [2J1\nSubmitted batch job 1")
    );
    assert_eq!(alice.await_file("ruled.out"), "site 0,1,2 added");
    cluster.await_output(
        "sacct -nXP -j 1 -o JobName,Comment,AdminComment,AllocCPUS,ReqMem,Timelimit,NodeList",
        "train-ruled||checked|2|500M|00:10:00|n2",
    );
    assert!(log(&cluster).contains("job_submit.lua: seen train"));
}

fn a_rule_judges_updates() {
    let script = r#"
        function slurm_job_modify(job, record, partitions, uid)
            if job.name ~= nil then
                slurm.log_user("job %d stays %s", record.job_id, record.name)
                return slurm.ERROR
            end
            if job.time_limit ~= slurm.NO_VAL then job.time_limit = math.min(job.time_limit, 30) end
            return slurm.SUCCESS
        end
    "#;
    let cluster = start(&(on_submit("") + script), PATIENT);
    let job = cluster.submit("-J first -t 10 --wrap 'exec sleep 600'");
    cluster.await_state(job, "RUNNING");
    cluster.refused(&format!("scontrol update JobId={job} Name=second"), &format!("job {job} stays first"));
    for (change, limit) in [("=20", "20:00"), ("=90", "30:00"), ("-=15", "15:00"), ("+=60", "30:00")] {
        cluster.run(&format!("scontrol update JobId={job} TimeLimit{change}"));
        assert_eq!(cluster.run("squeue -h -o '%j %l'"), format!("first {limit}"));
    }
}

fn a_script_that_does_not_compile_refuses_jobs_unless_an_earlier_one_did() {
    let mut cluster = start(&on_submit("job.name = = 'first'"), PATIENT);
    cluster.refused(&format!("sbatch {HELD}"), "job_submit.lua:2:");
    assert!(cluster.attempt("sluice check 2>&1").stdout.contains("job_submit.lua:2:"));
    for rule in ["job.name = 'second'", "job.name = 'third", "job.name = 'fourth'"] {
        cluster.edit(|files| files.add("job_submit.lua", &on_submit(rule)));
        cluster.submit(HELD);
    }
    assert_eq!(cluster.run("squeue -h -S i -o %j | xargs"), "second second fourth");
    assert!(log(&cluster).contains("the last good version stays in force"));
}

fn a_rule_that_breaks_down_costs_one_job() {
    let faults = [
        ("error('oops')", "oops"),
        ("os.exit(0)", "it has exited or crashed"),
        ("local hog = {} while true do hog = { hog } end", "not enough memory"),
        // What a global holds outlives the call.
        ("while true do hoard = { hoard } end", "not enough memory"),
        ("job.time_limit = 'soon'", "expected a number"),
        ("job.user_id = job.user_id + 1", "lets no rule set that"),
        ("job.comment = {}", "must be a number or a text"),
        ("return slurm.ERROR", "job_submit.lua refuses it"),
    ];
    let rule = |(at, (code, _)): (usize, &(&str, &str))| format!("if job.name == '{at}' then {code} end\n");
    let cluster = start(&on_submit(&String::from_iter(faults.iter().enumerate().map(rule))), PATIENT);
    let controller = cluster.pid("ctld");
    for (at, (_, words)) in faults.iter().enumerate() {
        cluster.refused(&format!("sbatch -J {at} {HELD}"), words);
        cluster.submit(HELD);
    }
    assert_eq!(cluster.run("squeue -h -o %j"), vec!["wrap"; faults.len()].join("\n"));
    assert_eq!(cluster.pid("ctld"), controller);
}

fn an_endless_rule_is_stopped() {
    let cluster = start(&on_submit("while job.name == 'endless' do pcall(error) end"), 1);
    cluster.refused(&format!("sbatch -J endless {HELD}"), "more than the 1 s of submit_rules.seconds");
    cluster.await_output("sbatch -Q -W --wrap true && echo ran", "ran");
}

fn jobs_are_scheduled_while_a_rule_is_stuck() {
    let rule = "if job.name == 'slow' then
        os.execute('cd ' .. job.work_dir .. '; echo >stuck; until [ -e free ]; do sleep 0.1; done')
    end";
    let cluster = start(&on_submit(rule), PATIENT);
    let held = cluster.submit(HELD);
    let mut slow = cluster.command("sbatch").args(["-Q", "-J", "slow", "--wrap", "true"]).spawn().unwrap();
    cluster.await_file("stuck");
    cluster.run(&format!("scontrol release {held}"));
    cluster.await_state(held, "COMPLETED");
    cluster.run("touch free");
    assert!(slow.wait().unwrap().success());
}
