//! Datasets, from their registration to the nodes' caches.

use sluice_tests::postgres::Postgres;
use sluice_tests::{ALICE, BOB, Cluster, Shell, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_second_job_copies_nothing_and_a_new_version_only_what_changed,
        a_version_is_pinned_at_submission_and_recorded,
        a_changed_source_is_an_error_and_leaves_nothing_behind,
        only_those_who_were_granted_it_reach_a_dataset,
        a_team_keeps_within_its_quota,
        the_cache_evicts_what_no_job_holds,
        a_full_disk_leaves_no_half_cached_version,
        a_dataset_is_mounted_where_the_job_says_in_a_container_or_out,
        the_catalogue_works_on_postgresql,
    ]
}

const READ: &str = "sh -c 'cd $SLUICE_DATASET_PETS; cat cat/1 dog/1 dog/2 | xargs'";
const CACHED: &str = "find ../state -path '*/cache/datasets/*' -name data";

fn with_pets(cluster: &Cluster) -> Shell {
    let alice = cluster.as_user(ALICE);
    alice.run(
        "mkdir -p pets/{cat,dog}; chmod 700 pets; echo meow >pets/cat/1; echo woof | tee pets/dog/{1,2}",
    );
    assert_eq!(
        alice.run("sluice dataset register pets pets --description 'Two kinds' --label licence=cc0"),
        "Added pets:1 (3 files, 15 B)"
    );
    alice
}

fn register_megabytes(user: &Shell, name: &str, megabytes: u32) -> String {
    user.run(&format!("mkdir -p {name}; head -c {megabytes}M /dev/urandom >{name}/data"));
    format!("sluice dataset register {name} {name}")
}

fn a_second_job_copies_nothing_and_a_new_version_only_what_changed() {
    let cluster = Cluster::start();
    let alice = with_pets(&cluster);
    let first = alice.attempt(&format!("srun -w n2 --dataset=pets {READ}"));
    assert_eq!(first.stdout, "meow woof woof");
    assert!(first.stderr.starts_with("sluice: n2: copying dataset pets:1: 2 files, 10 B\n"), "{first:?}");
    // With the source gone, nothing could be copied, and only n2 could run it.
    alice.run("mv pets moved");
    let second = alice.attempt(&format!("srun --dataset=pets {READ}"));
    assert_eq!((&*second.stdout, &*second.stderr), ("meow woof woof", ""));
    assert!(alice.run("sluice dataset show pets --json").contains(r#""cached_on":"n2""#));

    alice
        .run("echo purr >moved/cat/1; sluice dataset add pets moved; echo gone >moved/dog/1; rm moved/dog/2");
    let third = alice.attempt(&format!("srun -w n2 --dataset=pets {READ}"));
    assert_eq!(third.stdout, "purr woof woof");
    assert!(third.stderr.contains("pets:2: 1 file, 5 B; 1 more"), "{third:?}");
    assert_eq!(
        alice.attempt("sluice dataset compare pets:1 pets:2").stdout,
        "changed  cat/1\n0 added, 0 removed, 1 changed, 2 the same"
    );
    alice.refused("srun --dataset=pets sh -c 'touch $SLUICE_DATASET_PETS/new'", "Read-only file system");
}

fn a_version_is_pinned_at_submission_and_recorded() {
    let cluster = Cluster::start();
    let alice = with_pets(&cluster);
    let job = alice.submit("-H -N2 -o log --dataset=pets --wrap 'ls $SLUICE_DATASET_PETS | xargs; srun -Q ls $SLUICE_DATASET_PETS/cat'");
    assert_eq!(alice.run("sluice dataset add pets"), "Nothing has changed since pets:1 (3 files, 15 B)");
    alice.run("touch pets/cat/2; sluice dataset add pets --note 'One more cat'");
    cluster.crash("ctld");
    cluster.crash("dbd");
    alice.run(&format!("scontrol release {job}"));
    alice.await_output("grep -v ^sluice: log", "cat dog\n1\n1");
    cluster.await_output("sacct -nXP -o datasets,state", "pets:1|COMPLETED");
    alice.refused("sbatch --dataset=pets:3 --wrap true", "has no version 3; its latest is 2");
    alice.refused("sbatch --dataset=wolves --wrap true", "no dataset is named wolves");
    alice.run("sluice dataset remove pets:2; echo >pets/cat/3");
    assert!(alice.run("sluice dataset add pets").starts_with("Added pets:3 "));
}

fn a_changed_source_is_an_error_and_leaves_nothing_behind() {
    let cluster = Cluster::start();
    let alice = with_pets(&cluster);
    alice.run("sluice dataset verify pets; touch -r pets/cat/1 time; echo hiss >pets/cat/1; touch -r time pets/cat/1");
    alice.refused("sluice dataset verify pets", "changed  cat/1");
    alice.refused(
        "sbatch -W -o log --dataset=pets --wrap 'touch ran' || { cat log; false; }",
        "pets/cat/1 has changed since this version was added",
    );
    assert_eq!(cluster.run(&format!("{CACHED}; ls ran 2>&- || sinfo -h -o %E")), "none");
    // Root, who copies, could read this.
    cluster.run("echo meow >secret; chmod 600 secret");
    alice.run("ln -sf $PWD/secret pets/cat/1");
    alice.refused("srun --dataset=pets true", &format!("as user {ALICE}, who added it: Permission denied"));
    alice.run("rm pets/cat/1; echo meow >pets/cat/1");
    assert_eq!(alice.run(&format!("srun -Q --dataset=pets {READ}")), "meow woof woof");
}

fn only_those_who_were_granted_it_reach_a_dataset() {
    let cluster = Cluster::start();
    let (alice, bob, srun) =
        (with_pets(&cluster), cluster.as_user(BOB), format!("srun -Q -w n1 --dataset=pets {READ}"));
    alice.run(&srun);
    for command in [&srun, "sluice dataset files pets"] {
        bob.refused(command, "dataset pets: it is not granted to you");
    }
    bob.refused(&format!("ls {}", cluster.run(CACHED)), "Permission denied");
    assert_eq!(bob.run("sluice dataset list --json"), "[]");
    cluster.run(&format!("sacctmgr -i add account lab; sacctmgr -i add account vision parent=lab; sacctmgr -i add user {BOB} account=vision"));
    for readers in [&format!("--user {BOB}"), "--account lab", "--everyone"] {
        alice.run(&format!("sluice dataset grant pets {readers}"));
        assert_eq!(bob.run(&srun), "meow woof woof");
        bob.refused("sluice dataset remove pets", "only the dataset's owner");
        alice.run(&format!("sluice dataset revoke pets {readers}"));
        bob.refused(&srun, "not granted");
    }
}

fn a_team_keeps_within_its_quota() {
    let cluster = Cluster::start();
    let alice = cluster.as_user(ALICE);
    cluster.run(&format!("sacctmgr -i add account lab; sacctmgr -i add account vision parent=lab; sacctmgr -i add user {ALICE} account=vision"));
    alice.refused("sluice dataset quota lab 1T", "only an operator");
    cluster.run("sluice dataset quota lab 5M");
    alice.run(&register_megabytes(&alice, "a", 3));
    alice.run("cp a/data a/copy; sluice dataset add a");
    let second = register_megabytes(&alice, "b", 3);
    alice.refused(&second, "account lab has a quota of 5.0 MiB and holds 3.0 MiB; this would add 3.0 MiB");
    alice.refused(&format!("{second} --account root"), "is not in account root");
    assert_eq!(
        alice.run("sluice dataset quota lab --json"),
        r#"[{"account":"lab","limit_bytes":5242880,"used_bytes":3145728}]"#
    );
    alice.run(&format!("sluice dataset remove a; {second}"));
}

fn the_cache_evicts_what_no_job_holds() {
    let cluster =
        Cluster::setup().without("NodeName=n2").file("sluice.toml", "[cache]\ndatasets = '10M'\n").start();
    let alice = cluster.as_user(ALICE);
    for (name, megabytes) in [("held", 3), ("old", 3), ("recent", 3), ("new", 3), ("large", 8)] {
        alice.run(&register_megabytes(&alice, name, megabytes));
    }
    alice.submit("-o log --dataset=held --wrap 'echo up; sleep 1000'");
    alice.await_output("tail -1 log", "up");
    alice.run("for name in recent old recent new; do sbatch -W --dataset=$name --wrap true; done");
    alice.refused("srun --dataset=large true", "would have 11.0 MiB, and cache.datasets allows 10.0 MiB");
    alice.await_output("for name in held old recent new large; do sluice dataset show $name | grep -q ' n1' && echo $name; done", "held\nrecent\nnew");
}

fn a_full_disk_leaves_no_half_cached_version() {
    let cluster = Cluster::start();
    let alice = cluster.as_user(ALICE);
    alice.run("mkdir many; for file in {1..100}; do echo $file >many/$file; done");
    // A second cluster, in a mount namespace that has a disk with room for the bytes but not for the files.
    cluster.run(
        "mkdir disk small; cp ../etc/* small; printf '[cache]\\ndir = \"%s\"\\n' $PWD/disk >small/sluice.toml
        unshare -m sh -c 'mount -t tmpfs -o size=10m,nr_inodes=60 none disk && sluice up --quiet --config small/slurm.conf --state small/state -- sh -c \"
            sluice dataset register many many; srun -w n1 --dataset=many true; find disk -name data -o -name ready; sinfo -h -o %E\"' >log 2>&1",
    );
    let log = cluster.run("cat log");
    assert!(
        log.contains("No space left on device") && log.ends_with("\nnone") && !log.contains("disk/n1/"),
        "{log}"
    );
}

fn a_dataset_is_mounted_where_the_job_says_in_a_container_or_out() {
    let cluster = Cluster::start();
    let alice = with_pets(&cluster);
    crate::containers::with_archive(&cluster);
    let facts = "cat here/cat/1; stat -c %U /etc/passwd; grep -o NoNewPrivs:.1 /proc/self/status | xargs";
    assert_eq!(
        alice.run(&format!("srun -Q --dataset=pets:1:$PWD/here sh -c '{facts}'; ls here")),
        "meow\nroot\nNoNewPrivs: 1"
    );
    alice.refused("srun --dataset=pets:/no-such-folder true", "needs a folder /no-such-folder");
    let srun = "srun -Q --container-image=./base.tar --container-remap-root";
    assert_eq!(
        alice.run(&format!("{srun} --dataset=pets:/data cat /data/cat/1; {srun} --dataset=pets {READ}")),
        "meow\nmeow woof woof"
    );
    alice.refused(
        &format!("{srun} --dataset=pets:/data sh -c 'mount -o remount,bind,rw /data; echo >/data/cat/1'"),
        "can't create",
    );
}

fn the_catalogue_works_on_postgresql() {
    let server = Postgres::start();
    let cluster =
        Cluster::setup().file("sluice.toml", &format!("[accounting]\nstore = '{}'\n", server.url())).start();
    // More than a page, and a name that is not UTF-8.
    cluster.run("mkdir many; cd many; seq 5000 | xargs touch; echo odd >$'\\xff'; sluice dataset quota root 1G; sluice dataset register many .");
    assert_eq!(cluster.run("srun -Q --dataset=many sh -c 'ls $SLUICE_DATASET_MANY | wc -l'"), "5001");
    assert_eq!(cluster.run("rm many/1; sluice dataset add many; sluice dataset remove many:1; sluice dataset files many | wc -l").lines().last(), Some("5000"));
    cluster.run("sluice dataset remove many; sluice dataset quota root none");
}
