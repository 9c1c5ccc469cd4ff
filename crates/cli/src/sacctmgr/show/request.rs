//! The words of a `show` command.

use anyhow::{Result, bail, ensure};
use sluice_model::accounts::edit::Selection;

use crate::input;
use crate::sacctmgr::conditions::{self, Keys};
use crate::sacctmgr::word::{self, Pair};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flag {
    WithAssociations,
    WithCoordinators,
    WithSubAccounts,
    WithRawQos,
    WithoutLimits,
    WithoutParentInfo,
    WithoutParentLimits,
    OnlyDefaults,
    Tree,
}

const FLAGS: &[(&str, Option<Flag>)] = &[
    ("WithA.ssociations|WithAssocs", Some(Flag::WithAssociations)),
    ("WithC.oordinators|WithCoords", Some(Flag::WithCoordinators)),
    ("WithS.ubAccounts", Some(Flag::WithSubAccounts)),
    ("WithR.awQOSLevel", Some(Flag::WithRawQos)),
    ("WOL.imits", Some(Flag::WithoutLimits)),
    ("WOPI.nfo", Some(Flag::WithoutParentInfo)),
    ("WOPL.imits", Some(Flag::WithoutParentLimits)),
    ("OnlyD.efaults", Some(Flag::OnlyDefaults)),
    ("Tree", Some(Flag::Tree)),
    ("WithF.ed", None),
];

#[derive(Debug, Default)]
pub struct Request {
    pub selection: Selection,
    pub flags: Vec<Flag>,
    /// Empty for the default fields.
    pub format: Vec<String>,
}

impl Request {
    /// `condition` takes each word that is no flag or format, and says whether it knows it.
    pub fn read_with(
        words: &[String],
        mut condition: impl FnMut(&str, &mut Selection) -> Result<bool>,
    ) -> Result<Self> {
        let mut request = Self::default();
        for word in words.iter().filter(|word| !word::is(word, "where")) {
            if let Some(pair) = Pair::read(word).filter(|pair| word::is(pair.key, "F.ormat")) {
                request.format.extend(input::names(pair.assigned()?));
            } else if let Some(flag) = word::find_supported(word, FLAGS)? {
                request.flags.push(flag);
            } else if word::is(word, "WithD.eleted") {
                bail!(
                    "WithDeleted is not supported by Sluice; `sacctmgr show transaction` lists what was removed"
                );
            } else {
                ensure!(condition(word, &mut request.selection)?, "Unknown condition: {word}");
            }
        }
        Ok(request)
    }

    pub fn read(words: &[String], keys: &[Keys]) -> Result<Self> {
        Self::read_with(words, |word, selection| conditions::read(keys, word, selection))
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// Whether to show what associations take from those above.
    pub fn inherits(&self) -> bool {
        !self.has(Flag::WithoutParentLimits) && !self.has(Flag::WithoutParentInfo)
    }
}

/// Whether a list of a selection lets this name through.
pub fn allows(wanted: &[String], name: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| wanted == name || wanted.eq_ignore_ascii_case(name))
}

pub fn allows_value<T: PartialEq>(wanted: &[T], value: T) -> bool {
    wanted.is_empty() || wanted.contains(&value)
}
