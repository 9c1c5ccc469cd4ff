//! Damaged input for the parsers of text forms, configuration files and command lines.

use std::fmt::{Debug, Display};
use std::fs;
use std::str::FromStr;

use sluice_config::{Config, Source};
use sluice_model::accounts::Registry;
use sluice_model::binding::{CpuBind, GpuBind, MemoryBind};
use sluice_model::constraint::Constraint;
use sluice_model::dependency::Dependency;
use sluice_model::distribution::Distribution;
use sluice_model::file_pattern::PatternScope;
use sluice_model::gres::Gres;
use sluice_model::hostlist;
use sluice_model::ids::{JobRef, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::licenses::Licenses;
use sluice_model::signal::Signal;
use sluice_model::time::{TimeLimit, parse_seconds};
use sluice_model::tres::parse_megabytes;
use sluice_tests::{Cluster, Fuzzer, Test, open_folder};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        text_forms,
        host_lists,
        configuration_files,
        account_dumps,
        job_scripts,
        command_lines
    ]
}

/// What is read, once written, must read back and be written the same way.
fn reads_back<T: FromStr<Err: Debug> + Display>(good: &[&str]) {
    Fuzzer::new(1).text(good, |text| {
        let Ok(written) = text.parse::<T>().map(|value| value.to_string()) else { return false };
        assert_eq!(written.parse::<T>().unwrap().to_string(), written);
        true
    });
}

fn text_forms() {
    reads_back::<CpuBind>(&["verbose,cores", "map_cpu:0,4*2,8", "mask_cpu:0xf,0xf0*3", "map_ldom:1,0"]);
    reads_back::<MemoryBind>(&["local", "verbose,map_mem:0,1*2", "mask_mem:0x3"]);
    reads_back::<GpuBind>(&[
        "closest",
        "verbose,single:2",
        "map_gpu:0,1*3",
        "mask_gpu:0x3,0xc",
        "per_task:1",
    ]);
    reads_back::<Constraint>(&["a&b", "(a|b)&c", "h100|a100"]);
    reads_back::<Distribution>(&["block:cyclic", "plane=4", "cyclic:block:fcyclic,Pack"]);
    reads_back::<Gres>(&["gpu:h100:8", "gres/shard:4", "scratch:2G"]);
    reads_back::<IndexSet>(&["0-3,7,9-12", "5"]);
    reads_back::<JobRef>(&["12", "12_3", "12+1", "12_[1-4,6]"]);
    reads_back::<Licenses>(&["matlab:2,ansys", "tool:3"]);
    reads_back::<Signal>(&["USR1", "SIGTERM", "9"]);
    reads_back::<StepId>(&["batch", "extern", "4"]);
    reads_back::<TimeLimit>(&["90", "1:30", "2-03:04:05", "7-0", "UNLIMITED"]);
    let mut fuzzer = Fuzzer::new(1);
    fuzzer.text(&["1-2:3:4", "5:30"], |text| parse_seconds(text).is_ok());
    fuzzer.text(&["afterok:1:2,afterany:3_4", "after:5+10?singleton"], |text| {
        text.parse::<Dependency>().is_ok()
    });
    fuzzer.text(&["512", "4G", "2T"], |text| parse_megabytes(text).is_ok());
    fuzzer.text(&["%x-%8j.%4t", "%A_%a/%N%%%3n"], |text| PatternScope::of(text) != PatternScope::Step);
}

fn host_lists() {
    Fuzzer::new(20).text(&["dgx[001-004,9],login", "r[1-2]n[08-11]", "a1,a2,a04"], |text| {
        let Ok(names) = hostlist::expand(text) else { return false };
        assert!(hostlist::expand(&hostlist::fold(&names)).unwrap() == names);
        true
    });
}

fn configuration_files() {
    let files = [
        ("slurm.conf", include_str!("../../etc/teams/slurm.conf")),
        ("topology.conf", include_str!("../../etc/teams/topology.conf")),
        ("cgroup.conf", include_str!("../../etc/teams/cgroup.conf")),
        ("sluice.toml", include_str!("../../etc/sluice.toml")),
        ("gres.conf", "AutoDetect=nvml\nNodeName=dev[01-02] Name=gpu File=/dev/nvidia[0-7] Cores=0-3,8\n"),
    ];
    let files = files.map(|(name, text)| {
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        (name, lines.join("\n"))
    });
    let folder = open_folder();
    let source = Source { file: folder.path().join("slurm.conf"), ..Source::default() };
    for (damaged, good) in &files {
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Fuzzer::new(100).bytes(&[good.as_bytes()], |bytes| {
            fs::write(folder.path().join(damaged), bytes).unwrap();
            Config::load(&source).is_ok()
        });
    }
}

fn account_dumps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Fuzzer::new(20).bytes(&[include_bytes!("../../etc/teams/accounts.cfg")], |bytes| {
        fs::write(&file, bytes).unwrap();
        sluice_cli::sacctmgr::read_dump(file.path(), &Registry::default(), "any").is_ok()
    });
}

/// Runs a command with no shell between. It may fail, but neither it nor a daemon may panic.
fn succeeds(cluster: &Cluster, words: &[&str]) -> bool {
    let words = words.iter().map(|word| word.replace('\0', ""));
    let output = cluster.command("timeout").arg("120").args(words).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(0..100 | 255)), "{}: {complaint}", output.status);
    assert!(!complaint.contains("panicked"), "{complaint}");
    output.status.success()
}

fn assert_unharmed(cluster: &Cluster, daemons: [nix::unistd::Pid; 2]) {
    cluster.run("squeue && sacct && sinfo && scontrol show job && scontrol show reservation");
    assert_eq!(["ctld", "dbd"].map(|daemon| cluster.pid(daemon)), daemons);
    let complaints = cluster.attempt(&format!("grep -r panicked {}", cluster.state("log").display()));
    assert_eq!((complaints.status, complaints.stdout.as_str()), (Some(1), ""));
}

fn job_scripts() {
    let cluster = Cluster::start();
    let daemons = ["ctld", "dbd"].map(|daemon| cluster.pid(daemon));
    let directives = [
        "-N1-2 -n 2 -c1 --mem=100M -t 1:30 -J 'a b' --nice=5",
        "--array=1-9:2%3 --begin=now+1hour --time-min=1 --signal=B:USR1@60",
        "--gres=gpu:1 --cpus-per-gpu=1 --mem-per-gpu=10M --gpu-bind=single:1",
        "--ntasks-per-node=1 -N2 --gpus-per-task=1 --mem-per-cpu=1 -m plane=2",
        "-G2 --ntasks-per-gpu=1 --deadline=now+2days -t 5 --switches=1@60",
        "-n1 --ntasks-per-core=1 --sockets-per-node=1 -B 1:1:1\n#SBATCH hetjob\n#SBATCH -n1 --mincpus=1",
    ];
    Fuzzer::new(100).text(&directives, |text| {
        fs::write(cluster.path("job.sh"), format!("#!/bin/sh\n#SBATCH {text}\n")).unwrap();
        succeeds(&cluster, &["sbatch", "--test-only", "job.sh"])
    });
    assert_unharmed(&cluster, daemons);
}

fn command_lines() {
    let cluster = Cluster::start();
    let daemons = ["ctld", "dbd"].map(|daemon| cluster.pid(daemon));
    cluster.run("srun true && sbatch --hold -t 10 --wrap true && sacctmgr -i add qos low");
    // Only what follows the fixed words is damaged, so that each stays the command that it is.
    let lines: [(&str, &[&str]); 10] = [
        ("squeue -tall", &["-o%.18i|%9P|%.8j|%10M -S-p,i", "-OJobID:.12,Name:8|,tres-alloc:20 -j1,2_3,4.0"]),
        ("sinfo", &["-o%10P|%.5a|%20N|%15C -S+P,-m", "-N -ONodeList:10,Gres:.30 -tidle,mix -nn[1-4]"]),
        (
            "sacct",
            &["-oJobID%-20,Elapsed%12 -Snow-2days -E2031-01-02T03:04:05", "-j1.0,2_3 -i1-2k --units=G"],
        ),
        (
            "sreport",
            &["-t hourper cluster utilization start=01/02/26-03:00 end=now+1day format=Allocated%12"],
        ),
        ("sreport job sizesbyaccount", &["grouping=1,4,16 start=2026-01-02"]),
        (
            "scontrol update job=2",
            &["TimeLimit=+1:00 Nice=5 StartTime=now+60", "NumNodes=1-2 MinMemoryNode=9M"],
        ),
        ("scontrol show hostnames", &["a[1-3],b[01-02]c"]),
        ("scontrol create reservation users=root flags=overlap", &["start=now+1day duration=1:00 nodecnt=1"]),
        ("sacctmgr -i modify qos low set", &["GrpTRES=cpu=8,mem=1G MaxWall=4:00 UsageFactor=0.5 Priority=3"]),
        ("sacctmgr show", &["qos format=Name%-20,GrpTRES%30", "transactions start=now-1hour"]),
    ];
    for (fixed, good) in lines {
        Fuzzer::new(500).text(good, |text| {
            succeeds(&cluster, &fixed.split(' ').chain(text.split(' ')).collect::<Vec<_>>())
        });
    }
    assert_unharmed(&cluster, daemons);
}
