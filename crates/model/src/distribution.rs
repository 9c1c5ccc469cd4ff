//! `--distribution`: which node each rank goes to, and which of its CPUs.

word_enum!(
    #[derive(Default)]
    NodeOrder, "distribution" {
    #[default]
    Block = "block",
    Cyclic = "cyclic",
    Plane = "plane",
    Arbitrary = "arbitrary",
});

word_enum!(CpuOrder, "distribution" {
    Block = "block",
    Cyclic = "cyclic",
    FullyCyclic = "fcyclic",
});

/// `None` is a part left out, or given as `*`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Distribution {
    pub nodes: Option<NodeOrder>,
    pub plane_size: u32,
    pub sockets: Option<CpuOrder>,
    pub cores: Option<CpuOrder>,
    /// `Pack` or `NoPack`
    pub pack: Option<bool>,
}
