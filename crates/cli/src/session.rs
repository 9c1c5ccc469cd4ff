//! What every command does around its work: reach the cluster, report errors, exit.
