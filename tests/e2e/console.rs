//! The console, in a browser and over TLS.

use sluice_tests::hosts::Program;
use sluice_tests::web::run_script;
use sluice_tests::{Hosts, Test, need_program, need_root, open_folder, tests};

pub fn tests() -> Vec<Test> {
    tests![in_chromium_each_role_can_do_its_own_part_and_no_more, a_login_host_serves_it_over_tls]
}

fn in_chromium_each_role_can_do_its_own_part_and_no_more() {
    need_root();
    need_program("chromium");
    let (cluster, _directory) = crate::identity::site_with_directory();
    run_script(&cluster, "browser.py");
}

fn a_login_host_serves_it_over_tls() {
    need_program("curl");
    need_program("openssl");
    let folder = open_folder();
    let [chain, key] = ["chain", "key"].map(|name| folder.path().join(name).display().to_string());
    let settings = format!("host = 'login'\nlisten = '0.0.0.0:443'\ncertificate = '{chain}'\nkey = '{key}'");
    let mut hosts = Hosts::setup().logins(&["login"]).toml("web", &settings).start();
    let login = hosts.on("login").with("CURL_CA_BUNDLE", &chain);
    login.run(&format!(
        "openssl req -x509 -newkey ed25519 -nodes -keyout {key} -out {chain} -subj /CN=login \
             -addext subjectAltName=DNS:login
         setsid sluice web >web.log 2>&1 &"
    ));
    login.await_output("curl -s -o /dev/null -w '%{http_code}' https://login/jobs", "200");
    let head = login.run(r#"curl -sS -i -c jar "$(sluice web link)""#).to_lowercase();
    for word in ["set-cookie: __host-", "; secure", "; httponly", "samesite=", "content-security-policy"] {
        assert!(head.contains(word), "{word} is not in {head}");
    }
    assert!(login.run("curl -sSf -b jar https://login/sluice/v1/session").contains(r#""role":"admin""#));
    assert!(login.run("curl -sSf -b jar https://login/slurm/v0.0.45/nodes").contains("IDLE"));
    login.refused("curl -sSf http://login:443/jobs", "curl");

    hosts.kill("head", Program::Ctld);
    let ping = login.run("curl -sSf -b jar https://login/slurm/v0.0.45/ping");
    assert!(ping.contains(r#""responding":false"#), "{ping}");
}
