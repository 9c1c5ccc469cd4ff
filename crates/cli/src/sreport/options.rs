//! sreport's options and help.

use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[COMMAND [ARGUMENT...]]",
    after_help: COMMANDS,
    ..Syntax::new("sreport", "Report who used how much of the cluster", OPTIONS)
};

const COMMANDS: &str = "\
Commands, which are read from standard input if none is given:
  cluster AccountUtilizationByUser|AccountUtilizationByQOS|UserUtilizationByAccount
  cluster UserUtilizationByWckey|WCKeyUtilizationByUser|Utilization
  user TopUsage
  job SizesByAccount|SizesByAccountAndWckey|SizesByWckey
  time FORMAT, parsable, parsable2, nonparsable, help, version, quit, !!

After a report's name:
  Start=, End=                  Whole hours; yesterday by default. End=now includes running jobs
  Clusters=, All_Clusters, Accounts=, Users=, Wckeys=, Format=FIELD[%WIDTH],...
  Tree                          Indent accounts
  TopCount=, Group              For TopUsage
  Grouping=N,...|individual, FlatView, AcctAsParent, PrintJobCount, GID=, Jobs=, Nodes=, Partitions=
";

type O = OptionSpec;

#[rustfmt::skip]
pub const OPTIONS: &[OptionSpec] = &[
    O::value("tres", "LIST", "Report these resources, such as gres/gpu, or ALL; cpu by default").short('T')
        .env(&["SREPORT_TRES"]),
    O::value("time-format", "FORMAT", "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer").short('t')
        .extension("Slurm has only `-t`"),
    O::value("cluster", "LIST", "Report on these clusters").short('M').env(&["SREPORT_CLUSTER"]),
    O::flag("all_clusters", "Report on every cluster").short('a'),
    O::flag("noheader", "Print no title and no headings").short('n'),
    O::flag("parsable", "End each value with |").short('p'),
    O::flag("parsable2", "Put | between values").short('P'),
    O::flag("quiet", "Print only errors").short('Q').not_needed("nothing but reports and errors is printed"),
    O::flag("verbose", "Print more").short('v').not_needed("nothing but reports and errors is printed"),
    O::flag("local", "Leave out other clusters of the federation").not_needed("there are no federations"),
    O::flag("federation", "Report on the federation").unsupported(),
];

#[test]
fn every_option_of_slurm_is_listed() {
    crate::options::assert_covers(
        OPTIONS,
        "--all_clusters --cluster --federation --help --local --noheader --parsable --parsable2 --quiet --tres
         --verbose --version",
    );
}
