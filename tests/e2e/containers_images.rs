//! Images from a real registry, and the nodes' cache of them.

use sluice_tests::{ALICE, BOB, Cluster, Registry, Shell, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        two_nodes_pull_once_with_the_users_login_and_serve_nobody_else,
        an_api_key_gets_a_token_as_from_ngc,
        a_tag_stands_for_one_image_throughout_a_job,
        a_layer_that_does_not_match_its_digest_is_refused,
        the_cache_keeps_its_limit_and_spares_what_runs,
        a_step_that_is_cancelled_while_it_pulls_leaves_nothing,
    ]
}

fn logged_in(cluster: &Cluster, registry: &Registry) -> Shell {
    let alice = cluster.as_user(ALICE).with("ENROOT_CONFIG_PATH", cluster.path("enroot"));
    alice.run(&format!(
        "mkdir -m 700 enroot; echo machine {} login alice password secret >enroot/.credentials",
        registry.address
    ));
    alice
}

fn push_version(registry: &Registry, tag: &str, version: &str, megabytes: u32) -> String {
    registry.shell.run(&format!(
        "mkdir -p top; echo {version} >top/version; head -c {megabytes}M /dev/urandom >top/filler"
    ));
    registry.push(tag, "null", "top")
}

fn two_nodes_pull_once_with_the_users_login_and_serve_nobody_else() {
    let (cluster, registry) = (Cluster::start(), Registry::start());
    let (alice, image) = (logged_in(&cluster, &registry), push_version(&registry, "v1", "one", 0));
    let srun = format!(
        "srun -N2 --ntasks-per-node=2 --container-image={image} sh -c 'echo $SLURMD_NODENAME $(cat /version)'"
    );
    let ran = alice.run(&format!("for job in 1 2 3; do {srun} 2>>progress & done | sort -u"));
    assert_eq!(ran, "n1 one\nn2 one");
    // Each node took the configuration and two layers, and each step's first node alone asked for the tag.
    assert_eq!((registry.served("GET", "blobs"), registry.served("HEAD", "manifests")), (6, 3));
    assert_eq!(alice.run(&format!("grep -c 'sluice: n[12]: pulling {image}: 2 layers' progress")), "2");

    let pinned = alice.run(&format!("srun --container-image={image} sh -c 'echo $SLURM_JOB_CONTAINER'"));
    assert!(pinned.contains("@sha256:"), "{pinned}");
    for option in [format!("--container-image={image}"), pinned.clone()] {
        cluster.as_user(BOB).refused(&format!("srun {option} true"), "wants a login");
    }
    cluster.as_user(BOB).refused("cat ../state/*/*/cache/images/*-image-*/data/root/version", "No such file");
    alice.refused(&format!("srun --container-image={image}x true"), "no such image or tag");
    alice.run("sed -i s/secret/wrong/ enroot/.credentials");
    alice.refused(&format!("srun -N2 --container-image={image} true"), "refuses the login of alice");
    drop(registry);
    assert_eq!(alice.run(&format!("srun {pinned} cat /version")), "one");
}

fn an_api_key_gets_a_token_as_from_ngc() {
    let (cluster, registry) = (Cluster::start(), Registry::with_tokens());
    let (alice, image) = (logged_in(&cluster, &registry), registry.push("v1", "null", ""));
    alice.run("echo 'machine 127.0.0.1 login $oauthtoken password $KEY' >enroot/.credentials");
    let srun = format!("srun -Q --container-image='$oauthtoken@{image}' cat /version");
    alice.with("KEY", "wrong").refused(&srun, "refuses the login of $oauthtoken");
    assert_eq!(alice.with("KEY", "api-key").run(&srun), "base");
}

fn a_tag_stands_for_one_image_throughout_a_job() {
    let (cluster, registry) = (Cluster::start(), Registry::start());
    let (alice, image) = (logged_in(&cluster, &registry), push_version(&registry, "latest", "one", 0));
    let srun = format!("srun -Q --container-image={image}");
    alice.submit(&format!("-N2 -o log --wrap '{srun} -N1 -w n1 cat /version; until [ -e go ]; do sleep 0.1; done; {srun} cat /version'"));
    alice.await_file("log");
    push_version(&registry, "latest", "two", 0);
    alice.run("touch go");
    alice.await_output("cat log", "one\none\none");
    let newer = alice.attempt(&format!("srun -w n1 --container-image={image} cat /version"));
    assert_eq!(newer.stdout, "two");
    assert!(newer.stderr.contains(": 1 layer, ") && newer.stderr.contains("1 more"), "{newer:?}");
}

fn a_layer_that_does_not_match_its_digest_is_refused() {
    let (cluster, registry) = (Cluster::start(), Registry::start());
    let (alice, image) = (logged_in(&cluster, &registry), registry.push("v1", "null", ""));
    registry.shell.run("printf spoilt | dd of=$(find storage -name data -size +100k) seek=5000 bs=1 conv=notrunc status=none");
    alice.refused(&format!("srun --container-image={image} true"), "does not match its digest");
    cluster.await_output("find ../state -path '*/images/*' -name data", "");
}

fn the_cache_keeps_its_limit_and_spares_what_runs() {
    let cluster =
        Cluster::setup().without("NodeName=n2").file("sluice.toml", "[cache]\nimages = '40M'\n").start();
    let registry = Registry::start();
    let alice = logged_in(&cluster, &registry);
    let images = ["a", "b", "c", "d"].map(|tag| push_version(&registry, tag, tag, 8));
    alice.submit(&format!(
        "-o log --container-image={} --wrap 'touch /tmp/up; echo up; sleep 1000'",
        images[0]
    ));
    alice.await_output("tail -1 log", "up");
    images[1..].iter().for_each(|image| drop(alice.run(&format!("srun -Q --container-image={image} true"))));
    let cached = cluster.run("cat $(find ../state -path '*/images/*/root/version') | sort | xargs");
    assert!(cached.starts_with('a') && cached.ends_with('d') && !cached.contains('b'), "{cached}");
    assert!(cluster.run("du -sm $(find ../state -name images) | cut -f1").parse::<u32>().unwrap() <= 41);
    alice.refused(
        &format!("srun --container-image={} true", push_version(&registry, "e", "e", 45)),
        "cache.images allows 40.0 MiB",
    );
}

fn a_step_that_is_cancelled_while_it_pulls_leaves_nothing() {
    let cluster = Cluster::start();
    let (alice, silent) = (cluster.as_user(ALICE), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let image = format!("--container-image={}#app@sha256:{}", silent.local_addr().unwrap(), "0".repeat(64));
    for arguments in [format!("{image} --wrap true"), format!("--wrap 'srun {image} true'")] {
        let job = alice.submit(&arguments);
        let (mut call, _) = silent.accept().unwrap();
        alice.run(&format!("scancel {job}"));
        cluster.await_state(job, "CANCELLED");
        std::io::copy(&mut call, &mut std::io::sink()).unwrap();
        cluster.await_output("find ../state -path '*/images/*' -name data", "");
    }
}
