use std::io::Write;

use crate::rig::{FOUR_NODES, Rig, TWO_GPU_NODES, swf};

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_format_reads_alike_however_it_was_saved() {
    let traces = [
        format!("; Version: 2.2\n\n{}", swf(&[[10, 50, 2, 60, 1], [0, 100, 4, 120, 1]])),
        "cpus,Submit Time,run_time,wall_time\n2.0,10.0,50,60\n\n\"4\", 0 ,1e2,120\n".into(),
        "submit;run;nodes\n10;50;2\n0;100;4\n".into(),
        "start\tend\tsubmit\tprocessors\n500\t550\t10\t2\n0\t100\t0\t4\n".into(),
        "JobID|Submit|Elapsed|Timelimit|NCPUS|\n1|2024-05-01T00:00:10|00:00:50|00:01:00|2|\n\
         1.batch|2024-05-01T00:00:10|00:00:50||1|\n2|2024-05-01T00:00:00|00:01:40|UNLIMITED|4|\n"
            .into(),
    ];
    for trace in traces {
        let windows = format!("\u{feff}{}", trace.replace('\n', "\r\n"));
        for bytes in [trace.clone().into_bytes(), gzipped(&trace), gzipped(&windows), windows.into_bytes()] {
            assert_eq!(
                Rig::new(FOUR_NODES, bytes).jobs("", "cpus wait run"),
                ["4 0 100", "2 90 50"],
                "{trace}"
            );
        }
    }
}

#[test]
fn a_bad_row_is_an_error_with_its_line() {
    let good = swf(&[[0, 10, 1, 60, 1]]);
    let cases = [
        (format!("; note\n{good}2 5 -1 10\n"), "@trace:3: a line of SWF has 18 fields, and this has 4"),
        (
            format!("{good}{}", good.replace(" 10 ", " ten ")),
            "@trace:2: field 4 is \"ten\": expected a length",
        ),
        (
            "submit,run,cpus\r\n0,1,1\r\n\r\n\r\n0,-7,1\r\n".into(),
            "@trace:5: run is \"-7\": expected a length",
        ),
        ("submit,run,cpus\n0,1,1.5\n".into(), "@trace:2: cpus is \"1.5\": expected a whole number"),
        ("submit,run,cpus\n0,1\n".into(), "@trace:2: there are 3 columns, and this row has 2"),
        ("submit,start,end,cpus\n0,9,8,1\n".into(), "@trace:2: the job ends before it starts"),
        (
            "when,run,cpus\n0,1,1\n".into(),
            "@trace:1: no column gives a job's submit time; name one with --column",
        ),
        ("submit,run,cpus\n".into(), "@trace has no jobs"),
        (" \n".into(), "@trace is empty"),
        ("a\0b".into(), "@trace is not text"),
    ];
    for (trace, expected) in cases {
        let error = Rig::new(FOUR_NODES, trace).run("").unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    let packed = gzipped(&good);
    let error = Rig::new(FOUR_NODES, &packed[..packed.len() - 6]).run("").unwrap_err();
    assert!(error.starts_with("cannot read @trace: unpacking it failed"), "{error}");
}

#[test]
fn columns_can_be_chosen_and_ignored() {
    let rig = Rig::new(FOUR_NODES, "when,run,gpu_num,limit\n0,100,3,60\n");
    assert_eq!(rig.jobs("--column submit=when --column cpus=gpu_num --column limit=", "cpus run"), ["3 100"]);
    assert!(rig.run("--column submit=then").unwrap_err().contains("no column is named then: when, run"));
    assert!(rig.run("--column colour=run").unwrap_err().contains("there is no field colour"));
}

#[test]
fn gpus_lie_on_the_fewest_nodes_and_bare_nodes_are_whole() {
    let trace =
        "submit,run,nodes,cpus,gpus\n0,1,,,8\n10,1,,,12\n20,1,1,,\n30,1,2,4,2\n40,1,,20,2\n50,1,,3,\n";
    let sizes = Rig::new(TWO_GPU_NODES, trace).jobs("", "nodes cpus gpus");
    assert_eq!(sizes, ["1 1 8", "2 2 12", "1 16 8", "2 4 2", "2 20 2", "1 3 0"]);
}

#[test]
fn a_gpu_column_that_copies_the_nodes_means_whole_nodes() {
    let trace = ",job,user,project,gpu_num,cpu_num,node_num,submit_time,run_time,wall_time\n\
                 0,7,24.0,33.0,2.0,0,2.0,1672529197.0,3602.3,3600.0\n";
    let columns = "job user account nodes gpus run state";
    assert_eq!(Rig::new(TWO_GPU_NODES, trace).jobs("", columns), ["7 24 33 2 16 3600 TIMEOUT"]);
    assert_eq!(Rig::new(FOUR_NODES, trace).jobs("", "nodes gpus"), ["2 0"]);
}

#[test]
fn sacct_gives_gpus_memory_and_partitions_and_its_unfinished_jobs_are_named() {
    let trace = "JobID|User|Account|Partition|Submit|Start|End|TimelimitRaw|AllocTRES|State\n\
        1|ann|ml|gone|0|5|105|2|billing=2,cpu=2,gres/gpu:h100=2,gres/gpu=2,mem=1.50G,node=1|COMPLETED\n\
        1.0||ml||5|5|105||cpu=2,node=1|COMPLETED\n\
        2_3|bob|ml|main|0|5|505|2|cpu=1,mem=1G,node=1|CANCELLED by 7\n\
        3|bob|ml|main|0|None|9|2||CANCELLED by 7\n\
        4|bob|ml|main|0|9|Unknown|2|cpu=1,node=1|RUNNING\n";
    let one_node =
        "GresTypes=gpu\nNodeName=g CPUs=8 RealMemory=2048 Gres=gpu:h100:8\nPartitionName=main Nodes=g\n";
    let rig = Rig::new(one_node, trace);
    let expected = [
        "1 ann 2 0 100 ",
        "2_3 bob 0 100 120 ",
        "3     it never started in the trace",
        "4     it had not ended when the trace was taken",
    ];
    assert_eq!(rig.jobs("", "job user gpus wait run cause"), expected);
    assert!(rig.run("").unwrap().contains("1 job (1): the configuration lacks its partition"));
}
