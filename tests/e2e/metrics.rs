//! The daemons' metrics, read by a real Prometheus with the files in etc/monitoring.

use std::fs::{self, File};
use std::process::Child;

use serde_json::Value;
use sluice_tests::{Cluster, Dgx, Shell, Test, eventually, need_program, tests};

pub fn tests() -> Vec<Test> {
    tests![
        prometheus_evaluates_the_dashboard_and_the_alerts,
        no_label_names_a_job_and_none_a_user_under_private_data,
    ]
}

pub const SERVE_METRICS: &str = "[metrics]\naddress = '127.0.0.1'\n";
const SAMPLE: &str = include_str!("../../etc/monitoring/prometheus.yml");
const ALERTS: &str = include_str!("../../etc/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../etc/monitoring/grafana.json");
const SLEEP: &str = "--wrap 'exec sleep 600'";

/// Where a daemon serves its metrics, once it does.
pub fn address_of(cluster: &Cluster, daemon: &str) -> String {
    need_program("curl");
    eventually("a daemon's metrics", || {
        let file = fs::read(cluster.state(&format!("run/{daemon}.metrics.json"))).ok()?;
        Some(serde_json::from_slice::<Value>(&file).ok()?[0]["targets"][0].as_str()?.to_owned())
    })
}

struct Prometheus {
    process: Child,
    shell: Shell,
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Prometheus {
    /// With the sample files, but for the cluster's addresses, a quicker pace, and alerts that fire at once.
    fn start(cluster: &Cluster) -> Self {
        let hosts = [
            ("head:6821", "ctld"),
            ("head:6822", "dbd"),
            ("head:6824", "web"),
            ("node1:6823\", \"node2:6823", "noded-n1"),
        ];
        let sample = SAMPLE.replace("15s", "1s").replace("mycluster", "test");
        let config =
            hosts.iter().fold(sample, |text, (host, own)| text.replace(host, &address_of(cluster, own)));
        assert!(!config.contains(":682"), "{config}");
        fs::write(cluster.path("prometheus.yml"), config).unwrap();
        fs::write(cluster.path("alerts.yml"), ALERTS.replace("  for: ", "  # for: ")).unwrap();
        let (mut command, log) = (cluster.command("prometheus"), cluster.path("prometheus.log"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        command.arg("--web.listen-address=127.0.0.1:0").stderr(File::create(&log).unwrap());
        let mut prometheus = Self { process: command.spawn().unwrap(), shell: Shell::clone(cluster) };
        let address = eventually("Prometheus", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(prometheus.process.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("\"Listening on\"").filter(|_| log.contains("Server is ready"))?;
            Some(rest.split_once("address=")?.1.split_whitespace().next()?.to_owned())
        });
        prometheus.shell = cluster.with("API", format!("http://{address}/api/v1"));
        prometheus
    }

    fn get(&self, path: &str, parameter: &str) -> Value {
        let shell = self.shell.with("PARAMETER", parameter);
        let reply = shell.run(&format!("curl -sSG --data-urlencode \"$PARAMETER\" $API/{path}"));
        let mut reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!(reply["status"], "success", "{parameter}: {reply}");
        reply["data"].take()
    }

    /// Waits for the query to have a result, and for its first value to pass.
    #[track_caller]
    fn await_value(&self, query: &str, passes: impl Fn(f64) -> bool) {
        eventually(query, || {
            let found = self.get("query", &format!("query={query}"));
            passes(found["result"][0]["value"][1].as_str()?.parse().unwrap()).then_some(())
        });
    }

    fn alerts(&self) -> Vec<Value> {
        list(&self.get("rules", "type=alert")["groups"][0]["rules"]).to_vec()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn prometheus_evaluates_the_dashboard_and_the_alerts() {
    need_program("prometheus");
    let dgx = Dgx::new(&[]);
    dgx.script([0, 1], "busy 50");
    let setup = dgx.watched(&format!("[waste]\nidle_time = '0:01'\n{SERVE_METRICS}"));
    let rule = "function slurm_job_submit(job) assert(job.name ~= 'breaks') end";
    let cluster = setup.conf("JobSubmitPlugins=lua").file("job_submit.lua", rule).start();
    let prometheus = Prometheus::start(&cluster);
    cluster.run("sbatch -W --wrap true");
    cluster.await_state(cluster.submit(&format!("--gres=gpu:4 {SLEEP}")), "RUNNING");
    cluster.submit(&format!("--gres=gpu:8 -a 1-2 {SLEEP}"));
    cluster.submit(&format!("-H {SLEEP}"));
    cluster.run("scontrol update NodeName=n1 State=DRAIN Reason=fans");
    prometheus.await_value("count(count by (daemon) (sluice_build_info))", |daemons| daemons == 4.0);
    cluster.refused("sbatch -J breaks --wrap true", "job_submit.lua has failed");

    check_dashboard(&prometheus, &cluster.run("id -un"));
    prometheus.await_value("sluice_jobs_ended_total{state='COMPLETED'}", |jobs| jobs == 1.0);
    prometheus.await_value("sluice_job_wait_seconds_count", |jobs| jobs == 2.0);
    check_alerts(&prometheus);
    let known = prometheus.get("label/__name__/values", "start=0");
    let words = [DASHBOARD, ALERTS].map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.into_iter().flatten().filter(|word| word.starts_with("sluice_")) {
        assert!(list(&known).contains(&name.into()), "no daemon serves {name}");
    }
}

fn check_dashboard(prometheus: &Prometheus, user: &str) {
    let text = DASHBOARD.replace("$cluster", "test").replace("$user", user).replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let queries = |panel: &Value| {
        Vec::from_iter(list(&panel["targets"]).iter().map(|own| own["expr"].as_str().unwrap().to_owned()))
    };
    let panels = list(&dashboard["panels"]);
    let titled = |title| queries(panels.iter().find(|panel| panel["title"] == title).unwrap()).remove(0);
    let figures = [
        ("Running jobs", 1.0),
        ("Pending jobs", 2.0),
        ("GPUs held", 0.5),
        ("GPUs busy", 0.125),
        ("Nodes down or drained", 1.0),
        ("GPUs held and left idle", 2.0),
        ("Least busy nodes that have jobs", 0.125),
        ("User's running jobs", 1.0),
        ("User's pending jobs", 2.0),
        ("User's blocked jobs", 1.0),
        ("GPUs held by user", 4.0),
        ("GPUs asked for by user", 16.0),
    ];
    for (title, expected) in figures {
        prometheus.await_value(&titled(title), |value| (value - expected).abs() < 1e-9);
    }
    for title in ["Longest wait", "GPU power", "GPU-hours held, last 24 hours"] {
        prometheus.await_value(&titled(title), |value| value > 0.0);
    }
    // A misspelt label gives no error, only no result.
    panels.iter().flat_map(queries).for_each(|query| prometheus.await_value(&query, |_| true));

    for (variable, expected) in list(&dashboard["templating"]["list"])[1..].iter().zip(["test", user]) {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert_eq!(
            list(&prometheus.get(&format!("label/{label}/values"), &format!("match[]={series}"))),
            [expected]
        );
    }
}

fn check_alerts(prometheus: &Prometheus) {
    let expected = ["SluiceNodesDrained", "SluiceGpusWasted", "SluiceSubmitRulesFailing"];
    // These two depend on how busy the machine is.
    let is_steady = |name: &&str| !["SluiceSchedulerSlow", "SluiceAccountingBehind"].contains(name);
    let alerts = eventually("the alerts to fire", || {
        let alerts = prometheus.alerts();
        let firing =
            alerts.iter().filter(|own| own["state"] == "firing").filter_map(|own| own["name"].as_str());
        firing.filter(is_steady).eq(expected).then_some(alerts)
    });
    assert_eq!(alerts.len(), ALERTS.matches("- alert:").count());
    for alert in &alerts {
        assert_eq!(alert["health"], "ok", "{alert}");
        // Without its threshold, each must have a figure to watch.
        prometheus.await_value(alert["query"].as_str().unwrap().rsplitn(3, ' ').last().unwrap(), |_| true);
    }
    let drained = alerts.iter().find(|own| own["name"] == expected[0]).unwrap();
    assert_eq!(drained["alerts"][0]["annotations"]["summary"], "Nodes drained on test: 1. See `sinfo -R`.");
}

fn no_label_names_a_job_and_none_a_user_under_private_data() {
    let cluster = Cluster::setup().conf("PrivateData=jobs").file("sluice.toml", SERVE_METRICS).start();
    cluster.await_state(cluster.submit(&format!("--gres=gpu:2 {SLEEP}")), "RUNNING");
    cluster.await_output("sacct -nXP -o State", "RUNNING");
    let pages = ["ctld", "dbd", "noded-n1", "noded-n2", "web"].map(|daemon| address_of(&cluster, daemon));
    let scrape = format!("curl -s {}/metrics", pages.join("/metrics "));
    cluster.await_output(
        &format!("{scrape} | grep -o '^sluice_[a-z]*_held_gpu.*user=.*}}'"),
        "sluice_user_held_gpus{user=\"(others)\"}\nsluice_day_held_gpu_hours{cluster=\"test\",user=\"(others)\"}",
    );
    assert_eq!(cluster.run(&format!("{scrape} | grep -o 'user=\"[^\"]*\"' | sort -u")), "user=\"(others)\"");
    assert_eq!(
        cluster.run(&format!(
            "{scrape} | grep -v ^sluice_gpu_ | grep -o '[a-z_]*=\"' | tr -d '=\"' | sort -u | xargs"
        )),
        "cluster daemon health le node partition state status user version"
    );
}
