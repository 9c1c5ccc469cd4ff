//! Waste, the policies against it, and the reports and bills.

use serde_json::Value;
use sluice_tests::{Cluster, Dgx, Test};

use crate::gpu_profiles::{profile, seconds_of};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        waste_is_the_long_idle_spells_and_no_job_is_touched_unasked,
        an_idle_job_is_warned_and_ended_and_one_that_wakes_is_spared,
        a_wasteful_team_is_advised_and_set_back_until_it_stops,
        a_months_bill_and_usage_equal_figures_worked_out_by_hand,
        a_bill_keeps_the_factor_of_its_time_and_charges_parts_of_gpus_by_share,
    ]
}

const SLEEP: &str = "--wrap 'exec sleep 600'";

fn report(cluster: &Cluster, words: &str) -> Value {
    serde_json::from_str(&cluster.run(&format!("sluice report {words} --json"))).unwrap()
}

fn waste_is_the_long_idle_spells_and_no_job_is_touched_unasked() {
    let dgx = Dgx::new(&[]);
    dgx.script([0], "busy 4");
    dgx.script([1], "busy 5");
    dgx.script([2], "busy 90 stall_ms 1000");
    let cluster = dgx.watched("[waste]\nidle_time = \"0:03\"\n").start();
    let job = cluster.submit(&format!("--gres=gpu:3 {SLEEP}"));
    profile(&cluster, job, |profile| seconds_of(profile) > 5.0);
    cluster.run(&format!("scancel {job}"));
    let found = profile(&cluster, job, |profile| profile["nodes"][0]["is_final"] == true);
    cluster.await_output(&format!("sacct -nXP -j {job} -o State | cut -d' ' -f1"), "CANCELLED");
    // Only the first GPU wasted any, and that was all of the time that it was measured.
    let power = &found["nodes"][0]["gpus"][0];
    let measured =
        power["joules"].as_f64().unwrap() / power["series"]["power_watts"]["mean"].as_f64().unwrap();
    let elapsed: u64 = cluster.run(&format!("sacct -nXP -j {job} -o ElapsedRaw")).parse().unwrap();
    for by in ["job", "user", "team"] {
        let rows = report(&cluster, &format!("waste --by {by} --from now-1hour"))["waste"]["rows"].clone();
        assert!((rows[0]["wasted_seconds"].as_f64().unwrap() - measured).abs() < 0.5, "{measured} {rows}");
        assert_eq!((rows.as_array().unwrap().len(), &rows[0]["gpu_seconds"]), (1, &(3 * elapsed).into()));
    }
    assert!(!cluster.await_file(&format!("slurm-{job}.out")).contains("IDLE"));
}

fn an_idle_job_is_warned_and_ended_and_one_that_wakes_is_spared() {
    let dgx = Dgx::new(&[]);
    dgx.script([3], "busy 60");
    let cluster =
        dgx.watched("[waste]\nidle_time = \"0:02\"\nend_idle_jobs = true\ngrace_time = \"0:08\"\n").start();
    let [wakes, idle, half_used] =
        [1, 1, 2].map(|gpus| cluster.submit(&format!("--gres=gpu:{gpus} {SLEEP}")));
    assert!(
        cluster
            .await_file(&format!("slurm-{wakes}.out"))
            .contains("IS IDLE: its GPUs have been under 5% busy")
    );
    dgx.script([0], "busy 60");
    cluster.crash("ctld");
    cluster.await_state(idle, "CANCELLED");
    assert_eq!(cluster.run(&format!("grep -o 'IS [A-Z]*' slurm-{idle}.out | xargs")), "IS IDLE IS ENDED");
    cluster.await_output(&format!("sacct -nXP -j {idle} -o SystemComment | cut -d: -f1"), "ended as idle");
    assert_eq!(cluster.run("squeue -h -t R -o %i | sort | xargs"), format!("{wakes} {half_used}"));
}

fn a_wasteful_team_is_advised_and_set_back_until_it_stops() {
    let dgx = Dgx::new(&[]);
    dgx.script([2], "busy 50");
    let toml = "[waste]\nidle_time = \"0:01\"\nadvise_users = true\nadvice_gpu_hours = 0.001\ncut_priority = true\n\
                team_period = \"0:05\"\nreview_interval = \"0:01\"\n";
    let setup =
        dgx.watched(toml).conf("PriorityType=priority/multifactor").conf("PriorityWeightPartition=1000");
    let cluster = setup.conf("PriorityFlags=NO_NORMAL_PART").start();
    cluster.run("sacctmgr -i add account idle,busy; sacctmgr -i add user $(id -un) account=idle,busy");
    let wasteful = cluster.submit(&format!("-A idle --gres=gpu:2 {SLEEP}"));
    cluster.submit(&format!("-A busy --gres=gpu:1 {SLEEP}"));
    let [first, second] =
        ["idle", "busy"].map(|team| cluster.submit(&format!("-A {team} --gres=gpu:8 {SLEEP}")));
    let priorities = "sprio -h -o '%i %Y %W' | xargs";
    assert_eq!(cluster.run(priorities), format!("{first} 1000 0 {second} 1000 0"));
    cluster.await_output(priorities, &format!("{first} 900 -100 {second} 1000 0"));
    assert!(cluster.run("sprio").contains("WASTE"));
    assert!(cluster.run(&format!("sluice why {first}")).contains("cut by 10%, as account idle wasted"));
    let advice = |gpus| cluster.run(&format!("sbatch --hold --gres=gpu:{gpus} {SLEEP} 2>&1"));
    assert!(advice(8).contains("2 might do instead of 8"), "{}", advice(8));
    assert!(!advice(1).contains("might do"));
    cluster.run(&format!("scancel {wasteful}"));
    cluster.await_output(priorities, &format!("{first} 1000 0 {second} 1000 0"));
}

const HISTORY: &str = "\
JobID|JobIDRaw|User|UID|Account|QOS|WCKey|Partition|State|Submit|Eligible|Start|End|AllocTRES|JobName
1|1|ann|7001|vision|normal|llm|main|COMPLETED|10-31T22:00|10-31T22:00|10-31T22:00|11-01T03:00|gres/gpu=8,gres/gpu:h100=8|over the first edge
2|2|ann|7001|vision|normal|llm|main|COMPLETED|11-15T22:00|11-15T22:00|11-15T23:00|11-16T01:30|gres/gpu=2,gres/gpu:h100=2|over a change of rate
3|3|ben|7002|speech|low|asr|dev|REQUEUED|11-10T00:00|11-10T00:00|11-10T00:00|11-10T00:10|gres/gpu=1,gres/gpu:a100=1|=requeued
3|3|ben|7002|speech|low|asr|dev|COMPLETED|11-10T00:10|11-10T00:10|11-10T01:00|11-10T01:10|gres/gpu=1,gres/gpu:a100=1|=requeued
4|4|ben|7002|speech|normal|asr|main|TIMEOUT|11-30T23:00|11-30T23:00|11-30T23:00|12-01T05:00|gres/gpu=4,gres/gpu:h100=4|over the last edge
5|5|ben|7002|speech|normal|tts|dev|COMPLETED|11-20T00:00|11-20T00:00|11-20T00:00|11-20T07:00|gres/gpu=1,gres/gpu:3g.40gb=1|a slice
6|6|ann|7001|vision|normal|llm|main|COMPLETED|12-02T00:00|12-02T00:00|12-02T00:00|12-03T00:00|gres/gpu=8,gres/gpu:h100=8|later
";

fn a_months_bill_and_usage_equal_figures_worked_out_by_hand() {
    let rates = "[chargeback]\nrates = [\"h100=2.50\", \"h100=3.00 from 2025-11-16\", \"a100=1.35\", \"default=1\"]\n";
    let mut cluster = Cluster::setup().file("sluice.toml", rates).env("TZ", "UTC").start();
    cluster.run("sacctmgr -i add qos low set UsageFactor=0.3");
    let spelt_out = |field: &str| match format!("2025-{field}Z").parse::<jiff::Timestamp>() {
        Ok(time) => time.as_second().to_string(),
        Err(_) => field.replace("gres/gpu=", "cpu=1,node=1,gres/gpu="),
    };
    std::fs::write(cluster.path("history"), Vec::from_iter(HISTORY.split('|').map(spelt_out)).join("|"))
        .unwrap();
    cluster.run(&format!("sluice store import --state {} history", cluster.state("").display()));
    let csv = |words: &str| cluster.run(&format!("sluice report {words} --month 2025-11 --format csv"));
    // 20 minutes at 1.35 times 0.3 are 13.5 cents.
    let bill = "\
team,gpu_type,seconds,hours,share,rate,qos_factor,amount
speech,3g.40gb,25200,7.00,3/7,1.00,1.0,3.00
speech,a100,1200,0.33,1,1.35,0.3,0.14
speech,h100,14400,4.00,1,3.00,1.0,12.00
vision,h100,93600,26.00,1,2.50,1.0,65.00
vision,h100,10800,3.00,1,3.00,1.0,9.00";
    assert_eq!(csv("bill"), bill);
    assert_eq!(report(&cluster, "bill --month 2025-11")["bill"]["total"]["amount"], "89.14");
    assert_eq!(report(&cluster, "bill --month 2025-10")["bill"]["total"]["amount"], "40.00");

    let sreport = "sreport -nP -T gres/gpu -t seconds user top start=2025-11-01 end=2025-12-01 format=login,used | xargs";
    assert_eq!(cluster.run(sreport), "ann|104400 ben|40800");
    let sacct = "sacct -anXPDT -S 2025-11-01 -E 2025-12-01 -o ElapsedRaw,AllocTRES | sed 's/|.*gpu=/ /; s/,.*//' | awk '{ s += $1 * $2 } END { print s }'";
    assert_eq!(cluster.run(sacct), "145200");
    for (by, expected) in [
        ("user", "ann,2,104400 ben,3,40800"),
        ("project", "llm,2,104400 tts,1,25200 asr,2,15600"),
        ("partition", "main,3,118800 dev,2,26400"),
        ("gpu-type", "h100,3,118800 3g.40gb,1,25200 a100,1,1200"),
    ] {
        let lines: Vec<_> = csv(&format!("--by {by}"))
            .lines()
            .skip(1)
            .map(|line| line.split(',').take(3).collect::<Vec<_>>().join(","))
            .collect();
        assert_eq!(lines.join(" "), expected);
    }
    assert!(csv("--by job").contains("\n3,'=requeued,ben,speech,1,1200,0.33,,,,,\n".trim_end()));
    let daily = report(&cluster, "daily --month 2025-11")["daily"].clone();
    assert_eq!(
        [&daily["total"]["gpu_seconds"], &daily["total"]["starts"], &daily["total"]["wait_p90_seconds"]],
        [145_200, 5, 3600]
    );
    assert_eq!(
        [
            &daily["rows"][14]["gpu_seconds"],
            &daily["rows"][15]["gpu_seconds"],
            &daily["rows"][9]["wait_p99_seconds"]
        ],
        [7200, 10_800, 3000]
    );
    assert_eq!(report(&cluster, "weekly --until 2025-11-22")["summary"]["rows"][1]["gpu_hours"], 12.0);
    assert!(
        cluster.run("sluice report bill --month 2025-11 --format html").contains("<td class=n>89.14</td>")
    );
    cluster.refused("sluice report --month 2025-13", "expected a month like");

    cluster.edit(|files| files.replace(", \"default=1\"", ""));
    cluster.refused("sluice report bill --month 2025-11", "the total leaves out 3g.40gb");
    cluster.edit(|files| files.replace("1.35", "1,35"));
    cluster.refused("sluice check", "sluice.toml:2");
}

fn a_bill_keeps_the_factor_of_its_time_and_charges_parts_of_gpus_by_share() {
    let dgx = Dgx::new(&["MIG"]);
    let setup = dgx.watched("[chargeback]\nrates = \"h100=25200\"\n").conf("GresTypes=gpu,shard");
    let cluster = setup.conf("NodeName=n1 Gres=gpu:h100:7,gpu:3g.40gb:1,gpu:1g.10gb:2,shard:h100:28").start();
    cluster.run("sacctmgr -i add qos half set UsageFactor=0.5");
    let submit = |options: &str| cluster.submit(&format!("{options} --wrap 'sleep 1.5'"));
    let jobs = ["--gres=gpu:h100:2 -q half", "--gres=gpu:3g.40gb:1", "--gres=shard:3"].map(submit);
    cluster.submit(&format!("--gres=gpu:h100:7 --begin=now+1hour {SLEEP}"));
    cluster.await_output("sacct -nXP -s CD -S now-1hour -E now -o State | wc -l", "3");
    cluster.run("sacctmgr -i modify qos half set UsageFactor=9");
    let bill = report(&cluster, "bill --by job --from now-1hour")["bill"]["rows"].clone();
    // A whole GPU costs 7.00 a second.
    for ((at, job), cents) in jobs.into_iter().enumerate().zip([700, 300, 525]) {
        let cents =
            cents * cluster.run(&format!("sacct -nXP -j {job} -o ElapsedRaw")).parse::<u32>().unwrap();
        assert_eq!(bill[at]["amount"], format!("{}.{:02}", cents / 100, cents % 100), "{bill}");
    }
    let demand = report(&cluster, "demand --from now-1hour")["demand"]["total"].clone();
    assert!(
        demand["demand_percent"].as_f64().is_some_and(|percent| (1.0..100.0).contains(&percent)),
        "{demand}"
    );
}
