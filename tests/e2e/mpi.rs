//! Real MPI libraries and PMI clients, started by srun and by their own launchers.

use std::fs;
use std::path::Path;

use sluice_tests::{ALICE, Cluster, Setup, Test, need_program, skip, tests};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/mpi");
/// The nodes share one host. Over UCX's TCP transport MPICH 4.0 sometimes hangs.
pub const ONE_HOST: [(&str, &str); 9] = [
    ("UCX_TLS", "posix,self"),
    ("UCX_LOG_LEVEL", "error"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "vader,tcp,self"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("GLOO_SOCKET_IFNAME", "lo"),
];
/// `node` is the sum of the ranks that share a node.
const BLOCK: &str = "\
0/4 part=0 n1 node=1 all=6
1/4 part=0 n1 node=1 all=6
2/4 part=0 n2 node=5 all=6
3/4 part=0 n2 node=5 all=6";
const CYCLIC: &str = "\
0/5 part=0 n1 node=6 all=10
1/5 part=0 n2 node=4 all=10
2/5 part=0 n1 node=6 all=10
3/5 part=0 n2 node=4 all=10
4/5 part=0 n1 node=6 all=10";
const TWO_BY_TWO: &str = "-N2 --ntasks-per-node=2";

pub fn tests() -> Vec<Test> {
    tests![
        mpich_runs_over_pmi_1,
        a_pmi_2_client_shares_keys_and_attributes,
        open_mpi_runs_over_pmix,
        pmix_fences_subsets_and_fetches_on_demand,
        a_heterogeneous_step_is_one_world,
        an_abort_ends_the_step,
        a_rank_that_ends_early_does_not_hang_the_others,
        the_server_is_the_users_and_outlasts_a_signal,
        a_killed_step_leaves_no_pmix_folder,
        an_unusable_libpmix_is_named,
        both_libraries_run_in_a_container,
    ]
}

fn setup() -> Setup {
    let setup = Cluster::setup().conf("TmpFS={etc}/../work");
    ONE_HOST.iter().fold(setup, |setup, (name, value)| setup.env(name, value))
}

fn compile(cluster: &Cluster, compiler: &str, source: &str, flags: &str) {
    need_program(compiler);
    cluster.with("SOURCES", SOURCES).run(&format!("{compiler} -o program \"$SOURCES/{source}\" {flags}"));
}

/// A cluster in which `./program` is tests/mpi/ranks.c.
fn with_ranks(compiler: &str) -> Cluster {
    let cluster = setup().start();
    compile(&cluster, compiler, "ranks.c", "");
    cluster
}

fn need_library(cluster: &Cluster, file: &str) {
    if cluster.attempt(&format!("/sbin/ldconfig -p | grep -F {file}")).status != Some(0) {
        skip(format!("needs {file}"));
    }
}

fn pmix_folders(cluster: &Cluster) -> usize {
    let names = fs::read_dir(cluster.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("pmix.")).count()
}

fn runs_in_any_distribution(cluster: &Cluster, mpi: &str) {
    assert_eq!(cluster.run(&format!("srun --mpi={mpi} {TWO_BY_TWO} ./program | sort")), BLOCK);
    let cyclic = format!("srun --mpi={mpi} -N2 -n5 --ntasks-per-node=3 -m cyclic ./program | sort");
    assert_eq!(cluster.run(&cyclic), CYCLIC);
}

fn mpich_runs_over_pmi_1() {
    let cluster = with_ranks("mpicc.mpich");
    runs_in_any_distribution(&cluster, "pmi2");
    let published = cluster.run(&format!("srun --mpi=pmi2 {TWO_BY_TWO} ./program publish"));
    assert_eq!(published.matches("port=here").count(), 4, "{published}");
}

fn a_pmi_2_client_shares_keys_and_attributes() {
    let cluster = setup().conf("MpiDefault=pmi2").start();
    need_library(&cluster, "libpmi2.so.0");
    compile(&cluster, "cc", "pmi2.c", "-l:libpmi2.so.0");
    let expected = "\
0/4 job=1.0 next=a=b;1 leader=0 (vector,(0,2,1),(0,2,1))
1/4 job=1.0 next=a=b;2 leader=1 (vector,(0,2,1),(0,2,1))
2/4 job=1.0 next=a=b;3 leader=0 (vector,(0,2,1),(0,2,1))
3/4 job=1.0 next=a=b;0 leader=1 (vector,(0,2,1),(0,2,1))";
    assert_eq!(cluster.run(&format!("srun {TWO_BY_TWO} -m cyclic ./program | sort")), expected);
}

fn open_mpi_runs_over_pmix() {
    let cluster = with_ranks("mpicc.openmpi");
    runs_in_any_distribution(&cluster, "pmix");
    assert_eq!(pmix_folders(&cluster), 0);
}

fn pmix_fences_subsets_and_fetches_on_demand() {
    let cluster = setup().start();
    let flags = cluster.attempt("pkg-config --cflags --libs pmix");
    if flags.status != Some(0) {
        skip("needs libpmix's headers and pkg-config");
    }
    compile(&cluster, "cc", "pmix.c", &flags.stdout);
    let printed = cluster.run(&format!("srun --mpi=pmix {TWO_BY_TWO} ./program | sort"));
    assert_eq!(printed, "0/4 partner=12\n1/4 partner=13\n2/4 partner=10\n3/4 partner=11");
}

fn a_heterogeneous_step_is_one_world() {
    let expected = "0/3 part=0 n1 node=0 all=3\n1/3 part=1 n2 node=3 all=3\n2/3 part=1 n2 node=3 all=3";
    for (compiler, mpi) in [("mpicc.mpich", "pmi2"), ("mpicc.openmpi", "pmix")] {
        let cluster = with_ranks(compiler);
        let srun =
            |second| format!("srun --mpi={mpi} -w n1 -n1 ./program : -w {second} -n2 ./program | sort");
        assert_eq!(cluster.run(&srun("n2")), expected);
        assert_eq!(cluster.run(&srun("n1")), expected.replace("n2", "n1"));
    }
}

fn an_abort_ends_the_step() {
    for (compiler, mpi, status) in [("mpicc.mpich", "pmi2", 143), ("mpicc.openmpi", "pmix", 7)] {
        let outcome = with_ranks(compiler).attempt(&format!("srun --mpi={mpi} {TWO_BY_TWO} ./program abort"));
        assert!(outcome.stderr.contains("rank 1 aborted the step"), "{outcome:?}");
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(status), ""), "{outcome:?}");
    }
}

fn a_rank_that_ends_early_does_not_hang_the_others() {
    let without_rank_1 = "bash -c '[ $SLURM_PROCID != 1 ] && exec ./program'";
    let mpich = with_ranks("mpicc.mpich");
    mpich.refused(&format!("srun --mpi=pmi2 {TWO_BY_TWO} {without_rank_1}"), "waiting for rank 1");
    mpich.refused(&format!("srun --mpi=pmi2 -N2 -n2 {without_rank_1}"), "whose tasks have all ended");
    let open_mpi = with_ranks("mpicc.openmpi");
    open_mpi
        .refused(&format!("srun --mpi=pmix {TWO_BY_TWO} {without_rank_1}"), "rank 1 ended without joining");
    open_mpi.refused(&format!("srun --mpi=pmix -N2 -n2 {without_rank_1}"), "whose tasks have all ended");
    open_mpi.refused("srun --mpi=pmix -N2 -n2 ./program crash", "rank 1 ended without finalizing");
}

fn the_server_is_the_users_and_outlasts_a_signal() {
    let cluster = setup().start();
    need_program("pgrep");
    let task = r#"
        ps -o user= -p "$(pgrep -P $PPID -x sluice-mpi)"
        trap 'signalled=1' USR1
        scancel --signal=USR1 $SLURM_JOB_ID.0
        until [ "$signalled" ]; do sleep 0.05; done
        echo cmd=get_universe_size >&$PMI_FD
        head -n1 <&$PMI_FD
    "#;
    let alice = cluster.as_user(ALICE).with("TASK", task);
    assert_eq!(
        alice.run(r#"srun --mpi=pmi2 bash -c "$TASK""#),
        format!("{ALICE}\ncmd=universe_size rc=0 size=1")
    );
    alice
        .refused("srun --mpi=pmi2 bash -c 'echo hello >&$PMI_FD; exec sleep 1000'", "broke the PMI protocol");
}

fn a_killed_step_leaves_no_pmix_folder() {
    let cluster = setup().start();
    need_library(&cluster, "libpmix.so.2");
    let job = cluster
        .submit(r#"--wrap 'srun --mpi=pmix sh -c "echo \$PMIX_SERVER_TMPDIR >folder; exec sleep 1000"'"#);
    assert!(Path::new(&cluster.await_file("folder")).is_dir());
    assert_eq!(pmix_folders(&cluster), 1);
    cluster.run(&format!("scancel --signal=KILL {job}.0"));
    cluster.await_state(job, "FAILED");
    assert_eq!(pmix_folders(&cluster), 0);
}

fn an_unusable_libpmix_is_named() {
    let folder = sluice_tests::open_folder();
    fs::write(folder.path().join("libpmix.so.2"), "").unwrap();
    let cluster = setup().env("LD_LIBRARY_PATH", folder.path().to_str().unwrap()).start();
    cluster.refused("srun --mpi=pmix true", "--mpi=pmix needs libpmix on the node");
    assert_eq!(cluster.run("srun --mpi=pmi2 printenv PMI_RANK"), "0");
}

fn both_libraries_run_in_a_container() {
    for (compiler, mpi) in [("mpicc.mpich", "pmi2"), ("mpicc.openmpi", "pmix")] {
        let cluster = with_ranks(compiler);
        // The two nodes' containers share this host, and cannot reach each other's descriptors.
        let alice = crate::containers::with_archive(&cluster).with("UCX_POSIX_USE_PROC_LINK", "n");
        let mounts =
            "--container-mounts=/usr:/usr:ro,/lib,/lib64,/etc/alternatives,/etc/openmpi,./program:/program";
        for user in ["--no-container-remap-root", "--container-remap-root"] {
            let srun =
                format!("srun -Q --mpi={mpi} {TWO_BY_TWO} --container-image=./base.tar {mounts} {user}");
            assert_eq!(alice.run(&format!("{srun} /program | sort")), BLOCK, "{mpi} {user}");
        }
    }
}
