//! The configuration. Each setting's text, as `scontrol show config` prints it, is given its type.

use serde::Serialize;
use serde_json::{Map, Value, json};
use sluice_model::SLURM_VERSION;
use sluice_model::time::parse_seconds;
use sluice_model::view::ConfigView;

use super::Document;
use super::value::{Number, seconds};

const TEXTS: &str = "\
    AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost
    AccountingStorageType AcctGatherFilesystemType AcctGatherInterconnectType AcctGatherProfileType
    AuthAltParameters AuthInfo AuthType BurstBufferType CertgenType CertmgrParameters CertmgrType
    ClusterName CpuFreqDef CredType DataParserParameters GpuFreqDef HashPlugin HealthCheckProgram
    HttpParserType InteractiveStepOptions JobAcctGatherType JobCompHost JobCompLoc JobCompParams
    JobCompType JobCompUser LogTimeFormat MCSPlugin MailDomain MailProg MetricsType MpiDefault
    NamespaceType PlugStackConfig PluginDir PrEpParameters PreemptType PriorityCalcPeriod
    PriorityDecayHalfLife PriorityMaxAge PriorityParameters PrioritySiteFactorParameters
    PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod PriorityWeightTRES ProctrackType
    RebootProgram ResumeFailProgram ResumeProgram ResvEpilog ResvProlog SchedulerType SelectType
    SlurmSchedLogFile SlurmctldAddr SlurmctldDebug SlurmctldLogFile SlurmctldPidFile
    SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug SlurmdDebug SlurmdLogFile
    SlurmdPidFile SlurmdSpoolDir SlurmdSyslogDebug SrunEpilog SrunProlog StateSaveLocation
    SuspendProgram SwitchType TLSType TaskEpilog TaskProlog TmpFS TopologyPlugin UnkillableStepProgram
    UrlParserType";
const LISTS: &str = "\
    AccountingStorageEnforce AccountingStorageParameters AccountingStorageTRES AccountingStoreFlags
    AcctGatherEnergyType AuthAltTypes BcastExclude BcastParameters CertgenParameters CliFilterParameters
    CliFilterPlugins CommunicationParameters ConfFlags CpuFreqGovernors DebugFlags DependencyParameters
    EnforcePartLimits Epilog EpilogSlurmctld FederationParameters GresTypes HealthCheckNodeState
    JobAcctGatherFrequency JobAcctGatherParams JobDefaults JobSubmitPlugins LaunchParameters
    LicenseParameters Licenses MCSParameters MetricsAuthUsers MetricsParameters MpiParams
    NodeFeaturesPlugins PrEpPlugins PreemptParameters PriorityFlags PrivateData Prolog PrologFlags
    PrologSlurmctld PropagateResourceLimits PropagateResourceLimitsExcept ReconfigFlags RequeueExit
    RequeueExitHold SchedulerParameters ScronParameters SelectTypeParameters SlurmctldHttpAuthParams
    SlurmctldParameters SlurmdHttpAuthParams SlurmdParameters SuspendExcNodes SuspendExcParts
    SuspendExcStates SwitchParameters TLSParameters TaskPlugin TaskPluginParam TopologyParam
    X11Parameters";
const NUMBERS: &str = "\
    AccountingStoragePort AcctGatherNodeFreq BatchStartTimeout CompleteWait EioTimeout EpilogMsgTime
    FairShareDampeningFactor FirstJobId GetNameInfoCacheTimeout GroupUpdateTime HealthCheckInterval
    HealthCheckTimeout HostUnreachRetryCount InactiveLimit JobCompPort KeepaliveInterval KeepaliveProbes
    KeepaliveTime KillWait MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxNodeCount
    MaxStepCount MaxTasksPerNode MessageTimeout MinJobAge OverTimeLimit PriorityWeightAge
    PriorityWeightAssoc PriorityWeightFairshare PriorityWeightJobSize PriorityWeightPartition
    PriorityWeightQOS ResumeRate ResumeTimeout ResvOverRun SchedulerTimeSlice SlurmSchedLogLevel
    SlurmctldPort SlurmctldTimeout SlurmdPort SlurmdTimeout SuspendRate SuspendTimeout TCPTimeout
    TreeWidth UnkillableStepTimeout VSizeFactor WaitTime";
const SWITCHES: &str = "\
    GroupUpdateForce JobAcctOomKill JobFileAppend JobRequeue KillOnBadExit PriorityFavorSmall";
const OPTIONAL_NUMBERS: &str = "\
    EpilogTimeout PrologTimeout SuspendTime";

/// Empty if it is not set.
pub(crate) fn setting<'a>(config: &'a ConfigView, key: &str) -> &'a str {
    let found = config.settings.iter().find(|setting| setting.key.eq_ignore_ascii_case(key));
    found.map(|setting| setting.value.as_str()).filter(|text| *text != "(null)").unwrap_or_default()
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !["", "none", "NONE", "(null type)"].contains(item))
}

/// The digits that it starts with, as in `300 sec`.
fn number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn optional_number(text: &str) -> Number {
    if matches!(text, "INFINITE" | "UNLIMITED") { Number::INFINITE } else { Number::or_unset(number(text)) }
}

/// The values of `Prolog[0]`, `Prolog[1]` and so on.
fn numbered<'a>(config: &'a ConfigView, key: &'a str) -> impl Iterator<Item = &'a str> {
    let is_one = move |own: &str| own.strip_prefix(key).is_some_and(|rest| rest.starts_with('['));
    config.settings.iter().filter(move |setting| is_one(&setting.key)).map(|setting| setting.value.as_str())
}

/// `head(10.0.0.1)` or `slurm(64030)` in its two parts.
fn with_brackets(text: &str) -> (&str, Option<&str>) {
    text.split_once('(').map_or((text, None), |(name, rest)| (name, Some(rest.trim_end_matches(')'))))
}

pub fn config(config: &ConfigView) -> Document<impl Serialize> {
    let mut settings = irregular(config);
    let mut add = |keys: &str, read: &dyn Fn(&str, &str) -> Value| {
        settings.extend(keys.split_whitespace().map(|key| (key.into(), read(key, setting(config, key)))));
    };
    add(TEXTS, &|_, text| text.into());
    add(LISTS, &|key, text| items(text).chain(numbered(config, key)).collect());
    add(NUMBERS, &|_, text| number(text).unwrap_or(0).into());
    add(SWITCHES, &|_, text| (text == "1" || text.eq_ignore_ascii_case("yes")).into());
    add(OPTIONAL_NUMBERS, &|_, text| json!(optional_number(text)));
    Document::new(object! {
        slurm_conf: settings,
        slurm_conf_meta: object! {
            LastUpdate: seconds(Some(config.loaded)),
            BOOT_TIME: seconds(Some(config.booted)),
            ClusterId: Number::ZERO,
            HashValue: 0,
            NEXT_JOB_ID: Number::of(config.next_job_id.0),
            SLURM_CONF: setting(config, "SLURM_CONF"),
            SLURM_VERSION: SLURM_VERSION,
        },
    })
}

/// The settings whose form here is not that of their text.
fn irregular(config: &ConfigView) -> Map<String, Value> {
    let text = |key: &str| setting(config, key);
    let controllers = numbered(config, "SlurmctldHost")
        .map(with_brackets)
        .map(|(host, address)| json!({ "address": address.unwrap_or(host), "machine": host }));
    let (low, high) = text("SrunPortRange").split_once('-').unwrap_or_default();
    let (low, high) = (number(low).unwrap_or(0), number(high).unwrap_or(0));
    let choice =
        |key, words: [&str; 3]| words[number(text(key)).map_or(0, |index| index.min(2) as usize)].into();
    let mut settings = Map::from_iter(
        [
            ("controllers", controllers.collect()),
            ("SrunPortRange", json!({ "minimum": low, "maximum": high, "set": high > 0 })),
            ("ReturnToService", choice("ReturnToService", ["none", "nonresponsive", "all"])),
            ("PropagatePrioProcess", choice("PropagatePrioProcess", ["off", "on", "nicer"])),
            ("SlurmdParametersFlags", items(text("SlurmdParameters")).collect()),
            ("CommunicationParametersFlags", json!(["IPv4"])),
            ("PreemptMode", json!(super::partition::preempt_mode(text("PreemptMode")))),
            ("PreemptExemptTime", json!(Number::or_unset(parse_seconds(text("PreemptExemptTime")).ok()))),
            ("SlurmctldPortCount", 1.into()),
        ]
        .map(|(key, value)| (key.into(), value)),
    );
    for key in ["SlurmUser", "SlurmdUser"] {
        let (name, id) = with_brackets(text(key));
        settings.insert(key.into(), name.into());
        settings.insert(format!("{key}Id"), id.and_then(number).unwrap_or(0).into());
    }
    for stem in ["DefMemPer", "MaxMemPer"] {
        let per_node = number(text(&format!("{stem}Node"))).map(|megabytes| ("Node", megabytes));
        let (unit, megabytes) = per_node.unwrap_or(("CPU", number(text(&format!("{stem}CPU"))).unwrap_or(0)));
        settings.insert(format!("{stem}{unit}"), json!(Number::of(megabytes)));
    }
    settings
}
