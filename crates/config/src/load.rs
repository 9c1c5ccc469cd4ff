//! Puts the files together into one [`Config`].

use std::path::{self, Path};

use sluice_model::node::NodeSpec;

use crate::bundle::Bundle;
use crate::fields::Fields;
use crate::node_names::{NameBudget, NodeNames};
use crate::problems::{Place, Problem, Problems, Report};
use crate::syntax::{Entry, Line, Reader};
use crate::{Config, Source};
use crate::{
    cgroup, daemons, gres, gres_check, gres_rules, keys, nodes, partitions, policy, shown, sluice_toml,
    text_file, topology, values,
};

/// A usable configuration, and what in its files is unsupported or doubtful.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Problem>,
}

#[derive(Default)]
struct Files {
    slurm: Vec<Line>,
    gres: Vec<Line>,
    cgroup: Vec<Line>,
    topology: Vec<Line>,
    toml: Vec<Entry>,
    bundle: Bundle,
}

impl Config {
    /// Reads slurm.conf and, where they are beside it, gres.conf, cgroup.conf, topology.conf and sluice.toml.
    pub fn load(source: &Source) -> Result<Loaded, Problems> {
        Self::load_amended(source, |_, _| {})
    }

    /// As [`Self::load`], for a simulation on any host: it needs no `ClusterName`, `SlurmctldHost`,
    /// `SlurmUser` or gres.conf.
    pub fn load_without_daemons(file: &Path) -> Result<Loaded, Problems> {
        Self::load_amended(&Source { file: file.into(), ..Source::default() }, |files, place| {
            if files.gres.is_empty() {
                files.gres.push(vec![Entry::new("AutoDetect", "nvml", place)]);
            }
            let lines = &mut files.slurm;
            lines.iter_mut().for_each(|line| line.retain(|entry| !entry.is("SlurmUser")));
            lines.retain(|line| !line.is_empty());
            name_the_cluster(lines, place);
        })
    }

    fn load_amended(source: &Source, amend: impl Fn(&mut Files, &Place)) -> Result<Loaded, Problems> {
        let absolute = |path: &Path| path::absolute(path).unwrap_or_else(|_| path.into());
        let source = Source {
            file: absolute(&source.file),
            state: source.state.as_deref().map(absolute),
            ..source.clone()
        };
        let beside = |name: &str| source.file.with_file_name(name);
        let report = Report::default();
        let mut reader = Reader::new(&report);
        let mut files = Files {
            slurm: reader.file(&source.file).ok_or_else(|| Problems(report.problems()))?,
            gres: reader.optional_file(&beside("gres.conf")),
            cgroup: reader.optional_file(&beside("cgroup.conf")),
            topology: reader.optional_file(&beside("topology.conf")),
            toml: sluice_toml::read(&beside("sluice.toml"), &report, &mut reader.read),
            bundle: Bundle::new(&source.file, reader.read),
        };
        amend(&mut files, &Place::file(&source.file));
        warn_of_spank_plugins(&beside("plugstack.conf"), &report);
        topology::warn_of_yaml(&beside("topology.yaml"), &report);
        build(files, &source, &report)
    }

    /// Reads the text of a slurm.conf with no file beside it, for tests. `ClusterName` and
    /// `SlurmctldHost` may be left out.
    pub fn from_text(text: &str) -> Result<Self, Problems> {
        let source = Source { file: "/etc/slurm/slurm.conf".into(), ..Source::default() };
        let (report, place) = (Report::default(), Place::file(&source.file));
        let mut slurm = Reader::new(&report).text(text, &place);
        name_the_cluster(&mut slurm, &place);
        Ok(build(Files { slurm, ..Files::default() }, &source, &report)?.config)
    }

    pub fn node(&self, name: &str) -> Option<&NodeSpec> {
        self.nodes.get(nodes::position(&self.nodes, name)?)
    }
}

fn name_the_cluster(slurm: &mut Vec<Line>, place: &Place) {
    for (key, value) in [("ClusterName", "cluster"), ("SlurmctldHost", "localhost")] {
        if !slurm.iter().flatten().any(|entry| entry.is(key)) {
            slurm.push(vec![Entry::new(key, value, place)]);
        }
    }
}

/// Slurm loads these without a word in slurm.conf, so no key would bring a warning.
fn warn_of_spank_plugins(path: &Path, report: &Report) {
    let text = text_file::read(path).unwrap_or_default();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            report.warn(&Place::file(path).at(number), "SPANK plugins are not supported: none is loaded");
        }
    }
}

/// slurm.conf's lines by kind.
#[derive(Default)]
struct Sorted {
    global: Vec<Entry>,
    nodes: Vec<Line>,
    node_sets: Vec<Line>,
    down_nodes: Vec<Line>,
    partitions: Vec<Line>,
}

impl Sorted {
    fn new(lines: Vec<Line>, report: &Report) -> Self {
        let mut sorted = Self::default();
        for line in lines {
            match line[0].key.to_ascii_lowercase().as_str() {
                "nodename" => sorted.nodes.push(line),
                "nodeset" => sorted.node_sets.push(line),
                "downnodes" => sorted.down_nodes.push(line),
                "partitionname" => sorted.partitions.push(line),
                "frontendname" => {
                    report.warn(&line[0].place, "FrontendName is not supported: every node runs noded")
                }
                _ => sorted.global.extend(line),
            }
        }
        sorted
    }
}

/// FNV-1a, since every release must get the same number.
pub(crate) fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Comments, spacing and letter case do not count.
fn fingerprint<'a>(entries: impl Iterator<Item = &'a Entry>) -> u64 {
    let bytes = entries.flat_map(|entry| [&entry.key, "=", &entry.value, "\n"]).flat_map(str::bytes);
    hash(bytes.map(|byte| byte.to_ascii_lowercase()))
}

fn build(files: Files, source: &Source, report: &Report) -> Result<Loaded, Problems> {
    let fingerprint = fingerprint(files.slurm.iter().chain(&files.cgroup).chain(&files.topology).flatten());
    let lines = Sorted::new(files.slurm, report);
    let global = Fields::new(&keys::GLOBAL, lines.global, report);
    let toml = Fields::new(&keys::SLUICE_TOML, files.toml, report);
    for key in ["ClusterName", "SlurmctldHost"].into_iter().filter(|key| !global.has(key)) {
        report.error(&Place::file(&source.file), format!("{key} is missing"));
    }

    let budget = NameBudget::default();
    let mut defined = nodes::read(lines.nodes, global.value("SlurmdPort", values::port), &budget, report);
    let gres_lines = gres::read(files.gres, &budget, report);
    gres_check::match_nodes(&mut defined, &gres_lines, report);
    let binding = crate::DefaultBinding::read(&global, &defined);
    let mut nodes: Vec<_> = defined.into_iter().map(|node| node.spec).collect();
    let gres = gres_rules::settle(&global, &mut nodes, &gres_lines, &Place::file(&source.file));
    let node_sets = nodes::read_sets(lines.node_sets, &nodes, &budget, report);
    let names = NodeNames::new(&nodes, &node_sets, &budget);
    let (partitions, features) = partitions::read(lines.partitions, &names, report);
    let down = nodes::read_down(lines.down_nodes, &names, report);
    let power = crate::power::read(&global, &toml, (&nodes, &names), &partitions, source);
    nodes::amend(&mut nodes, &features, &down);
    let topology = topology::read(files.topology, &global, &nodes, &budget);

    let daemons = daemons::Inputs { global: &global, toml: &toml, source };
    let (agent, controller) = (daemons.agent(), daemons.controller());
    let accounting = daemons.accounting();
    let priority = crate::priority::read(&global);
    let mut config = Config {
        file: source.file.clone(),
        fingerprint,
        cluster_name: global.value("ClusterName", values::name).to_lowercase(),
        slurm_user: daemons.slurm_user(),
        reservations: crate::reservations::read(&global),
        private: global.value("PrivateData", crate::privacy::kinds),
        limits: crate::limits::read(&global, &toml, accounting.enabled),
        keys: daemons.keys(),
        certificate_lifetime: toml.value("tls.lifetime", sluice_toml::certificate_lifetime),
        bundle: files.bundle.into(),
        steps: crate::steps::read(&global, agent.kill_wait, controller.node_timeout),
        gpus: crate::gpus::read(&toml, &nodes),
        health_check: crate::gpus::health_check(&global),
        waste: crate::waste::read(&toml, &priority, accounting.enabled),
        staging: crate::staging::read(&toml, source),
        elastic_pause: toml.value("elastic.pause", values::seconds),
        web: crate::web::read(&daemons),
        submit_rules: crate::integrations::submit_rules(&daemons),
        metrics: crate::integrations::metrics(&daemons),
        completion_sink: crate::integrations::completion_sink(&daemons),
        rates: crate::rates::read(&toml),
        power,
        binding,
        controller,
        accounting,
        cgroup: cgroup::read(files.cgroup, &agent, &global, report),
        agent,
        jobs: policy::jobs(&global),
        scheduling: policy::scheduling(&global, &toml, &nodes),
        priority,
        preemption: crate::preemption::read(&global, &toml, &partitions),
        nodes,
        node_sets,
        topology: topology.into(),
        partitions,
        gres,
        gres_lines: gres_lines.into_iter().map(|located| located.line).collect(),
        shown: Vec::new(),
    };
    if report.has_errors() {
        return Err(Problems(report.problems()));
    }
    config.shown = shown::settings(&config, &global);
    Ok(Loaded { config, warnings: report.problems() })
}
