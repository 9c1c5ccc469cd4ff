//! scontrol's words, which may be abbreviated and in any case, and its `Key=value` pairs.

use anyhow::{Result, bail};
pub use sluice_model::accounts::edit::Operator;

/// Looks a word up in a table whose names are written `Name|Alias`. An abbreviation that fits several
/// names means the shortest, if the others only add to it: `req` is `requeue`, not `requeuehold`.
pub fn find<'a, T>(typed: &str, table: &'a [(&'static str, T)]) -> Option<(&'static str, &'a T)> {
    let starts = |name: &str, start: &str| {
        name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
    };
    let names = table.iter().flat_map(|(names, value)| names.split('|').map(move |name| (name, value)));
    let candidates: Vec<_> = names.filter(|(name, _)| !typed.is_empty() && starts(name, typed)).collect();
    let &(shortest, value) = candidates.iter().min_by_key(|(name, _)| name.len())?;
    let agrees = |&(name, other): &(&str, &T)| std::ptr::eq(other, value) || starts(name, shortest);
    candidates.iter().all(agrees).then_some((shortest, value))
}

/// As [`find`], for a table where `None` marks what Slurm has and Sluice has not.
pub fn supported<T: Copy>(what: &str, typed: &str, table: &[(&'static str, Option<T>)]) -> Result<T> {
    match find(typed, table) {
        Some((_, Some(value))) => Ok(*value),
        Some((name, None)) => bail!("the {what} {name} is not supported by Sluice"),
        None => bail!("invalid {what}: {typed}; `scontrol help` lists them"),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: &'a str,
    pub operator: Operator,
    pub value: &'a str,
}

impl<'a> Pair<'a> {
    /// `Key=value`, `Key+=value` or `Key-=value`.
    pub fn read(word: &'a str) -> Option<Self> {
        let (key, operator, value) = crate::input::assignment(word)?;
        Some(Self { key, operator, value })
    }

    /// Reads `Key=+value` as `Key+=value`, for the keys that allow it.
    pub fn with_sign_moved(self) -> Self {
        match (self.operator, self.value.split_at_checked(1)) {
            (Operator::Set, Some(("+", value))) => Self { operator: Operator::Add, value, ..self },
            (Operator::Set, Some(("-", value))) => Self { operator: Operator::Subtract, value, ..self },
            _ => self,
        }
    }
}

/// The first word may be parted from its value by a space, as in `job 7`, or only say what kind of thing
/// follows, as in `partition PartitionName=new`. `Nice` and `Skip` may stand without a value.
pub fn pairs(words: &[String]) -> Result<Vec<Pair<'_>>> {
    let (first, rest) = match words {
        [key, value, rest @ ..] if !key.contains('=') && !value.contains('=') => {
            (Some(Pair { key, operator: Operator::Set, value }), rest)
        }
        [kind, rest @ ..] if !kind.contains('=') && !kind.eq_ignore_ascii_case("nice") => (None, rest),
        _ => (None, words),
    };
    let others = rest.iter().map(|word| match Pair::read(word) {
        Some(pair) => Ok(pair),
        None if ["nice", "skip"].iter().any(|bare| word.eq_ignore_ascii_case(bare)) => {
            Ok(Pair { key: word, operator: Operator::Set, value: "" })
        }
        None => bail!("Invalid input: {word}; expected Key=value"),
    });
    first.map(Ok).into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviations_must_be_unambiguous() {
        let table = [("requeue", 1), ("requeuehold", 2), ("release", 3), ("JobId|Jobs", 4)];
        let found = ["REQ", "requeueh", "re", "j", "", "releases", "é"]
            .map(|typed| find(typed, &table).map(|found| *found.1));
        assert_eq!(found, [Some(1), Some(2), None, Some(4), None, None, None]);
    }

    #[test]
    fn pairs_take_each_form() {
        let words = ["job", "7", "TimeLimit+=5", "Comment=a=b", "Nice"].map(String::from);
        let read: Vec<_> =
            pairs(&words).unwrap().iter().map(|pair| (pair.key, pair.operator, pair.value)).collect();
        use Operator::{Add, Set};
        assert_eq!(
            read,
            [("job", Set, "7"), ("TimeLimit", Add, "5"), ("Comment", Set, "a=b"), ("Nice", Set, "")]
        );
        assert!(pairs(&["job=7".into(), "stray".into()]).is_err());
    }
}
