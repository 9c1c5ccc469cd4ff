use sluice_model::ids::JobId;
use sluice_model::job::{ArrayPart, ArrayTasks, JobState};
use sluice_model::reason::Reason;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::view::JobView;

use super::*;
use crate::format::samples::{array, cluster, mask_times, running, waiting};

fn request(arguments: &[&str]) -> Result<Request> {
    Request::read(&SYNTAX.parse(arguments)?)
}

/// The jobs have their detail only if the request asks for it.
fn squeue(arguments: &[&str], jobs: &[JobView]) -> String {
    let (request, mut jobs, mut out) = (request(arguments).unwrap(), jobs.to_vec(), Vec::new());
    jobs.iter_mut().for_each(|job| job.detail = job.detail.take().filter(|_| request.query.detail));
    rows::write(&mut out, &request, jobs, &cluster(), Timestamp(9000)).unwrap();
    mask_times(&String::from_utf8(out).unwrap())
}

fn ids(arguments: &[&str], jobs: &[JobView]) -> String {
    squeue(&[&["-ho%i"], arguments].concat(), jobs).trim().replace('\n', " ")
}

fn task(id: u32, array: u32, index: u32, job: JobView) -> JobView {
    let part = ArrayPart { array: JobId(array), tasks: ArrayTasks::One(index), throttle: None };
    JobView { id: JobId(id), array: Some(part), ..job }
}

#[test]
fn the_plain_listing_goes_by_partition_and_state_without_detail() {
    let jobs = [running(1), waiting(2), JobView { partition: "dev".into(), ..running(3) }];
    let expected = [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n",
        "                 3       dev    train      ada  R       1:05      2 n[1-2]\n",
        "                 2      main    train      ada PD       0:00      2 (JobHeldUser)\n",
        "                 1      main    train      ada  R       1:05      2 n[1-2]\n",
    ];
    assert_eq!(squeue(&[], &jobs), expected.concat());
    assert!(!request(&["-l"]).unwrap().query.detail);
    assert!(request(&["-Sm"]).unwrap().query.detail);
}

#[test]
fn fields_of_a_running_and_a_waiting_job() {
    let jobs = [running(1), JobView { time_limit: TimeLimit::UNLIMITED, ..waiting(2) }];
    assert_eq!(
        squeue(&["-hSi", "-o%B|%b|%m|%L|%S|%e|%p|%z|%E"], &jobs),
        "n1|gres/gpu:2|1.50G|1:28:55|<time>|<time>|0.00000000023283|*:*:*|(null)\n\
         n/a|gres/gpu:2|1.50G|UNLIMITED|N/A|N/A|0.00000000000000|*:*:*|(null)\n"
    );
    assert_eq!(
        squeue(&["-hSi", "--noconvert", "-OMinMemory:|,PendingTime:|,Cluster:|,tres-alloc:"], &jobs),
        "1536M|0|lab|cpu=8,mem=3G,node=2,gres/gpu=4,gres/gpu:h100=4\n1536M|9|lab|cpu=8,mem=3G,node=2,gres/gpu=4\n"
    );
    assert_eq!(squeue(&["-hOStdOut:"], &jobs[..1]), "slurm-%j.out\n");
    assert_eq!(squeue(&["-hOStdOut:", "--expand-patterns"], &jobs[..1]), "/home/ada/slurm-1.out\n");
}

#[test]
fn no_two_fields_share_a_name_or_a_letter() {
    for (position, field) in FIELDS.iter().enumerate() {
        for other in FIELDS.iter().skip(position + 1) {
            assert!(!field.name.eq_ignore_ascii_case(other.name), "{}", field.name);
            assert!(field.letter.is_none() || field.letter != other.letter, "{}", field.name);
        }
    }
    assert_eq!(FIELDS.by_letters("%all").unwrap().fields.len(), 52);
}

#[test]
fn waiting_tasks_fold_when_they_wait_alike() {
    let jobs = [
        array(1, "4-5"),
        task(2, 1, 1, running(0)),
        task(3, 1, 2, JobView { reason: Reason::BeginTime, ..waiting(0) }),
        task(4, 1, 3, waiting(0)),
    ];
    assert_eq!(ids(&["-Si"], &jobs), "1_1 1_2 1_[3-5]");
    assert_eq!(ids(&["-Si", "-r"], &jobs), "1_1 1_2 1_3 1_4 1_5");
    assert_eq!(ids(&["-j1_4"], &[array(1, "4")]), "1_4");
    assert_eq!(ids(&["-j1"], &[array(1, "4")]), "1_[4]");
}

#[test]
fn keys_sort_by_value_and_not_by_text() {
    let on = |id, nodes: &str| JobView { node_list: nodes.into(), ..running(id) };
    let jobs = [waiting(2), on(9, "n[10-11]"), on(10, "n9"), waiting(11)];
    assert_eq!(ids(&["-S-i"], &jobs), "11 10 9 2");
    assert_eq!(ids(&["-SN,i"], &jobs), "10 9 2 11");
    assert_eq!(ids(&["--start", "-tall"], &jobs), "9 10 2 11");
}

#[test]
fn priority_lists_a_job_in_each_partition_by_tier() {
    let jobs = [JobView { partition: "main,dev".into(), ..waiting(1) }, running(2)];
    assert_eq!(squeue(&["-hPS-p", "-o%i %P"], &jobs), "1 dev\n2 main\n1 main\n");
    assert_eq!(squeue(&["-hPpdev", "-o%i %P"], &jobs[..1]), "1 dev\n");
}

#[test]
fn bounds_on_run_time_leave_out_waiting_jobs() {
    let jobs = [waiting(1), running(2), JobView { run_seconds: 5, ..running(3) }];
    assert_eq!(ids(&["--running-over=1"], &jobs), "2");
    assert_eq!(ids(&["--running-under=1:00"], &jobs), "3");
}

#[test]
fn states_that_never_occur_match_nothing() {
    assert!(request(&["-tSI,stopped"]).unwrap().matches_nothing);
    assert_eq!(request(&["-tsi,r"]).unwrap().query.filter.states, [JobState::Running]);
}

#[test]
fn an_empty_list_selects_no_job() {
    for arguments in [["-j", ""], ["-u", ""], ["-u", "no such user"]] {
        assert!(request(&arguments).unwrap().matches_nothing, "{arguments:?}");
    }
    assert!(!request(&["-j"]).unwrap().matches_nothing);
}

#[test]
fn mistakes_are_named() {
    let cases: [(&[&str], &str); 7] = [
        (&["-tsleepy"], "Invalid --states specification: invalid job state \"sleepy\""),
        (&["-j", "x"], "invalid job id \"x\""),
        (&["-j", "1", "2"], "Unrecognized option: 2"),
        (&["-o%i", "-OName"], "-O (--Format) is incompatible"),
        (&["-lo%i"], "Options -o(--format) and -l(--long)"),
        (&["-i0"], "Invalid --iterate specification"),
        (&["-S%"], "Invalid --sort specification"),
    ];
    for (arguments, expected) in cases {
        let message = request(arguments).err().unwrap().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn variables_give_way_to_typed_options() {
    let headings = |arguments: &[&str]| {
        let variables = |name: &str| (name == "SQUEUE_FORMAT").then(|| "%j".into());
        let options = SYNTAX.parse(arguments).unwrap().over(SYNTAX.environment(variables).unwrap());
        Request::read(&options).unwrap().layout.fields.len()
    };
    assert_eq!([&[][..], &["-OJobId,Name"], &["-l"]].map(headings), [1, 2, 9]);
}
