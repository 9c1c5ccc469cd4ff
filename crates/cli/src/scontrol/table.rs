//! scontrol's options and help.

use crate::json_option::JSON;
use crate::options::{OptionSpec, Syntax};

pub const SYNTAX: Syntax = Syntax {
    operands: "[COMMAND [ARGUMENT...]]",
    after_help: COMMANDS,
    ..Syntax::new("scontrol", "Show and change jobs, nodes and partitions", OPTIONS)
};

const COMMANDS: &str = "\
Commands, which may be abbreviated and are read from standard input if none is given:
  show job|step|node|partition [NAME]  Everything about it, or about all of them
  show config                          The configuration in force
  show hostnames [HOSTS]               One name a line; by default the job's own nodes
  show hostlist|hostlistsorted HOSTS   Names folded into ranges
  hold|uhold|release JOBS              Keep jobs waiting, or let them go; Name=NAME selects by name
  requeue|requeuehold JOBS             Run jobs again; Incomplete spares those that completed
  suspend|resume JOBS                  Stop the processes of jobs, or let them go on
  top JOBS                             Put jobs ahead of their owner's others
  notify JOB MESSAGE                   Write a message to a job's output
  wait_job JOB                         Succeed if the job's nodes are ready for steps
  write batch_script JOB [FILE|-]      Save a job's script
  update JobId=JOBS KEY=VALUE...       Change jobs: TimeLimit, Partition, NumNodes, Dependency...
  update StepId=JOB.STEP TimeLimit=T   Change a running step's time limit
  update NodeName=HOSTS KEY=VALUE...   Change nodes: State=DRAIN|DOWN|FAIL with Reason=TEXT,
                                       State=RESUME|UNDRAIN|IDLE, Weight, Features, Comment
  create|update PartitionName=NAME KEY=VALUE...
                                       Set a partition's slurm.conf keys, until the next reconfigure
  delete PartitionName=NAME            Remove a partition, until the next reconfigure
  create|update ReservationName=NAME KEY=VALUE...
                                       Reserve nodes: StartTime, Duration, Nodes, NodeCnt, TRES, Users, Flags...
  delete ReservationName=NAME          Remove a reservation that no job uses
  listjobs|liststeps [NODE]            The jobs or steps that have processes on this node
  listpids [JOB[.STEP]|*] [NODE]       Their processes; `pidinfo PID` tells the job of one
  completing                           Jobs that have ended but still hold nodes
  reconfigure                          Read the configuration files again
  token [lifespan=SECONDS] [username=USER]
                                       Print a token for the REST API
  ping                                 Whether each controller answers
  takeover [INDEX]                     Have this SlurmctldHost lead, counting from 0 [default: 1]
  shutdown [controller]                Stop the node agents and the controllers, or those alone
  all, hide, details, oneliner, quiet, verbose, help, version, quit";

type O = OptionSpec;

#[rustfmt::skip]
pub const OPTIONS: &[OptionSpec] = &[
    O::flag("all", "Include hidden partitions and their jobs").short('a').env(&["SCONTROL_ALL"]),
    O::flag("hide", "Leave them out, as by default"),
    O::flag("details", "Show more, such as a job's CPUs and GPUs on each node").short('d'),
    O::flag("oneliner", "Print each record on one line").short('o'),
    O::flag("quiet", "Print no warnings or notices").short('Q'),
    O::flag("verbose", "Say how many job records a command acted on").short('v'),
    O::value("clusters", "NAME", "The cluster to act on").short('M').aliases(&["cluster"])
        .env(&["SLURM_CLUSTERS"]),
    O::flag("local", "Only this cluster").env(&["SCONTROL_LOCAL"]).not_needed("there are no federations"),
    O::flag("federation", "The whole federation").env(&["SCONTROL_FEDERATION"])
        .not_needed("there are no federations"),
    O::flag("sibling", "Federated jobs' siblings").env(&["SCONTROL_SIBLING"]).not_needed("there are no federations"),
    O::flag("future", "Include FUTURE nodes").short('F').env(&["SCONTROL_FUTURE"]).unsupported(),
    O::value("uid", "USER", "Update a job as this user").short('u').unsupported(),
    JSON,
    O::optional("yaml", "PARSER", "Print YAML").unsupported(),
];

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--all --clusters --details --federation --future --help --hide --json --local --oneliner --quiet
         --sibling --uid --verbose --version --yaml",
    );
}
