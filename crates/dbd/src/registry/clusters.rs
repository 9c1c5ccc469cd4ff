//! Clusters: added by an administrator, or by their controller's first call.

use sluice_model::access::Action;
use sluice_model::accounts::edit::{EditOutcome, Terms};
use sluice_model::accounts::{Association, Cluster, NORMAL_QOS, QosList, ROOT, Registry, TrackedTres};
use sluice_model::command::Replacement;
use sluice_model::ids::AssociationId;
use sluice_model::rejection::Rejection;
use sluice_model::tres::GPU;

use super::draft::place;
use super::names::{Wanted, check_name};
use super::{Applied, Context, Editor, Refusable, invalid, log};

const FIRST_ADDED_TRES: u32 = 1001;
/// As in Slurm, these are tracked wherever GPUs are.
const GPU_MEASURES: [&str; 2] = ["gres/gpumem", "gres/gpuutil"];

/// The registry once a controller has told it of its cluster, and of the TRES that it tracks.
pub fn register(registry: &Registry, cluster: Cluster, tres: &[String]) -> Result<Registry, Rejection> {
    Ok(registration(registry, cluster, tres, &Context::default())?.registry)
}

pub fn registration(
    registry: &Registry,
    cluster: Cluster,
    tres: &[String],
    context: &Context,
) -> Result<Applied, Rejection> {
    let mut editor = Editor::new(registry, context);
    let cluster = Cluster { name: cluster.name.to_lowercase(), ..cluster };
    let name = cluster.name.clone();
    if !editor.draft.clusters.contains_key(&name) {
        editor.add_cluster(&name, &Terms::default())?;
    }
    if editor.draft.clusters.get(&name) != Some(&cluster) {
        let Cluster { control_host, control_port, tres, .. } = &cluster;
        let info = format!("control_host='{control_host}', control_port={control_port}, tres='{tres}'");
        editor.note("Modify Clusters", format!("name='{name}'"), info);
        editor.draft.clusters.insert(name.clone(), cluster);
    }
    let measures = GPU_MEASURES.into_iter().filter(|_| tres.iter().any(|name| name == GPU));
    for tres in tres.iter().map(String::as_str).chain(measures) {
        editor.track(tres, &name)?;
    }
    Ok(editor.finish(Vec::new()))
}

impl Editor<'_> {
    fn track(&mut self, name: &str, cluster: &str) -> Refusable {
        let tracked = &mut self.draft.rest.tres;
        if !tracked.iter().any(|tres| tres.name.eq_ignore_ascii_case(name)) {
            check_name("TRES", name)?;
            let id = tracked.iter().map(|tres| tres.id + 1).fold(FIRST_ADDED_TRES, u32::max);
            tracked.push(TrackedTres { id, name: name.into() });
            let (kind, name) = name.split_once('/').unwrap_or((name, ""));
            let info = format!("type='{kind}', name='{name}'");
            self.note("Add TRES", format!("id={id}"), info).clusters.push(cluster.into());
        }
        Ok(())
    }

    pub(super) fn add_clusters(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        self.require(Action::Administer)?;
        let mut outcome = EditOutcome::default();
        for name in wanted.clusters.iter() {
            if self.draft.clusters.contains_key(name) {
                outcome.notes.push(format!("Cluster {name} exists already"));
            } else {
                self.add_cluster(name, terms)?;
                outcome.names.push(name.clone());
            }
        }
        Ok(outcome)
    }

    fn add_cluster(&mut self, name: &str, terms: &Terms) -> Refusable {
        check_name("cluster", name)?;
        self.draft.clusters.insert(name.into(), Cluster { name: name.into(), ..Cluster::default() });
        let own =
            self.draft.qos.contains_key(NORMAL_QOS).then(|| Replacement { items: vec![NORMAL_QOS.into()] });
        let blank = Association { cluster: name.into(), account: ROOT.into(), ..Association::default() };
        let root = Association { qos: QosList { own, ..QosList::default() }, ..blank.clone() };
        let root = self.add_association(root, terms)?.id;
        // The cluster's line stands for its root's.
        self.log.pop();
        self.note("Add Clusters", name.into(), log::settings(terms, false));
        if self.draft.users.contains_key(ROOT) {
            self.draft.default_accounts.insert((ROOT.into(), name.into()), ROOT.into());
            let user = Association { user: Some(ROOT.into()), parent: Some(root), ..blank };
            self.add_association(user, &Terms::default())?;
        }
        Ok(())
    }

    fn roots(&self, wanted: &Wanted<'_>) -> (Vec<String>, Vec<AssociationId>) {
        let roots = self.draft.of_account(ROOT).filter(|root| wanted.admits(root, &self.draft));
        roots.map(|root| (root.cluster.clone(), root.id)).unzip()
    }

    pub(super) fn modify_clusters(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        let (names, roots) = self.roots(wanted);
        let associations = self.modify_associations(&roots, terms)?;
        let names = if associations.is_empty() { Vec::new() } else { names };
        Ok(EditOutcome { names, associations, ..EditOutcome::default() })
    }

    pub(super) fn remove_clusters(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        self.require(Action::Administer)?;
        if wanted.clusters.is_empty() {
            return Err(invalid("name the clusters to remove"));
        }
        let (names, roots) = self.roots(wanted);
        let associations = self.remove_associations(&roots)?.iter().map(place).collect();
        self.draft.wckeys.retain(|_, wckey| !names.contains(&wckey.cluster));
        for name in &names {
            self.draft.clusters.remove(name);
            self.note("Remove Clusters", format!("name='{name}'"), String::new());
        }
        Ok(EditOutcome { names, associations, ..EditOutcome::default() })
    }
}
