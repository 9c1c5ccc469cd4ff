//! The keys of sluice.toml.

use super::{Key, extension};

pub const SLUICE_TOML: &[Key] = &[
    extension("tls.keys", "the folder that `sluice init` fills").or("sluice-keys"),
    extension("tls.lifetime", "how long the certificate of a host that joined lasts without renewal")
        .or("365-0"),
    extension("controller.store", "the URL of the controller's database"),
    extension("controller.lease", "the seconds that a standby waits for a silent leader").or("5"),
    extension("accounting.store", "the URL of the accounting database"),
    extension("accounting.state_dir", "dbd's folder").or("/var/lib/sluice/dbd"),
    extension("accounting.log_file", "dbd's log"),
    extension("accounting.pid_file", "dbd's pid file"),
    extension(
        "scheduler.placement",
        "`pack` gives a job the fullest nodes that hold it, `first-fit` the first",
    )
    .or("pack"),
    extension(
        "scheduler.run_times",
        "`learned` orders and backfills by users' past run times as well as limits",
    )
    .or("limits"),
    extension("gang.gpu_partitions", "the partitions whose jobs take turns on GPUs as well as cores").list(),
    extension("gang.suspend_command", "a shell command to run before such a job is suspended"),
    extension("gang.resume_command", "a shell command to run after it is resumed"),
    extension("gang.command_timeout", "the seconds that either may take").or("60"),
    extension("default_gpus.partitions", "the GPUs of a job that asks for none, as `\"training=1, dev=2\"`"),
    extension("default_gpus.qos", "the same by QOS, which goes before the partition"),
    extension("gpu.nvml_library", "the NVML library to load"),
    extension(
        "gpu.driver_root",
        "the folder that holds the drivers' `dev/`, `proc/driver/` and `sys/class/`",
    )
    .or("/"),
    extension("gpu.pretend", "make up GPUs and their load, as `sluice up --demo` does").or("no"),
    extension("telemetry.interval", "the seconds between samples of GPUs and jobs").or("2"),
    extension("health.job_xids", "the XIDs that restart the GPU's job").list().or("94"),
    extension("health.gpu_xids", "those that also take the GPU out of service")
        .list()
        .or("46,48,62,64,74,95,110,119,120,136,140,143,158"),
    extension("health.node_xids", "those that also drain the node; a GPU that vanishes counts as 79")
        .list()
        .or("79"),
    extension("mig.nodes", "the nodes whose idle GPUs are repartitioned for the jobs that wait").list(),
    extension("mig.profiles", "the MIG profiles that they offer, as `\"1g.10gb, 3g.40gb\"`").list(),
    extension("mps.nodes", "the nodes on which noded runs the MPS control daemon").list(),
    extension("mps.control_program", "that daemon's program").or("nvidia-cuda-mps-control"),
    extension("waste.idle_percent", "a GPU that is less busy than this is idle").or("5"),
    extension("waste.idle_time", "an idle spell that is longer than this is waste").or("30"),
    extension("waste.warn_idle_jobs", "warn a job once all its GPUs have been idle that long").or("no"),
    extension("waste.end_idle_jobs", "warn it, and then end it").or("no"),
    extension("waste.grace_time", "the time from the warning to the end").or("15"),
    extension(
        "waste.advise_users",
        "at submission, suggest fewer GPUs to a user who made little use of them",
    )
    .or("no"),
    extension("waste.advice_percent", "the mean use below which it does").or("40"),
    extension("waste.advice_period", "the time over which that is taken").or("7-0"),
    extension("waste.advice_gpu_hours", "the fewest measured GPU-hours that it goes by").or("1"),
    extension("waste.cut_priority", "lower the priority of a team that keeps wasting GPUs").or("no"),
    extension("waste.cut_percent", "by how much").or("10"),
    extension("waste.team_percent", "the part of its GPU time that a team may waste").or("20"),
    extension("waste.team_period", "the time over which that is taken").or("7-0"),
    extension("waste.team_periods", "how many such periods running bring the cut").or("2"),
    extension("waste.review_interval", "how often users and teams are judged again").or("60"),
    extension(
        "chargeback.rates",
        "the price of a GPU-hour, as `[\"h100=2.50\", \"h100=3.00 from 2027-01-01\"]`",
    )
    .list(),
    extension(
        "cloud.prices",
        "the price of an hour of a node that is started on demand, as `[\"cloud[1-8]=32.77\"]`",
    )
    .list(),
    extension("chargeback.currency", "the name of their currency").or("USD"),
    extension("cache.dir", "where nodes keep images and datasets, if not in `SlurmdSpoolDir`"),
    extension("cache.images", "the most that a node keeps of images, as a size or a part of that disk")
        .or("25%"),
    extension("cache.datasets", "the same for datasets").or("50%"),
    extension("datasets.mount_root", "the folder in which a job finds its datasets").or("/datasets"),
    extension("containers.mount_home", "the default of `--container-mount-home`").or("no"),
    extension("containers.remap_root", "the default of `--container-remap-root`").or("no"),
    extension("containers.writable", "the default of `--container-writable`").or("yes"),
    extension("containers.entrypoint", "the default of `--container-entrypoint`").or("no"),
    extension(
        "containers.http_registries",
        "the registries that are reached without TLS, as those on loopback are",
    )
    .list(),
    extension("containers.cdi_dirs", "the folders of the CDI specs that name the GPU driver's files")
        .list()
        .or("/etc/cdi,/var/run/cdi"),
    extension("elastic.pause", "the seconds that an elastic job keeps a size before it grows").or("60"),
    extension("web.host", "the host that runs `sluice web`"),
    extension("web.listen", "the address and port that it listens on").or("127.0.0.1:6820"),
    extension("web.url", "the URL that browsers reach it at"),
    extension("web.certificate", "the file of its certificate chain"),
    extension("web.key", "the file of that certificate's key"),
    extension("web.session", "how long a sign-in lasts").or("12:00:00"),
    extension("web.log_file", "its log"),
    extension("roles.viewer", "the groups whose members may only look").list(),
    extension("roles.user", "those whose members may run jobs, if not everyone").list(),
    extension("roles.coordinator", "those that coordinate an account, as `[\"vision-leads=vision\"]`").list(),
    extension("roles.operator", "those of the operators").list(),
    extension("roles.admin", "those of the administrators").list(),
    extension("ldap.url", "the directory that checks passwords"),
    extension("ldap.ca_file", "the authority of its certificate, if not one of the system's"),
    extension("ldap.bind_dn", "whom to search it as"),
    extension("ldap.bind_password_file", "the file of that password"),
    extension("ldap.user_base", "the entry that its users are beneath"),
    extension("ldap.user_attribute", "the attribute that holds a login name").or("uid"),
    extension("ldap.group_base", "the entry that its groups are beneath, if another"),
    extension("oidc.issuer", "the OpenID Connect provider"),
    extension("oidc.client_id", "the console's id there"),
    extension("oidc.client_secret_file", "the file of its secret"),
    extension("oidc.scopes", "the scopes to ask for").list().or("openid,profile"),
    extension("oidc.user_claim", "the claim that holds the login name").or("preferred_username"),
    extension("oidc.groups_claim", "the claim that holds the groups").or("groups"),
    extension(
        "users.accounts",
        "each group's account for `sluice users sync`, as `[\"vision-team=vision\"]`",
    )
    .list(),
    extension("submit_rules.seconds", "the time that job_submit.lua has for one job").or("2"),
    extension("submit_rules.megabytes", "the memory that it has").or("256"),
    extension("metrics.address", "the IP address on which the daemons serve metrics"),
    extension("metrics.port", "ctld's port for that; those of dbd, noded and the console follow it")
        .or("6821"),
];
