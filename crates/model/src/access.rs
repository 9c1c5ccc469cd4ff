//! Who may do what. Every service asks [`Caller::may`], and nothing else decides.

use crate::ids::{Gid, Uid};
use crate::rejection::{Rejection, RejectionKind};

word_enum!(
    /// What a host's certificate lets it be.
    Role, "role" {
    Controller = "controller",
    Accounting = "accounting",
    Login = "login",
    Compute = "compute",
    Web = "web",
});

/// The other end of a TLS connection, as its certificate names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    pub role: Role,
    /// For a compute node, its `NodeName`.
    pub host: String,
}

/// Whose word it is that a caller is who they are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Witness {
    /// This host's kernel, or a controller, login or web host that asked its own.
    Trusted,
    /// A compute node, whose root is not the cluster's root.
    ComputeNode {
        node: String,
        /// Whether the user has a job there. False until the controller finds that they do.
        has_job: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub witness: Witness,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    /// See what every user sees: the queue, nodes, partitions and history.
    ReadPublic,
    SubmitAs(Uid),
    /// Give a job a group other than the one that the caller runs with.
    ChooseGroup,
    /// Cancel, signal, hold, requeue or change a job of this owner, or read its script.
    ControlJobOf(Uid),
    /// As `ControlJobOf`, for a job that is running on the compute node that the caller is on.
    ControlLocalJobOf(Uid),
    /// Do to a job what its owner may not: suspend it, raise its priority, extend its limit.
    OverrideJob,
    ChangeNode(&'a str),
    /// Change partitions, reconfigure, shut down.
    Administer,
}

impl Caller {
    /// `slurm_user` administers the cluster, as root does.
    pub fn may(&self, action: Action<'_>, slurm_user: Uid) -> bool {
        let is_privileged = [Uid::ROOT, slurm_user].contains(&self.uid);
        let is_administrator = self.witness == Witness::Trusted && is_privileged;
        // Not for root even if root has a job there: the next job, submitted as root, could go to any node.
        let is_vouched_for = match self.witness {
            Witness::Trusted => true,
            Witness::ComputeNode { has_job, .. } => has_job && !is_privileged,
        };
        match action {
            Action::ReadPublic => true,
            // SlurmUser may not become root, or anyone else, by submitting as them.
            Action::SubmitAs(owner) => {
                (is_vouched_for && owner == self.uid) || (is_administrator && self.uid == Uid::ROOT)
            }
            Action::ChooseGroup => is_administrator && self.uid == Uid::ROOT,
            Action::ControlJobOf(owner) => is_administrator || (is_vouched_for && owner == self.uid),
            Action::ControlLocalJobOf(owner) => is_administrator || owner == self.uid,
            Action::ChangeNode(name) => match &self.witness {
                Witness::ComputeNode { node, .. } => self.uid == Uid::ROOT && node == name,
                Witness::Trusted => is_administrator,
            },
            Action::OverrideJob | Action::Administer => is_administrator,
        }
    }

    /// [`Self::may`], with the refusal to send.
    pub fn check(&self, action: Action<'_>, slurm_user: Uid) -> Result<(), Rejection> {
        if self.may(action, slurm_user) {
            return Ok(());
        }
        Err(RejectionKind::AccessDenied.because(match (&self.witness, action) {
            (Witness::ComputeNode { node, .. }, _) if [Uid::ROOT, slurm_user].contains(&self.uid) => {
                format!(
                    "compute node {node} speaks for administrators only about itself and their jobs on it; \
                     use a login host"
                )
            }
            (Witness::ComputeNode { node, has_job: false }, _) => {
                format!("compute node {node} speaks only for users with a job on it; use a login host")
            }
            (_, Action::SubmitAs(_) | Action::ChooseGroup) => {
                "only root may submit as another user or group".into()
            }
            (_, Action::ControlJobOf(_) | Action::ControlLocalJobOf(_)) => {
                "the job belongs to another user".into()
            }
            _ => "only an administrator may do that".into(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLURM: Uid = Uid(64030);

    fn caller(uid: u32, witness: Witness) -> Caller {
        Caller { uid: Uid(uid), gid: Gid(uid), witness }
    }

    fn on_node(has_job: bool) -> Witness {
        Witness::ComputeNode { node: "n1".into(), has_job }
    }

    #[test]
    fn users_control_only_their_own_jobs() {
        let user = caller(1000, Witness::Trusted);
        assert!(user.may(Action::ControlJobOf(Uid(1000)), SLURM));
        for action in [Action::ControlJobOf(Uid(1001)), Action::SubmitAs(Uid(1001)), Action::Administer] {
            assert!(!user.may(action, SLURM));
        }
    }

    #[test]
    fn slurm_user_administers_but_cannot_become_another() {
        let slurm = caller(SLURM.0, Witness::Trusted);
        assert!(slurm.may(Action::Administer, SLURM) && !slurm.may(Action::SubmitAs(Uid::ROOT), SLURM));
    }

    #[test]
    fn root_on_a_compute_node_is_not_root_on_the_cluster() {
        let root = caller(0, on_node(true));
        assert!(root.may(Action::ChangeNode("n1"), SLURM));
        for action in [Action::ChangeNode("n2"), Action::SubmitAs(Uid::ROOT), Action::ControlJobOf(Uid(1000))]
        {
            assert!(!root.may(action, SLURM));
        }
        assert!(root.may(Action::ControlLocalJobOf(Uid::ROOT), SLURM));
        assert!(!root.may(Action::ControlLocalJobOf(Uid(1000)), SLURM));
        assert!(!root.may(Action::ControlJobOf(Uid::ROOT), SLURM));
        assert!(!caller(1000, on_node(false)).may(Action::SubmitAs(Uid(1000)), SLURM));
        assert!(caller(1000, on_node(true)).may(Action::SubmitAs(Uid(1000)), SLURM));
    }
}
