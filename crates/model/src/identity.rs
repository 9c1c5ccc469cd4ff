//! Tokens, the roles that a sign-in gives, and the audit log.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::access::Clearance;
use crate::accounts::AdminLevel;
use crate::time::Timestamp;

/// Of each text of an audit entry.
const MAX_TEXT_BYTES: usize = 2000;

word_enum!(
    #[derive(Default)]
    Rank, "role" {
    Viewer = "viewer",
    #[default]
    User = "user",
    Coordinator = "coordinator",
    Operator = "operator",
    Admin = "admin",
});

/// What a user's groups made them when they signed in. It counts beside what sacctmgr has made of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mandate {
    pub rank: Rank,
    /// Those that they coordinate.
    pub accounts: Vec<String>,
}

impl Mandate {
    pub fn level(&self) -> AdminLevel {
        match self.rank {
            Rank::Admin => AdminLevel::Administrator,
            Rank::Operator => AdminLevel::Operator,
            _ => AdminLevel::None,
        }
    }
}

/// No account's name has a comma.
impl fmt::Display for Mandate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rank)?;
        self.accounts.iter().try_for_each(|account| write!(f, ",{account}"))
    }
}

impl FromStr for Mandate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut words = text.split(',');
        Ok(Self {
            rank: words.next().unwrap_or_default().parse()?,
            accounts: words.map(Into::into).collect(),
        })
    }
}

word_enum!(
    #[derive(Default)]
    TokenKind, "kind of token" {
    #[default]
    Api = "api",
    Session = "session",
    Link = "link",
});

/// All that is kept of a token, beside a hash of its secret.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Token {
    pub id: String,
    pub user: String,
    pub kind: TokenKind,
    pub mandate: Mandate,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TokenRequest {
    /// By default the caller.
    pub user: Option<String>,
    pub kind: TokenKind,
    /// `None` is the longest that the site allows.
    pub seconds: Option<u64>,
    /// These two are for a session, and only the console may give them.
    pub mandate: Mandate,
    pub via: String,
}

/// Who shows a token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bearer {
    /// Its mandate has the accounts beneath those that it was given too.
    pub token: Token,
    pub clearance: Clearance,
}

/// Selects the tokens that have not expired.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TokenQuery {
    /// By default the caller's.
    pub user: Option<String>,
    pub id: Option<String>,
}

/// An administrative act, or a request that was refused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuditEntry {
    /// Given by dbd, in the order of arrival.
    pub id: u64,
    pub at: Timestamp,
    pub actor: String,
    /// Where the request came from.
    pub via: String,
    /// Empty for what concerns every cluster.
    pub cluster: String,
    pub act: String,
    pub detail: String,
    pub refusal: Option<String>,
}

impl AuditEntry {
    /// With its texts cut to a bounded length, and each on one line.
    pub fn tamed(mut self) -> Self {
        let texts = [&mut self.actor, &mut self.via, &mut self.cluster, &mut self.act, &mut self.detail];
        for text in texts.into_iter().chain(&mut self.refusal) {
            let more = if text.len() > MAX_TEXT_BYTES { "..." } else { "" };
            *text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace(char::is_control, " ") + more;
        }
        self
    }
}

/// Selects the newest entries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub only_refused: bool,
    pub from: Option<Timestamp>,
    /// An id.
    pub before: Option<u64>,
    pub count: u32,
}

/// A request on one line, with only the fields that it sets. Going by `Debug`, it cannot miss a new one.
pub fn brief(request: &impl fmt::Debug) -> String {
    let (mut words, mut shown) = (Vec::new(), Vec::new());
    let text = format!("{request:#?}");
    for line in text.lines().map(|line| line.trim().trim_end_matches(',')) {
        if let Some((before, opener)) = line.strip_suffix(['(', '{', '[']).zip(line.chars().last()) {
            let (field, name) = before.split_at(before.find(": ").map_or(0, |at| at + 2));
            words.extend((!field.is_empty()).then(|| field.trim_end().to_owned()));
            words.extend((opener == '(' && !["", "Some"].contains(&name)).then(|| name.to_owned()));
            words.extend((opener == '[').then(|| "[".to_owned()));
            shown.push(opener == '[');
        } else if [")", "}", "]"].contains(&line) {
            words.extend(shown.pop().filter(|is_shown| *is_shown).map(|_| "]".to_owned()));
        } else if ![": None", ": []", ": false"].iter().any(|unset| line.ends_with(unset)) {
            words.push(line.into());
        }
    }
    words.join(" ").replace("[ ", "[").replace(" ]", "]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{NodeChanges, NodeTransition};

    #[test]
    fn a_request_is_told_by_the_fields_that_it_sets() {
        let changes = NodeChanges {
            nodes: vec!["n1".into(), "n2".into()],
            state: Some(NodeTransition::Drain),
            reason: Some("fan: None".into()),
            ..NodeChanges::default()
        };
        assert_eq!(brief(&changes), r#"nodes: ["n1" "n2"] state: Drain reason: "fan: None""#);
    }
}
