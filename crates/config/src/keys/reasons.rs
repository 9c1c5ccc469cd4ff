//! Explanations that several keys share.

// Why a key is not needed.
pub const IDENTITY: &str = "users are identified by the kernel, and hosts by mutual TLS";
pub const TRANSPORT: &str = "daemons keep their own connections and retry by themselves";
pub const PLUGINS: &str = "everything is built in";
pub const TUNING: &str = "tunes Slurm's internals";
pub const EVENTS: &str = "scheduling runs on every event and never blocks a command";
pub const DATABASE: &str = "the database is set in sluice.toml";
pub const GATHERING: &str = "every job has a profile, which `sluice profile` shows";
pub const LOGS: &str = "each daemon has one log, in one format";
pub const REMOVED: &str = "Slurm has dropped it too";

// What happens instead of something unsupported.
pub const BURST_BUFFERS: &str = "there are no burst buffers";
pub const COMPLETION_LOG: &str = "ended jobs go only to the accounting database and to Elasticsearch";
pub const FEDERATION: &str = "clusters share a dbd, but no jobs";
pub const FREQUENCY: &str = "clock frequencies are left as they are";
pub const HTTP: &str = "`metrics.address` in sluice.toml has the daemons serve metrics";
pub const LICENCES: &str = "only the licences in slurm.conf are counted";
pub const NAMESPACES: &str = "jobs share the node's namespaces, /tmp included";
pub const PLACEMENT: &str = "the usual placement applies";
pub const PLANNING: &str = "the first bf_max_job_test waiting jobs all get a planned start";
pub const FEWEST_VICTIMS: &str = "the fewest victims are always sought";
pub const REBOOT: &str = "nodes are never rebooted";
pub const SITE_CODE: &str = "no site code is run but job_submit.lua";
pub const NO_FLOATING_ADDRESS: &str = "commands and nodes find the leader without a floating address";
pub const SWITCH: &str = "network adapters and IMEX channels are not managed";
pub const TOPOLOGY: &str = "topology.conf alone describes the network, for every partition";
pub const PRIORITY_PLUGINS: &str = "priority has no plugins; `scontrol update` sets a job's `SiteFactor`";
