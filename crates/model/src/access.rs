//! Who may do what. Every service asks [`Caller::may`], and nothing else decides.

use crate::accounts::{Accounts, AdminLevel};
use crate::identity::{Mandate, Rank};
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
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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

word_enum!(
    /// What `PrivateData` can hide from users whom it does not concern.
    Private, "kind of private data" {
    Accounts = "accounts" | "account",
    Events = "events" | "event",
    Jobs = "jobs" | "job",
    Nodes = "nodes" | "node",
    Partitions = "partitions" | "partition",
    Reservations = "reservations" | "reservation",
    Usage = "usage",
    Users = "users" | "user",
});

/// What sacctmgr has made of a user.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Clearance {
    pub user: String,
    pub level: AdminLevel,
    /// With the accounts beneath those that they were given, in name order.
    pub coordinated: Vec<String>,
}

impl Clearance {
    pub fn of(user: &str, accounts: &Accounts) -> Self {
        Self {
            user: user.into(),
            level: accounts.admin_level(user),
            coordinated: accounts.coordinated_by(user),
        }
    }

    fn coordinates(&self, account: Option<&str>) -> bool {
        account
            .is_some_and(|account| self.coordinated.binary_search_by(|own| own.as_str().cmp(account)).is_ok())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub witness: Witness,
    /// Empty until the daemon has looked the user up, which it does only if something could depend on it.
    pub clearance: Clearance,
    /// `None` unless they come through the console or the REST API.
    pub mandate: Option<Mandate>,
}

/// Whom a record concerns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Concerned<'a> {
    pub uid: Option<Uid>,
    pub user: Option<&'a str>,
    pub account: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    /// See what every user sees: the queue, nodes, partitions and history.
    ReadPublic,
    /// Change anything at all, which a viewer may not.
    Act,
    /// Have a token, which serves from any host.
    HoldToken,
    /// Make a token for another user, or act as them with one's own.
    Impersonate,
    /// Have the console read a job's output, with its owner's rights.
    ReadOutputOf(Uid),
    SubmitAs(Uid),
    /// Give a job a group other than the one that the caller runs with.
    ChooseGroup,
    /// See a record of a kind that `PrivateData` names.
    SeePrivate(Concerned<'a>),
    /// Hold the allocation of a job of this owner, measure it, read its script, and all that a coordinator may.
    ControlJobOf(Uid),
    /// As `ControlJobOf`, for a job that is running on the compute node that the caller is on.
    ControlLocalJobOf(Uid),
    /// Manage an account's users, and suspend, cancel, signal, hold, requeue or change its jobs.
    Coordinate(Option<&'a str>),
    /// Do to a job what its owner may not: raise its priority, extend its limit.
    OverrideJob,
    /// Manage every account, and reservations.
    Operate,
    /// Read a dataset, with whether it is granted to the caller.
    ReadDataset {
        owner: Uid,
        account: Option<&'a str>,
        is_granted: bool,
    },
    /// Read the files of a version whose id is known, as a node does for a job.
    FillCache,
    ManageDataset {
        owner: Uid,
        account: Option<&'a str>,
    },
    ChangeNode(&'a str),
    /// Change partitions, reconfigure, shut down.
    Administer,
}

impl Caller {
    pub fn new(uid: Uid, gid: Gid, witness: Witness) -> Self {
        Self { uid, gid, witness, clearance: Clearance::default(), mandate: None }
    }

    /// Where the request came from, for the audit log.
    pub fn via(&self) -> String {
        match &self.witness {
            Witness::ComputeNode { node, .. } => format!("command on {node}"),
            Witness::Trusted => if self.mandate.is_some() { "web" } else { "command" }.into(),
        }
    }

    fn is_viewer(&self) -> bool {
        self.mandate.as_ref().is_some_and(|mandate| mandate.rank == Rank::Viewer)
    }

    /// `slurm_user` administers the cluster, as root does.
    pub fn may(&self, action: Action<'_>, slurm_user: Uid) -> bool {
        let is_privileged = [Uid::ROOT, slurm_user].contains(&self.uid);
        // Root on a compute node could pose as any user who has a job there, so a clearance does not count.
        let is_trusted = self.witness == Witness::Trusted;
        if self.is_viewer()
            && !matches!(action, Action::ReadPublic | Action::SeePrivate(_) | Action::ReadDataset { .. })
        {
            return false;
        }
        let level = self.clearance.level.max(self.mandate.as_ref().map(Mandate::level).unwrap_or_default());
        let is_administrator = is_trusted && (is_privileged || level == AdminLevel::Administrator);
        let is_operator = is_administrator || (is_trusted && level == AdminLevel::Operator);
        let is_mandated = |account| {
            self.mandate.iter().flat_map(|own| &own.accounts).any(|own| Some(own.as_str()) == account)
        };
        let coordinates = |account| {
            is_operator || (is_trusted && (self.clearance.coordinates(account) || is_mandated(account)))
        };
        // Not for root even if root has a job there: the next job, submitted as root, could go to any node.
        let is_vouched_for = match self.witness {
            Witness::Trusted => true,
            Witness::ComputeNode { has_job, .. } => has_job && !is_privileged,
        };
        match action {
            Action::ReadPublic | Action::Act => true,
            Action::HoldToken => is_trusted,
            Action::Impersonate => is_trusted && self.uid == Uid::ROOT,
            Action::ReadOutputOf(owner) => is_trusted && [owner, Uid::ROOT].contains(&self.uid),
            // SlurmUser may not become root, or anyone else, by submitting as them.
            Action::SubmitAs(owner) => {
                (is_vouched_for && owner == self.uid) || (is_administrator && self.uid == Uid::ROOT)
            }
            Action::ChooseGroup => is_administrator && self.uid == Uid::ROOT,
            Action::SeePrivate(Concerned { uid, user, account }) => {
                let is_named = user.is_some_and(|user| !user.is_empty() && user == self.clearance.user);
                coordinates(account) || (is_vouched_for && (uid == Some(self.uid) || is_named))
            }
            Action::Coordinate(account) => coordinates(account),
            Action::ControlJobOf(owner) => is_operator || (is_vouched_for && owner == self.uid),
            Action::ControlLocalJobOf(owner) => is_operator || owner == self.uid,
            Action::ReadDataset { owner, account, is_granted } => {
                coordinates(account) || (is_vouched_for && (is_granted || owner == self.uid))
            }
            Action::FillCache => is_privileged,
            Action::ManageDataset { owner, account } => {
                coordinates(account) || (is_vouched_for && owner == self.uid)
            }
            Action::ChangeNode(name) => match &self.witness {
                Witness::ComputeNode { node, .. } => self.uid == Uid::ROOT && node == name,
                Witness::Trusted => is_administrator,
            },
            Action::OverrideJob | Action::Operate => is_operator,
            Action::Administer => is_administrator,
        }
    }

    /// Whether `PrivateData`, which lists the `private` kinds, lets the caller see a record of this kind.
    pub fn sees(&self, kind: Private, record: Concerned<'_>, private: &[Private], slurm_user: Uid) -> bool {
        !private.contains(&kind) || self.may(Action::SeePrivate(record), slurm_user)
    }

    /// [`Self::may`], with the refusal to send.
    pub fn check(&self, action: Action<'_>, slurm_user: Uid) -> Result<(), Rejection> {
        if self.may(action, slurm_user) {
            return Ok(());
        }
        Err(RejectionKind::AccessDenied.because(match (&self.witness, action) {
            _ if self.is_viewer() => "a viewer may only look".into(),
            (Witness::ComputeNode { .. }, Action::HoldToken) => "tokens are made on a login host".into(),
            (_, Action::Impersonate) => "only root may act for another user".into(),
            (_, Action::ReadOutputOf(_)) => "only a job's owner may read its output".into(),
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
            (Witness::ComputeNode { node, .. }, _)
                if self.clearance.level > AdminLevel::None || !self.clearance.coordinated.is_empty() =>
            {
                format!("admin levels and coordinators do not count on compute node {node}; use a login host")
            }
            (_, Action::ReadDataset { .. }) => "it is not granted to you or to an account of yours".into(),
            (_, Action::ManageDataset { .. }) => {
                "only the dataset's owner, its account's coordinator or an operator may do that".into()
            }
            (_, Action::SeePrivate(_)) => "PrivateData hides it".into(),
            (_, Action::Coordinate(_)) => "only an operator or the account's coordinator may do that".into(),
            (_, Action::OverrideJob | Action::Operate) => {
                "only an operator or administrator may do that".into()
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
        Caller::new(Uid(uid), Gid(uid), witness)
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
    fn a_clearance_reaches_as_far_as_its_level_and_not_onto_a_compute_node() {
        let cleared = |level, witness| Caller {
            clearance: Clearance { user: "user1".into(), level, coordinated: vec!["vision".into()] },
            ..caller(1000, witness)
        };
        let in_account =
            |account| Action::SeePrivate(Concerned { account: Some(account), ..Concerned::default() });
        let actions = [
            Action::SeePrivate(Concerned { user: Some("user1"), ..Concerned::default() }),
            in_account("vision"),
            Action::Coordinate(Some("vision")),
            in_account("speech"),
            Action::ControlJobOf(Uid(1001)),
            Action::Operate,
            Action::ChangeNode("n1"),
            Action::Administer,
            Action::SubmitAs(Uid(1001)),
        ];
        for (caller, allowed) in [
            (cleared(AdminLevel::Administrator, on_node(true)), 1),
            (cleared(AdminLevel::None, Witness::Trusted), 3),
            (cleared(AdminLevel::Operator, Witness::Trusted), 6),
            (cleared(AdminLevel::Administrator, Witness::Trusted), 8),
        ] {
            for (at, action) in actions.into_iter().enumerate() {
                assert_eq!(caller.may(action, SLURM), at < allowed, "{caller:?} {action:?}");
            }
        }
    }

    #[test]
    fn a_sign_in_raises_a_user_to_its_role_and_holds_a_viewer_to_looking() {
        let actions = [
            Action::ReadPublic,
            Action::ControlJobOf(Uid(1000)),
            Action::Coordinate(Some("vision")),
            Action::Operate,
            Action::Administer,
            Action::ReadOutputOf(Uid(1001)),
        ];
        for (mandate, allowed) in
            ["viewer", "user", "coordinator,vision", "operator", "admin"].into_iter().zip(1..)
        {
            let caller = Caller { mandate: mandate.parse().ok(), ..caller(1000, Witness::Trusted) };
            assert_eq!(
                actions.map(|action| caller.may(action, SLURM)),
                [0, 1, 2, 3, 4, 5].map(|at| at < allowed),
                "{mandate}"
            );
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
