//! sacctmgr, where it takes or does more than Slurm's.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        spellings_from_guides_define_qos,
        a_dump_restores_everything_on_another_cluster,
        a_load_that_fails_names_its_line_and_changes_nothing,
        a_clean_load_removes_what_the_file_lacks,
        a_change_is_not_committed_over_another,
    ]
}

const SITE: &str = r#"sacctmgr -i <<'END'
add qos low Preempt=YES UsageFactor=0.1234567 GrpTRES=gpu=8,mem=1536 MaxWall=4h PreemptExemptTime=1:30
add qos high Priority=9 Flags=NoDecay,DenyOnLimit Description="bob's: #1" MaxSubmitPA=3 GraceTime=30
modify qos normal set Preempt=low,high PreemptMode=requeue,within
add account lab Fairshare=60 QOS=normal,high MaxJobsAccrue=2 Comment=note
add account vision Parent=lab Fairshare=parent QOS+=low
add user ann Account=lab,vision DefaultAccount=vision WCKeys=a,b DefaultWCKey=b AdminLevel=Operator
add user bob Account=vision Partition=dev,training QOS-=high Priority=3
add coordinator Account=lab Names=bob
END"#;

/// Prints the dump of the only cluster.
const DUMP: &str = "sacctmgr -Q dump $(sacctmgr -nP show cluster format=cluster) file=/dev/stdout | cat";

fn spellings_from_guides_define_qos() {
    let cluster = Cluster::start();
    cluster.run("sacctmgr -i add qos normal Priority=500 maxtres=gpu=64 MaxWall=168h GrpJobs=50/user");
    let again = cluster.attempt("sacctmgr -i add qos normal Priority=1");
    assert_eq!((again.status, again.stdout.as_str()), (Some(1), " Nothing new added."));
    let low = cluster
        .attempt("sacctmgr -i add qos low GrpTRES=gpu=512 MaxJobs/user=10 ChargeFactor=0.3x Preempt=YES");
    assert!(low.stderr.contains("any QOS of higher priority may preempt low"), "{low:?}");
    cluster.run("sacctmgr -i add qos prod GrpJobs=50 UsageFactor=2x Preempt=No");
    cluster.run("sacctmgr -i add qos yes && sacctmgr -i add qos named Preempt=YES");
    let fields = "Name,Priority,GrpTRES,MaxTRES,MaxWall,GrpJobs,MaxJobsPU,UsageFactor,Preempt,Preemptible";
    assert_eq!(
        cluster.run(&format!("sacctmgr -nP show qos low,named,normal,prod format={fields}")),
        "low|0|gres/gpu=512||||10|0.300000||yes\n\
         named|0||||||1.000000|yes|\n\
         normal|500||gres/gpu=64|7-00:00:00||50|1.000000||\n\
         prod|0||||50||2.000000||no"
    );
    cluster.refused("sacctmgr -i add qos shared FairShare=100", "Fairshare= on an account or user");
}

fn a_dump_restores_everything_on_another_cluster() {
    let (old, new) = (Cluster::start(), Cluster::start());
    old.run(SITE);
    let dump = old.run(DUMP);
    assert!(dump.contains("UsageFactor=0.1234567") && dump.contains("DefaultWCKey='b'"), "{dump}");
    std::fs::write(new.path("site.cfg"), &dump).unwrap();
    new.run("echo n | sacctmgr load site.cfg");
    assert_eq!(new.run("sacctmgr -nP show account format=account"), "root");
    new.run("echo y | sacctmgr load site.cfg");
    assert_eq!(new.run(DUMP), dump);
    for edit in ["", "s/:Fairshare=[0-9]*//"] {
        let again = new.run(&format!("sed '{edit}' site.cfg | sacctmgr -i load /dev/stdin"));
        assert!(again.ends_with("Nothing new added."), "{again}");
    }
}

fn a_load_that_fails_names_its_line_and_changes_nothing() {
    let cluster = Cluster::start();
    let before = cluster.run(DUMP);
    for (mistake, expected) in [
        ("Account - b:QOS=nosuch", "bad.cfg:5: nothing was loaded: there is no QOS \"nosuch\""),
        ("Account - b:GrpTRES=gres/tpu=1", "bad.cfg:5: nothing was loaded: GrpTRES"),
        ("User - ann:DefaultAccount=nosuch", "bad.cfg:5: nothing was loaded"),
        ("Parent - nosuch", "bad.cfg:6: nothing was loaded: parent account \"nosuch\""),
        ("Account - a", "bad.cfg:5: account a is on line 4 already"),
    ] {
        let text = format!("QOS - q\nCluster - other\nParent - root\nAccount - a\n{mistake}\nAccount - z\n");
        std::fs::write(cluster.path("bad.cfg"), text).unwrap();
        cluster.refused("sacctmgr -i load bad.cfg", expected);
    }
    assert_eq!(cluster.run(DUMP), before);
}

fn a_clean_load_removes_what_the_file_lacks() {
    let cluster = Cluster::start();
    cluster.run(SITE);
    let dump = cluster.run(&format!("{DUMP} | tee site.cfg"));
    let extras = "(sacctmgr -nP show account extra; sacctmgr -nP show user extra; sacctmgr -nP show qos extra) | wc -l";
    cluster.run("sacctmgr -i <<<$'add account extra\\nadd user extra account=extra\\nadd qos extra'");
    cluster.run("sacctmgr -i load site.cfg clean");
    assert_eq!(cluster.run("sacctmgr -nP show assoc account=extra"), "");
    assert_eq!(cluster.run(extras), "3");
    cluster.run("sacctmgr -i load site.cfg clean=account,user,qos");
    assert_eq!(cluster.run(extras), "0");
    assert_eq!(cluster.run(DUMP), dump);
}

fn a_change_is_not_committed_over_another() {
    let cluster = Cluster::start();
    cluster.run("sacctmgr -i add account lab");
    // The answer comes only once the question is asked and someone else has made a change.
    let script = "mkfifo asked; exec 3<>asked
        { grep -qm1 'commit changes' <&3; sacctmgr -i add user ann account=lab >/dev/null; echo y; } |
            sacctmgr delete account lab >asked";
    cluster.refused(script, "changed");
    assert_eq!(cluster.run("sacctmgr -nP show assoc user=ann format=account"), "lab");
}
