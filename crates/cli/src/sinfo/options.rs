//! sinfo's command line.

use crate::format::listing::{
    CLUSTERS, HELP_LETTERS, HELP_NAMES, ITERATE, NO_FEDERATION, NO_HEADER, VERBOSE,
};
use crate::json_option::JSON;
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    after_help: "Nodes that agree in every column share a line. A \"*\" marks the default partition, and the \
                 state of a node that is not responding.\n\n\
                 Examples:\n  sinfo -s\n  sinfo -R\n  sinfo -N -O NodeList:12,StateLong:12,Gres:20,GresUsed:",
    ..Syntax::new("sinfo", "List partitions and the state of their nodes", OPTIONS)
};

pub const OPTIONS: &[OptionSpec] = &[
    OptionSpec::value("partition", "NAMES", "These partitions")
        .short('p')
        .env(&["SINFO_PARTITION"])
        .heading("Which nodes (lists are separated by commas)"),
    OptionSpec::value("nodes", "NODES", "These nodes").short('n'),
    OptionSpec::value(
        "states",
        "STATES",
        "Nodes in any of these states, or in all if joined by &; ~ negates one",
    )
    .short('t'),
    OptionSpec::flag("dead", "Nodes that are not responding").short('d'),
    OptionSpec::flag("responding", "Nodes that are responding").short('r'),
    OptionSpec::flag("future", "Include nodes in the FUTURE state").short('F').env(&["SINFO_FUTURE"]),
    OptionSpec::flag("all", "Include partitions that are hidden or closed to you")
        .short('a')
        .env(&["SINFO_ALL"]),
    OptionSpec::flag("hide", "Leave those partitions out (the default)"),
    OptionSpec::flag("reservation", "List reservations").short('T'),
    CLUSTERS,
    OptionSpec::flag("local", "This cluster alone").env(&["SINFO_LOCAL"]).not_needed(NO_FEDERATION),
    OptionSpec::flag("federation", "The whole federation")
        .env(&["SINFO_FEDERATION"])
        .not_needed(NO_FEDERATION),
    OptionSpec::flag("summarize", "One line for each partition").short('s').heading("Output"),
    OptionSpec::flag("Node", "One line for each node in each of its partitions").short('N'),
    OptionSpec::flag("list-reasons", "Show why nodes are down, drained or failing").short('R'),
    OptionSpec::flag("long", "Add the date and more columns").short('l'),
    OptionSpec::flag("exact", "Keep nodes of different sizes apart, instead of showing the least with \"+\"")
        .short('e'),
    OptionSpec::value("format", "FORMAT", "Columns as %[.][WIDTH]LETTER among other text, or %all")
        .short('o')
        .env(&["SINFO_FORMAT"]),
    OptionSpec::value("Format", "FIELDS", "Columns as a list of NAME[:[.][WIDTH][SUFFIX]]").short('O'),
    HELP_LETTERS,
    HELP_NAMES,
    OptionSpec::value("sort", "KEYS", "Sort by these letters, \"-\" reversing one; by default #P,-t")
        .short('S')
        .env(&["SINFO_SORT"]),
    OptionSpec::flag("noconvert", "Show sizes in megabytes").not_needed("sinfo always does"),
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
            "--Format --Node --all --clusters --dead --exact --federation --format --future --help --hide \
             --iterate --list-reasons --local --long --noconvert --nodes --noheader --partition --reservation \
             --responding --sort --states --summarize --usage --verbose --version --json --yaml --helpformat \
             --helpFormat",
        );
    }
}
