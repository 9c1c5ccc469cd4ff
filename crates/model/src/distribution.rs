//! `--distribution`: which node each rank goes to, and which of its CPUs.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::words::digits;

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

/// `None` is a part left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Distribution {
    pub nodes: Option<NodeOrder>,
    pub plane_size: u32,
    pub sockets: Option<CpuOrder>,
    pub cores: Option<CpuOrder>,
    /// `Pack` or `NoPack`
    pub pack: Option<bool>,
}

impl Distribution {
    pub fn socket_order(&self) -> CpuOrder {
        self.sockets.unwrap_or(CpuOrder::Cyclic)
    }

    pub fn core_order(&self) -> CpuOrder {
        self.cores.unwrap_or(self.socket_order())
    }

    /// `SLURM_DISTRIBUTION`, and `SLURM_DIST_PLANESIZE` for a plane.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let size = self.plane_size.to_string();
        let mut variables = vec![("SLURM_DISTRIBUTION", self.to_string().replace(&format!("={size}"), ""))];
        if self.nodes == Some(NodeOrder::Plane) {
            variables.push(("SLURM_DIST_PLANESIZE", size));
        }
        variables
    }

    /// As [`FromStr`], but a bare `plane` takes this size, which is that of `SLURM_DIST_PLANESIZE`.
    pub fn parse_with_plane(text: &str, plane_size: Option<&str>) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("distribution", text, why);
        let mut distribution = Self::default();
        for item in text.to_ascii_lowercase().split(',').map(str::trim) {
            match item.split_once('=').map_or((item, plane_size), |(word, size)| (word, Some(size))) {
                ("pack" | "nopack", _) if !item.contains('=') => distribution.pack = Some(item == "pack"),
                ("plane", size) => {
                    distribution.nodes = Some(NodeOrder::Plane);
                    let size = size.and_then(digits).filter(|size| *size > 0);
                    distribution.plane_size =
                        size.ok_or_else(|| invalid("expected plane=N, with N above 0"))?;
                }
                _ => distribution.read_levels(item).ok_or_else(|| invalid(EXPECTED))?,
            }
        }
        Ok(distribution)
    }

    fn read_levels(&mut self, text: &str) -> Option<()> {
        fn level<T: FromStr>(word: Option<&str>, default: T) -> Option<Option<T>> {
            word.map_or(Some(None), |word| {
                if word == "*" { Some(default) } else { word.parse().ok() }.map(Some)
            })
        }
        let mut words = text.split(':');
        self.nodes = level(words.next(), NodeOrder::Block)?;
        self.sockets = level(words.next(), CpuOrder::Cyclic)?;
        self.cores = level(words.next(), self.socket_order())?;
        (words.next().is_none() && self.nodes != Some(NodeOrder::Plane)).then_some(())
    }
}

const EXPECTED: &str =
    "expected block, cyclic, arbitrary or plane=N, then :block, :cyclic or :fcyclic, then ,Pack or ,NoPack";

/// Reads `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`, where `*` is the default of its level.
impl FromStr for Distribution {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse_with_plane(text, None)
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nodes.unwrap_or_default() {
            NodeOrder::Plane => write!(f, "plane={}", self.plane_size)?,
            order => write!(f, "{order}")?,
        }
        if self.sockets.or(self.cores).is_some() {
            write!(f, ":{}", self.socket_order())?;
        }
        self.cores.iter().try_for_each(|order| write!(f, ":{order}"))?;
        self.pack.iter().try_for_each(|pack| f.write_str(if *pack { ",pack" } else { ",nopack" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_the_default_of_its_level() {
        let cases = [
            ("Cyclic", "cyclic"),
            ("*:fcyclic,Pack", "block:fcyclic,pack"),
            ("cyclic:*:*", "cyclic:cyclic:cyclic"),
            ("block:block:*", "block:block:block"),
            ("plane=2,NoPack", "plane=2,nopack"),
        ];
        for (typed, shown) in cases {
            assert_eq!(typed.parse::<Distribution>().unwrap().to_string(), shown);
        }
        for bad in ["", "fcyclic", "plane", "plane=0", "plane:block", "block:plane", "*:*:*:*", "block,tight"]
        {
            assert!(bad.parse::<Distribution>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_plane_passes_its_size_in_a_variable_of_its_own() {
        let plane: Distribution = "plane=4".parse().unwrap();
        let [(_, word), (_, size)] = &plane.variables()[..] else { panic!("expected two variables") };
        assert_eq!(Distribution::parse_with_plane(word, Some(size)), Ok(plane));
    }
}
