//! squeue's command line.

use crate::format::listing::{
    CLUSTERS, HELP_LETTERS, HELP_NAMES, ITERATE, NO_FEDERATION, NO_HEADER, VERBOSE,
};
use crate::json_option::JSON;
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[-j JOBS | -s STEPS]",
    after_help: "Examples:\n  squeue --me\n  squeue --start -p training\n  \
                 squeue -t all -S -i -o '%.10i %.20j %T %b'\n  squeue -O JobID:10,Name:30,tres-alloc:",
    ..Syntax::new("squeue", "List the jobs that are waiting or running", OPTIONS)
};

pub const OPTIONS: &[OptionSpec] = &[
    OptionSpec::optional("jobs", "JOBS", "These jobs or array tasks, such as 7,9_2")
        .short('j')
        .heading("Which jobs (lists are separated by commas)"),
    OptionSpec::value("user", "USERS", "Jobs of these users")
        .short('u')
        .aliases(&["users"])
        .env(&["SQUEUE_USERS"]),
    OptionSpec::flag("me", "Your jobs"),
    OptionSpec::flag("notme", "Jobs that are not yours"),
    OptionSpec::value("states", "STATES", "Jobs in these states, or \"all\"; by default the unfinished ones")
        .short('t')
        .env(&["SQUEUE_STATES"]),
    OptionSpec::value("partition", "NAMES", "Jobs in these partitions")
        .short('p')
        .aliases(&["partitions"])
        .env(&["SQUEUE_PARTITION"]),
    OptionSpec::value("name", "NAMES", "Jobs with these names").short('n').env(&["SQUEUE_NAMES"]),
    OptionSpec::value("nodelist", "NODES", "Jobs on any of these nodes").short('w').aliases(&["nodes"]),
    OptionSpec::value("account", "NAMES", "Jobs of these accounts")
        .short('A')
        .aliases(&["accounts"])
        .env(&["SQUEUE_ACCOUNT"]),
    OptionSpec::value("qos", "NAMES", "Jobs with these qualities of service").short('q').env(&["SQUEUE_QOS"]),
    OptionSpec::value("running-over", "TIME", "Jobs that have run for longer than this"),
    OptionSpec::value("running-under", "TIME", "Jobs that have started and run for less than this"),
    OptionSpec::flag("all", "Include partitions that are hidden or closed to you")
        .short('a')
        .env(&["SQUEUE_ALL"]),
    OptionSpec::flag("hide", "Leave those partitions out (the default)"),
    OptionSpec::value("licenses", "NAMES", "Jobs that use these licences")
        .short('L')
        .env(&["SQUEUE_LICENSES"]),
    OptionSpec::value("reservation", "NAME", "Jobs in this reservation").short('R'),
    OptionSpec::optional("steps", "STEPS", "List running steps instead of jobs: all, or these, such as 7.0")
        .short('s'),
    CLUSTERS,
    OptionSpec::flag("local", "This cluster alone").env(&["SQUEUE_LOCAL"]).not_needed(NO_FEDERATION),
    OptionSpec::flag("federation", "The whole federation")
        .env(&["SQUEUE_FEDERATION"])
        .not_needed(NO_FEDERATION),
    OptionSpec::flag("sibling", "Each copy of a federated job")
        .env(&["SQUEUE_SIBLING"])
        .not_needed(NO_FEDERATION),
    OptionSpec::value("format", "FORMAT", "Columns as %[.][WIDTH]LETTER among other text, or %all")
        .short('o')
        .env(&["SQUEUE_FORMAT"])
        .heading("Output"),
    OptionSpec::value("Format", "FIELDS", "Columns as a list of NAME[:[.][WIDTH][SUFFIX]]")
        .short('O')
        .env(&["SQUEUE_FORMAT2"]),
    HELP_LETTERS,
    HELP_NAMES,
    OptionSpec::value("sort", "KEYS", "Sort by these letters, \"-\" reversing one; by default P,t,-p")
        .short('S')
        .env(&["SQUEUE_SORT"]),
    OptionSpec::flag("long", "Add the date, the state's full name and the time limit").short('l'),
    OptionSpec::flag("start", "Show when and where waiting jobs are expected to start"),
    OptionSpec::flag("only-job-state", "Show only each job's id and state"),
    OptionSpec::flag("array", "Give each array task a line").short('r').env(&["SQUEUE_ARRAY"]),
    OptionSpec::flag("priority", "List a waiting job once for each of its partitions, ranked by their tiers")
        .short('P')
        .env(&["SQUEUE_PRIORITY"]),
    OptionSpec::flag("expand-patterns", "Fill in the % patterns of StdIn, StdOut and StdErr"),
    OptionSpec::flag("noconvert", "Show memory and disk requests in megabytes"),
    NO_HEADER,
    ITERATE,
    VERBOSE,
    JSON,
    OptionSpec::optional("yaml", "PARSER", "Print YAML").unsupported(),
];

#[cfg(test)]
mod tests {
    #[test]
    fn every_option_of_slurm_is_classed() {
        crate::options::assert_covers(
            super::OPTIONS,
            "--Format --account --all --array --clusters --expand-patterns --federation --format --help --hide \
             --iterate --jobs --licenses --local --long --me --name --noconvert --nodelist --noheader --notme \
             --only-job-state --partition --priority --qos --reservation --running-over --running-under \
             --sibling --sort --start --states --steps --usage --user --verbose --version --json --yaml \
             --helpformat --helpFormat",
        );
    }
}
