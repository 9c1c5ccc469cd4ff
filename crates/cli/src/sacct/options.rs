//! sacct's options.

use crate::json_option::JSON;
use crate::options::OptionSpec;

const NO_FEDERATION: &str = "clusters are not federated";

pub const OPTIONS: &[OptionSpec] = &[
    OptionSpec::value(
        "jobs",
        "JOB[.STEP],...",
        "These jobs, arrays, tasks or steps, of any user and any day",
    )
    .short('j')
    .heading("Which jobs"),
    OptionSpec::value("user", "USER,...", "Jobs of these users (default: your own; for root, everyone's)")
        .short('u')
        .aliases(&["uid"]),
    OptionSpec::flag("allusers", "Jobs of every user").short('a'),
    OptionSpec::value("group", "GROUP,...", "Jobs of these groups").short('g').aliases(&["gid"]),
    OptionSpec::value("accounts", "ACCOUNT,...", "Jobs in these accounts").short('A'),
    OptionSpec::value("name", "NAME,...", "Jobs with these names"),
    OptionSpec::value("partition", "PARTITION,...", "Jobs in these partitions").short('r'),
    OptionSpec::value("qos", "QOS,...", "Jobs with one of these QOS").short('q'),
    OptionSpec::value("wckeys", "WCKEY,...", "Jobs with these wckeys").short('W'),
    OptionSpec::value("nodelist", "NODES", "Jobs and steps that ran on any of these nodes").short('N'),
    OptionSpec::value("constraints", "FEATURE,...", "Jobs that asked for all of these features").short('C'),
    OptionSpec::value("reason", "REASON,...", "Jobs that last waited for one of these reasons").short('R'),
    OptionSpec::value("ncpus", "MIN[-MAX]", "Jobs that were given this many CPUs").short('I'),
    OptionSpec::value("nnodes", "MIN[-MAX]", "Jobs that were given this many nodes").short('i'),
    OptionSpec::value("timelimit-min", "TIME", "Jobs with this time limit").short('k'),
    OptionSpec::value("timelimit-max", "TIME", "With -k, jobs with a time limit up to this").short('K'),
    OptionSpec::value("clusters", "CLUSTER,...", "Jobs of these clusters, or `all` (default: this one)")
        .short('M'),
    OptionSpec::flag("allclusters", "Jobs of every cluster").short('L'),
    OptionSpec::flag("duplicates", "Every attempt of a requeued job, and not only the last").short('D'),
    OptionSpec::optional(
        "whole-hetjob",
        "yes|no",
        "With -j, every component of a heterogeneous job, or just those named",
    ),
    OptionSpec::flag("allocations", "Jobs without their steps").short('X'),
    OptionSpec::value(
        "starttime",
        "TIME",
        "Start of the window (default: midnight; with -s, now; with -j, none)",
    )
    .short('S')
    .heading("When"),
    OptionSpec::value("endtime", "TIME", "End of the window (default: now; with -s and -S, its start)")
        .short('E'),
    OptionSpec::value("state", "STATE,...", "Jobs that were in one of these states within the window")
        .short('s'),
    OptionSpec::flag("truncate", "Cut start, end and elapsed times to the window").short('T'),
    OptionSpec::value("format", "FIELD[%WIDTH],...", "These columns; a negative width aligns left")
        .short('o')
        .aliases(&["fields"])
        .env(&["SACCT_FORMAT"])
        .heading("Output"),
    OptionSpec::flag("helpformat", "List the fields").short('e'),
    OptionSpec::flag("brief", "Only the job, its state and its exit code").short('b'),
    OptionSpec::flag("long", "Many columns, with what each step used").short('l'),
    OptionSpec::flag("array", "A line for each waiting task of an array"),
    OptionSpec::flag("noheader", "No headings").short('n'),
    OptionSpec::flag("parsable", "Whole values, with | after each").short('p'),
    OptionSpec::flag("parsable2", "Whole values, with | between them").short('P'),
    OptionSpec::value("delimiter", "TEXT", "With -p or -P, this in place of |"),
    OptionSpec::value("units", "K|M|G|T|P", "Sizes in this unit"),
    OptionSpec::flag("noconvert", "Sizes in the unit they were recorded in"),
    OptionSpec::flag("expand-patterns", "StdIn, StdOut and StdErr as paths, with %j and the like filled in"),
    OptionSpec::flag("use-local-uid", "UID as this host knows the user's name"),
    OptionSpec::flag("verbose", "Say which window is searched").short('v'),
    OptionSpec::flag("federation", "Jobs of the whole federation").not_needed(NO_FEDERATION),
    OptionSpec::flag("local", "Jobs of this cluster alone").not_needed(NO_FEDERATION),
    OptionSpec::value("associations", "ID,...", "Jobs of these associations").short('x'),
    OptionSpec::value("flags", "FLAG,...", "Jobs by the scheduler that started them")
        .short('F')
        .unsupported(),
    OptionSpec::flag("batch-script", "Print jobs' scripts").short('B').unsupported(),
    OptionSpec::flag("env-vars", "Print jobs' environments").unsupported(),
    OptionSpec::flag("completion", "Read the job completion log").short('c').unsupported(),
    OptionSpec::value("file", "FILE", "Read this job completion log").short('f').unsupported(),
    JSON,
    OptionSpec::optional("yaml", "VERSION", "Print YAML").unsupported(),
];

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--accounts --allclusters --allocations --allusers --array --associations --batch-script --brief
         --clusters --completion --constraints --delimiter --duplicates --endtime --env-vars
         --expand-patterns --federation --file --flags --format --gid --group --help --helpformat --jobs
         --json --local --long --name --ncpus --nnodes --noconvert --nodelist --noheader --parsable
         --parsable2 --partition --qos --reason --starttime --state --timelimit-max --timelimit-min
         --truncate --uid --units --usage --use-local-uid --user --verbose --version --wckeys
         --whole-hetjob --yaml",
    );
}
