//! `jobcomp/elasticsearch`, against a stand-in that gives the replies documented for the bulk API.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sluice_tests::{Cluster, Test, eventually, tests};

use crate::metrics::{SERVE_METRICS, address_of};

pub fn tests() -> Vec<Test> {
    tests![
        each_ending_is_a_document_with_slurms_fields,
        jobs_outlast_an_outage_a_crash_and_a_lost_reply,
        only_the_refused_part_of_a_batch_is_sent_again,
        a_batch_that_is_too_large_is_divided,
    ]
}

/// What becomes of a whole request.
#[derive(Clone, Copy)]
enum Fault {
    HangUp,
    TooManyRequests,
    /// Of more than one document.
    TooLarge,
    /// The documents are stored, and the sender never hears so.
    LostReply,
}

#[derive(Default)]
struct Index {
    documents: BTreeMap<String, Value>,
    /// The job's name and the status, for each item that was processed.
    answers: Vec<(String, u16)>,
    /// For the next requests. `outage` holds for those after them.
    faults: VecDeque<Fault>,
    outage: Option<Fault>,
    /// The status for the jobs of a name.
    refusals: BTreeMap<&'static str, u16>,
}

fn error(status: u16) -> Value {
    let (kind, reason) = match status {
        400 => ("document_parsing_exception", "failed to parse"),
        409 => ("version_conflict_engine_exception", "version conflict, document already exists"),
        _ => ("es_rejected_execution_exception", "rejected execution"),
    };
    json!({ "type": kind, "reason": reason })
}

impl Index {
    fn create(&mut self, action: &Value, document: &Value) -> Value {
        let (id, name) = (action["create"]["_id"].as_str().unwrap(), document["job_name"].as_str().unwrap());
        let unrefused = if self.documents.contains_key(id) { 409 } else { 201 };
        let status = self.refusals.get(name).copied().unwrap_or(unrefused);
        self.answers.push((name.into(), status));
        let mut item = json!({ "_index": "slurm", "_id": id, "status": status });
        if status == 201 {
            self.documents.insert(id.into(), document.clone());
            (item["result"], item["_version"]) = ("created".into(), 1.into());
        } else {
            item["error"] = error(status);
        }
        json!({ "create": item })
    }

    fn bulk(&mut self, body: &str) -> Option<(u16, Value)> {
        assert!(body.ends_with('\n'), "the bulk request must be terminated by a newline");
        let fault = self.faults.pop_front().or(self.outage);
        match fault {
            Some(Fault::HangUp) => return None,
            Some(Fault::TooManyRequests) => {
                return Some((429, json!({ "error": error(429), "status": 429 })));
            }
            Some(Fault::TooLarge) if body.lines().count() > 2 => return Some((413, json!({}))),
            Some(Fault::LostReply | Fault::TooLarge) | None => {}
        }
        let lines: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let items = Vec::from_iter(lines.chunks(2).map(|pair| self.create(&pair[0], &pair[1])));
        let errors = items.iter().any(|item| item["create"]["status"] != 201);
        (!matches!(fault, Some(Fault::LostReply)))
            .then(|| (200, json!({ "took": 1, "errors": errors, "items": items })))
    }

    fn statuses(&self, name: &str) -> Vec<u16> {
        self.answers.iter().filter(|(own, _)| own == name).map(|(_, status)| *status).collect()
    }
}

fn answer(index: &Mutex<Index>, mut stream: &TcpStream) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let head = head.to_lowercase();
    let header = |name| head.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert!(head.starts_with("post /slurm/_bulk "), "{head}");
    assert_eq!(header("content-type: "), "application/x-ndjson");
    assert_eq!(header("authorization: "), "Basic c2x1aWNlOnNlc2FtZQ==".to_lowercase());
    let mut body = vec![0; header("content-length: ").parse().unwrap()];
    reader.read_exact(&mut body)?;
    let Some((status, reply)) = index.lock().unwrap().bulk(str::from_utf8(&body).unwrap()) else {
        return Ok(());
    };
    let (reply, headers) = (reply.to_string(), "content-type: application/json\r\nconnection: close");
    write!(stream, "HTTP/1.1 {status} \r\n{headers}\r\ncontent-length: {}\r\n\r\n{reply}", reply.len())
}

struct Sink(Arc<Mutex<Index>>);

impl Sink {
    fn index(&self) -> MutexGuard<'_, Index> {
        self.0.lock().unwrap()
    }

    #[track_caller]
    fn await_that(&self, what: &str, is_so: impl Fn(&Index) -> bool) {
        eventually(what, || is_so(&self.index()).then_some(()));
    }
}

fn start(index: Index) -> (Cluster, Sink) {
    let (listener, index) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(index)));
    let location = format!("JobCompLoc=http://sluice:sesame@{}/slurm/_doc", listener.local_addr().unwrap());
    let sink = Sink(index.clone());
    // A request may break off, since the tests kill its sender.
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(answer(&index, &stream)))
    });
    let setup = Cluster::setup().conf("JobCompType=jobcomp/elasticsearch").conf(&location);
    (setup.file("sluice.toml", SERVE_METRICS).start(), sink)
}

fn finish(cluster: &Cluster, name: &str) {
    cluster.run(&format!("sbatch -W -J {name} --wrap true"));
}

fn await_failing(cluster: &Cluster, expected: &str) {
    let scrape = format!("curl -s {}/metrics", address_of(cluster, "ctld"));
    cluster.await_output(&format!("{scrape} | sed -n 's/^sluice_job_completion_failing //p'"), expected);
}

fn each_ending_is_a_document_with_slurms_fields() {
    let (cluster, sink) = start(Index::default());
    let failed = cluster.submit("-J 'a \"quote\"' -w n2 -c4 --gres=gpu:2 -t 5 --wrap 'exit 3'");
    cluster.submit("-J array -a 1-2 --wrap true");
    cluster.run(&format!("scancel {}", cluster.submit("-H -J held --wrap true")));
    let twice = cluster.submit("-J twice --wrap '[ -n \"$SLURM_RESTART_COUNT\" ] || exec sleep 600'");
    cluster.await_state(twice, "RUNNING");
    cluster.run(&format!("scontrol requeue {twice}"));
    sink.await_that("six documents", |index| index.documents.len() >= 6);

    let documents = sink.index().documents.clone();
    let summary = |own: &Value| format!("{} {} {}", own["job_name"], own["array_task_id"], own["state"]);
    let mut summaries = Vec::from_iter(documents.values().map(|own| summary(own).replace(['"', '\\'], "")));
    summaries.sort();
    assert_eq!(
        summaries.join(", "),
        "a quote null FAILED, array 1 COMPLETED, array 2 COMPLETED, held null CANCELLED, \
         twice null COMPLETED, twice null REQUEUED"
    );
    let document = documents.values().find(|own| own["jobid"] == failed).unwrap();
    cluster.await_output(&format!("sacct -nXP -j {failed} -o End"), document["@end"].as_str().unwrap());
    let expected = json!({
        "cluster": "test", "job_name": "a \"quote\"", "username": cluster.run("id -un"), "partition": "main",
        "nodes": "n2", "total_cpus": 4, "total_nodes": 1, "time_limit": 300, "exit_code": "3:0",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&document[field], value, "{field}");
    }
    assert!(document["tres_alloc"].as_str().unwrap().contains("gres/gpu=2"), "{document}");
}

fn jobs_outlast_an_outage_a_crash_and_a_lost_reply() {
    let (cluster, sink) = start(Index::default());
    finish(&cluster, "before");
    sink.await_that("the first job", |index| index.documents.len() == 1);
    *sink.index() = Index { outage: Some(Fault::HangUp), ..Index::default() };
    cluster.run("sbatch -W -J during -a 1-3 --wrap true");
    await_failing(&cluster, "1");
    let log = std::fs::read_to_string(cluster.state("log/ctld.log")).unwrap();
    assert!(log.contains("kept until Elasticsearch takes them") && !log.contains("sesame"), "{log}");

    cluster.crash("ctld");
    {
        let mut index = sink.index();
        (index.outage, index.faults) = (None, [Fault::TooManyRequests, Fault::LostReply].into());
    }
    sink.await_that("the batch to come again", |index| index.statuses("during").len() >= 6);
    finish(&cluster, "after");
    sink.await_that("the last job", |index| !index.statuses("after").is_empty());
    await_failing(&cluster, "0");
    let index = sink.index();
    assert_eq!(index.statuses("during"), [201, 201, 201, 409, 409, 409]);
    assert_eq!((index.statuses("before"), index.statuses("after")), (vec![], vec![201]));
    assert_eq!(index.documents.len(), 4);
}

fn only_the_refused_part_of_a_batch_is_sent_again() {
    let refusals = [("malformed", 400), ("throttled", 429)].into();
    let (cluster, sink) = start(Index { refusals, ..Index::default() });
    // One command ends them all, which makes them one batch.
    let jobs =
        ["malformed", "fine", "throttled"].map(|name| cluster.submit(&format!("-H -J {name} --wrap true")));
    cluster.run(&format!("scancel {}", jobs.map(|job| job.to_string()).join(" ")));
    sink.await_that("a refusal", |index| !index.statuses("throttled").is_empty());
    sink.index().refusals.remove("throttled");
    sink.await_that("two documents", |index| index.documents.len() == 2);
    await_failing(&cluster, "1");

    // As when an administrator mends the index's mapping.
    sink.index().refusals.clear();
    sink.await_that("three documents", |index| index.documents.len() == 3);
    await_failing(&cluster, "0");
    let index = sink.index();
    for (name, expected) in [("fine", &[201][..]), ("throttled", &[429, 201]), ("malformed", &[400, 201])] {
        let mut statuses = index.statuses(name);
        statuses.dedup();
        assert_eq!(statuses, expected, "{name}");
    }
}

fn a_batch_that_is_too_large_is_divided() {
    let (cluster, sink) = start(Index { outage: Some(Fault::TooLarge), ..Index::default() });
    cluster.run("for _ in 1 2 3 4 5; do sbatch -H -J held --wrap true; done; scancel -n held");
    sink.await_that("every job", |index| index.documents.len() == 5);
    assert_eq!(sink.index().statuses("held"), [201; 5]);
}
