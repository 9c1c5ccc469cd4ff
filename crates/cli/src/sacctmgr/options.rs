//! sacctmgr's options and help.

use crate::json_option::JSON;
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[COMMAND [ARGUMENT...]]",
    after_help: COMMANDS,
    ..Syntax::new("sacctmgr", "Show and change accounts, users and QOS", OPTIONS)
};

const COMMANDS: &str = "\
Commands, which may be abbreviated and are read from standard input if none is given:
  add cluster|account|user|qos NAMES [KEY=VALUE...]
  add|delete coordinator Account=ACCOUNTS Names=USERS
  modify cluster|account|user|qos [where] CONDITION... set KEY=VALUE...
  delete cluster|account|user|qos [where] CONDITION...
  show cluster|account|user|association|qos [CONDITION...] [format=FIELD[%WIDTH],...]
  show tres|wckey|transaction|problem|configuration [CONDITION...]
  dump CLUSTER [file=FILE]             Write QOS, accounts and users to a file
  load FILE [cluster=NAME] [clean[=account,user,qos]]
  ping                                 Whether the accounting daemon answers
  associations, quiet, verbose, readonly, help, version, quit, !!

Conditions: NAMES, Cluster=, Account=, User=, Partition=, Parent=, QOS=, DefaultQOS=, ID=,
  Description=, Organization=, AdminLevel=, DefaultAccount=; and for show: WithAssoc, WithCoord,
  Tree, WithSubAccounts, OnlyDefaults, WOLimits, WOPLimits, WOPInfo, WithRawQOS
  Of transactions: Action=, Actor=, Start=, End=

Keys, where -1 clears a number and TRES is a list such as cpu=64,mem=512G,gres/gpu=8:
  account      Description, Organization, Parent
  user         Account, Partition, AdminLevel, DefaultAccount, WCKeys, DefaultWCKey, NewName
  these and cluster
               Fairshare, Priority, QOS[+-]=, DefaultQOS, Comment, RawUsage, MaxJobs, MaxJobsAccrue,
               MaxSubmitJobs
  qos          Description, Priority, Flags[+-]=, Preempt[+-]=, PreemptMode, PreemptExemptTime,
               GraceTime, UsageFactor, UsageThreshold, LimitFactor, RawUsage, MinTRES, and with
               PerUser or PerAccount: MaxJobs, MaxJobsAccrue, MaxSubmitJobs, MaxTRES, MaxTRESRunMins
  all          GrpJobs, GrpJobsAccrue, GrpSubmitJobs, GrpTRES, GrpTRESMins, GrpTRESRunMins, GrpWall,
               MaxTRES, MaxTRESMins, MaxTRESPerNode, MaxWall, MinPrioThreshold

Examples:
  sacctmgr add account vision Fairshare=100 GrpTRES=gres/gpu=64
  sacctmgr add user alice,bob Account=vision
  sacctmgr modify qos normal set MaxWall=24:00:00 MaxJobsPerUser=20
  sacctmgr show association tree format=Account,User,Share,GrpTRES%30,QOS";

type O = OptionSpec;

#[rustfmt::skip]
pub const OPTIONS: &[OptionSpec] = &[
    O::flag("associations", "Show accounts and users with their associations").short('s'),
    O::flag("immediate", "Commit changes without asking").short('i'),
    O::flag("noheader", "Print no headings").short('n'),
    O::flag("parsable", "Put | after each value").short('p'),
    O::flag("parsable2", "Put | between values").short('P'),
    O::flag("quiet", "Print no notes").short('Q'),
    O::flag("readonly", "Refuse commands that change anything").short('r'),
    O::flag("verbose", "Say which version of the accounts a change made").short('v'),
    JSON,
    O::optional("yaml", "PARSER", "Print YAML").unsupported(),
];

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--associations --help --immediate --json --noheader --parsable --parsable2 --quiet --readonly
         --verbose --version --yaml",
    );
}
