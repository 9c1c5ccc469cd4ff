//! What a job finds in its container.

use sluice_tests::{ALICE, Cluster, Dgx, Registry, Shell, Test, need_program};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        the_options_mean_what_they_do_in_pyxis,
        a_script_in_a_container_starts_steps_in_the_same,
        a_named_container_keeps_its_changes_and_can_be_joined,
        a_saved_container_runs_as_an_image,
        an_image_or_mount_gives_nothing_that_the_user_lacks,
        a_container_has_its_own_gpus_and_the_drivers_files,
    ]
}

const CONFIG: &str = r#"{"Env":["PATH=/bin","MINE=image","SLURM_PROCID=9"],"WorkingDir":"/app","Entrypoint":["env","VIA=entry"]}"#;
const SRUN: &str = "srun -Q --container-image=./base.tar";

/// Puts the OCI archive `base.tar` in the working folder, and returns an ordinary user's shell.
pub fn with_archive(cluster: &Cluster) -> Shell {
    let alice = cluster.as_user(ALICE);
    need_program("busybox");
    let builder = cluster.with("CONFIG", CONFIG).with("IMAGE", Registry::tool("image"));
    builder.run("$IMAGE root base; $IMAGE build layout base; tar -C layout -cf base.tar .");
    alice
}

fn the_options_mean_what_they_do_in_pyxis() {
    let cluster = Cluster::start();
    let alice = with_archive(&cluster).with("MINE", "job").with("OTHER", "job");
    let run = |options: &str, script: &str| alice.run(&format!("{SRUN} {options} sh -c '{script}'"));
    let facts = "echo $(id -un) $PWD $MINE $OTHER $SLURM_PROCID $VIA";
    assert_eq!(run("", facts), format!("{ALICE} /app image job 0"));
    let options =
        "--container-remap-root --container-workdir=/etc --container-env=MINE --container-entrypoint";
    assert_eq!(run(options, facts), "root /etc job job 0 entry");
    assert_eq!(run("--container-remap-root", "touch /f; chown 7:7 /f; stat -c %u /f"), "0");
    assert_eq!(run("", "ls /f 2>&- || echo gone"), "gone");
    assert_eq!(run("", "readlink /proc/self/ns/net"), alice.run("readlink /proc/self/ns/net"));

    alice.refused(&format!("{SRUN} --container-readonly touch /f"), "Read-only file system");
    run(
        "--container-readonly --container-mounts=.:/work,tmpfs:/scratch",
        "touch /tmp/a /scratch/a /work/made",
    );
    assert_eq!(alice.run("stat -c %U made"), ALICE);
    alice.refused(&format!("{SRUN} --container-mounts=.:/work:ro touch /work/made"), "Read-only file system");
    let home = alice.run(&format!("ls ~{ALICE}/"));
    assert_eq!(run("--container-mount-home --container-remap-root", "ls $HOME"), home);
    alice.refused(
        &format!("{SRUN} --container-mounts=/nowhere true"),
        "cannot mount /nowhere: No such file or directory",
    );
    alice.refused(
        &format!("{SRUN} --container-workdir=/nowhere true"),
        "cannot enter --container-workdir=/nowhere",
    );
    alice.refused("srun --container-image=/etc/passwd true", "neither a squashfs file nor");
    assert_eq!(cluster.run("sinfo -h -o %E"), "none");
    cluster.await_output("find ../state -path '*/scratch/*' ! -name lock", "");
}

fn a_script_in_a_container_starts_steps_in_the_same() {
    let cluster = Cluster::start();
    let alice = with_archive(&cluster);
    let script = "cd /etc; export MINE=script; srun -Q sh -c 'echo $SLURMD_NODENAME $(cat /version) $PWD $MINE' | sort; squeue -h -o %T";
    alice.with("SCRIPT", script).run("sbatch -W -N2 -o log --container-image=./base.tar --wrap \"$SCRIPT\"");
    assert_eq!(alice.run("grep -v ^sluice: log"), "n1 base /etc script\nn2 base /etc script\nRUNNING");
    assert!(alice.run("head -1 log").starts_with("sluice: n1: unpacking "));
    assert_eq!(cluster.run("sacct -nXP -o container"), cluster.path("base.tar").display().to_string());

    let steps = "srun cat /version; srun --container-image= test -d /usr/lib && echo host";
    assert_eq!(alice.run(&format!("salloc -Q --container-image=./base.tar sh -c '{steps}'")), "base\nhost");
    alice.refused(
        "sbatch -W -o log --container-image=./missing.tar --wrap true || { cat log; false; }",
        "missing.tar: No such file",
    );
}

fn a_named_container_keeps_its_changes_and_can_be_joined() {
    let cluster = Cluster::start();
    let alice = with_archive(&cluster);
    alice.run(&format!("{SRUN} -w n1 --container-name=mine sh -c 'echo changed >/version'"));
    assert_eq!(alice.run("srun -w n1 --container-name=mine cat /version"), "changed");
    assert_eq!(alice.run(&format!("{SRUN} -w n1 cat /version")), "base");
    alice.refused("srun -w n2 --container-name=mine true", "no container named mine");
    cluster.refused("srun -w n1 --container-name=mine true", "no container named mine");
    alice.refused("srun -w n1 --container-name=mine:exec true", "no step is running in container mine");

    let job = alice
        .submit("-w n1 -o log --container-name=mine --container-mounts=.:/work --wrap 'echo up; sleep 1000'");
    alice.await_file("log");
    assert_eq!(
        alice.run(&format!("srun --jobid={job} --overlap --container-name=mine:exec cat /work/log")),
        "up"
    );
}

fn a_saved_container_runs_as_an_image() {
    need_program("mksquashfs");
    let cluster = Cluster::start();
    let alice = with_archive(&cluster);
    alice.run(&format!(
        "{SRUN} --container-save=one.sqsh --container-mounts=.:/work sh -c 'echo one >/version; rm /bin/vi'"
    ));
    alice.run("sbatch -W --container-image=./one.sqsh --container-name=a --container-save=two.sqsh --wrap 'echo two >>/version'");
    let facts = "echo $(cat /version) $(ls /bin/vi /work/* 2>&-) $PWD $MINE $VIA";
    assert_eq!(
        alice.run(&format!("srun -Q --container-image=./two.sqsh --container-entrypoint sh -c '{facts}'")),
        "one two /app image entry"
    );
    // What is at a path now counts, and not what was cached from there.
    alice.run("cat one.sqsh >two.sqsh");
    assert_eq!(alice.run("srun -Q --container-image=./two.sqsh cat /version"), "one");
    alice.refused(
        &format!("{SRUN} --container-save=/root/x.sqsh true"),
        "cannot save the container to /root/x.sqsh",
    );
}

fn an_image_or_mount_gives_nothing_that_the_user_lacks() {
    need_program("mksquashfs");
    let cluster = Cluster::start();
    let alice = with_archive(&cluster);
    cluster.with("IMAGE", Registry::tool("image")).run(
        "echo secret >secret; chmod 600 secret; echo mine >mine; chmod 666 mine; install -m 600 base.tar private.tar
        mkdir bad; cp base/bin/busybox bad/id; chmod 4755 bad/id; mknod -m 666 bad/zero c 1 5; ln -s $PWD bad/out
        echo spoilt >spoilt; tar -Pcf links.tar --transform 's,^spoilt,out/mine,' spoilt
        tar -Prf links.tar --transform \"s,^spoilt,../../../../../../../../..$PWD/mine,\" spoilt
        $IMAGE build hostile base bad links.tar; tar -C hostile -cf hostile.tar .
        cp -a bad/. base; mksquashfs base hostile.sqsh -quiet -no-progress",
    );
    for image in ["hostile.tar", "hostile.sqsh"] {
        let facts = "echo $(/id -u) $(stat -c %a /id) $(ls /zero 2>&-) $(grep NoNewPrivs /proc/self/status)";
        assert_eq!(
            alice.run(&format!("srun -Q --container-image=./{image} sh -c '{facts}'")),
            "1 755 NoNewPrivs: 1"
        );
    }
    assert_eq!(cluster.run("cat mine"), "mine");
    alice.refused(
        &format!("{SRUN} --container-remap-root --container-mounts=./secret:/secret cat /secret"),
        "Permission denied",
    );
    alice.refused(
        &format!("{SRUN} --container-remap-root --container-mounts=/etc:/host touch /host/x"),
        "Permission denied",
    );
    cluster.run("srun -Q -w n1 --container-image=./private.tar true");
    alice.refused("srun -w n1 --container-image=./private.tar true", "Permission denied");
}

fn a_container_has_its_own_gpus_and_the_drivers_files() {
    sluice_tests::need_root();
    let dgx = Dgx::new(&[]);
    let root = dgx.root().display();
    let spec = format!(
        "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices: []\ncontainerEdits:\n  env: [NVIDIA_VISIBLE_DEVICES=void]
  hooks:\n  - {{hookName: createContainer, args: [nvidia-cdi-hook, create-symlinks, --link, 'libcuda.so.1::/lib/libcuda.so']}}
  mounts:\n  - {{hostPath: {root}/libcuda.so.550.1, containerPath: /lib/libcuda.so.550.1, options: [ro, nosuid, nodev, bind]}}"
    );
    let setup = dgx
        .cluster()
        .conf("TaskPlugin=task/cgroup")
        .conf("ProctrackType=proctrack/cgroup")
        .file("cgroup.conf", "ConstrainDevices=yes\n");
    let toml = format!("{}[containers]\ncdi_dirs = ['{{etc}}']\n", dgx.sluice_toml());
    let cluster = setup.file("sluice.toml", &toml).file("nvidia.yaml", &spec).start();
    cluster.run(&format!("cd {root}; mv libcuda.so.1 libcuda.so.550.1; ln -s libcuda.so.550.1 libcuda.so.1"));
    let srun = format!("{SRUN} --container-remap-root --container-mounts={root},../etc/openable:/openable");
    let alice = with_archive(&cluster);
    let facts = "echo $(/openable) $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $(realpath /lib/libcuda.so $LD_LIBRARY_PATH/libcuda.so.1)";
    assert_eq!(
        alice.run(&format!("{srun} --gpus=2 sh -c '{facts}'")),
        "nvidia0 nvidia1 0,1 void /lib/libcuda.so.550.1 /lib/libcuda.so.550.1"
    );
    assert_eq!(alice.run(&format!("{srun} sh -c 'echo none $(/openable) $(ls /lib 2>&-)'")), "none");
}
