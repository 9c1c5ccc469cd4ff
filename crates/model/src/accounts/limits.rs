//! The limits that an association or a QOS can have.

word_enum!(
    /// The `Wall` limits are in minutes, the `Mins` limits in TRES-minutes, and memory in megabytes.
    LimitName, "limit" {
    GrpJobs = "GrpJobs",
    GrpJobsAccrue = "GrpJobsAccrue",
    GrpSubmitJobs = "GrpSubmitJobs",
    GrpTres = "GrpTRES",
    GrpTresMins = "GrpTRESMins",
    GrpTresRunMins = "GrpTRESRunMins",
    GrpWall = "GrpWall",
    MaxTresPerJob = "MaxTRESPerJob",
    MaxTresMinsPerJob = "MaxTRESMinsPerJob",
    MaxTresPerNode = "MaxTRESPerNode",
    MaxWall = "MaxWall",
    MinPrioThreshold = "MinPrioThreshold",
    /// These three are for an association.
    MaxJobs = "MaxJobs",
    MaxJobsAccrue = "MaxJobsAccrue",
    MaxSubmitJobs = "MaxSubmitJobs",
    /// The rest are for a QOS.
    MaxJobsPerAccount = "MaxJobsPerAccount",
    MaxJobsPerUser = "MaxJobsPerUser",
    MaxJobsAccruePerAccount = "MaxJobsAccruePerAccount",
    MaxJobsAccruePerUser = "MaxJobsAccruePerUser",
    MaxSubmitJobsPerAccount = "MaxSubmitJobsPerAccount",
    MaxSubmitJobsPerUser = "MaxSubmitJobsPerUser",
    MaxTresPerAccount = "MaxTRESPerAccount",
    MaxTresPerUser = "MaxTRESPerUser",
    MaxTresRunMinsPerAccount = "MaxTRESRunMinsPerAccount",
    MaxTresRunMinsPerUser = "MaxTRESRunMinsPerUser",
    MinTresPerJob = "MinTRESPerJob",
});

impl LimitName {
    /// Whether it has a value for each resource.
    pub fn is_by_tres(self) -> bool {
        self.name().contains("TRES")
    }

    /// Whether it bounds the sum over an association and all beneath it. Those beneath inherit the others.
    pub fn is_for_group(self) -> bool {
        self.name().starts_with("Grp")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit {
    pub name: LimitName,
    /// As [`crate::tres::Tres::get`] takes it; empty unless the limit is by TRES.
    pub tres: String,
    pub value: u64,
}

/// The limits that are set. Zero is a limit like any other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    /// In order of name, then of TRES.
    pub entries: Vec<Limit>,
}

impl Limits {
    fn position(&self, name: LimitName, tres: &str) -> Result<usize, usize> {
        self.entries.binary_search_by(|limit| (limit.name, limit.tres.as_str()).cmp(&(name, tres)))
    }

    pub fn get(&self, name: LimitName, tres: &str) -> Option<u64> {
        self.position(name, tres).ok().map(|at| self.entries[at].value)
    }

    /// The values that one limit has.
    pub fn named(&self, name: LimitName) -> impl Iterator<Item = &Limit> {
        self.entries.iter().filter(move |limit| limit.name == name)
    }

    /// `None` lifts the limit.
    pub fn set(&mut self, name: LimitName, tres: &str, value: Option<u64>) {
        match (self.position(name, tres), value) {
            (Ok(at), Some(value)) => self.entries[at].value = value,
            (Ok(at), None) => _ = self.entries.remove(at),
            (Err(at), Some(value)) => self.entries.insert(at, Limit { name, tres: tres.into(), value }),
            (Err(_), None) => {}
        }
    }
}
