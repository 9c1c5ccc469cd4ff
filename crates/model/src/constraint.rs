//! `--constraint`: which features a job's nodes must have.
//!
//! `a&b` (or `a,b`) and `a|b` are read left to right, and parentheses group. `a*2` asks for at least
//! two such nodes, also as `[a*2&b*4]`. `[a|b]` asks that all the nodes share one of the features.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::words::digits;

const MAX_LENGTH: usize = 1024;
const MAX_DEPTH: usize = 16;

/// A test of one node's features.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Test {
    Feature(String),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Test {
    pub fn passes(&self, features: &[String]) -> bool {
        match self {
            Self::Feature(name) => features.contains(name),
            Self::All(tests) => tests.iter().all(|test| test.passes(features)),
            Self::Any(tests) => tests.iter().any(|test| test.passes(features)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Constraint {
    text: String,
    /// Every node passes this.
    pub each: Test,
    /// If any are given, all the nodes pass the same one of these.
    pub alternatives: Vec<Test>,
    /// At least so many nodes pass each of these.
    pub counts: Vec<(Test, u32)>,
}

impl Constraint {
    /// The features it names.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        let terms = self.text.split(['&', ',', '|', '(', ')', '[', ']']);
        terms.filter_map(|term| term.split('*').next()).filter(|name| !name.is_empty())
    }
}

struct Parser<'a> {
    rest: &'a str,
    alternatives: Vec<Test>,
    counts: Vec<(Test, u32)>,
}

impl Parser<'_> {
    fn take(&mut self, any_of: &[char]) -> bool {
        self.rest.strip_prefix(any_of).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &str {
        let end = self.rest.find(|c: char| "&,|()[]*".contains(c) || c.is_whitespace());
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word
    }

    fn expression(&mut self, depth: usize) -> Result<Test, &'static str> {
        let mut test = self.term(depth)?;
        loop {
            test = if self.take(&['&', ',']) {
                Test::All(vec![test, self.term(depth)?])
            } else if self.take(&['|']) {
                Test::Any(vec![test, self.term(depth)?])
            } else {
                return Ok(test);
            };
        }
    }

    fn term(&mut self, depth: usize) -> Result<Test, &'static str> {
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply");
        }
        let test = if self.take(&['(']) {
            let inner = self.expression(depth + 1)?;
            self.take(&[')']).then_some(Test::All(vec![inner])).ok_or("a ( has no )")?
        } else if self.take(&['[']) {
            let inner = self.expression(depth + 1)?;
            self.note_alternatives(&inner)?;
            self.take(&[']']).then_some(inner).ok_or("a [ has no ]")?
        } else {
            match self.word() {
                "" => return Err("a feature name is missing"),
                name => Test::Feature(name.into()),
            }
        };
        if !self.take(&['*']) {
            return Ok(test);
        }
        let count = digits(self.word()).filter(|count| *count > 0).ok_or("* needs a node count")?;
        self.counts.push((test, count));
        Ok(Test::All(Vec::new()))
    }

    fn note_alternatives(&mut self, mut bracketed: &Test) -> Result<(), &'static str> {
        if !self.alternatives.is_empty() {
            return Err("it has more than one pair of brackets");
        }
        while let Test::Any(pair) = bracketed {
            self.alternatives.insert(0, pair[1].clone());
            bracketed = &pair[0];
        }
        if !self.alternatives.is_empty() {
            self.alternatives.insert(0, bracketed.clone());
        }
        Ok(())
    }
}

impl FromStr for Constraint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("constraint", text, why);
        if text.len() > MAX_LENGTH {
            return Err(invalid(&format!("it is longer than {MAX_LENGTH} bytes")));
        }
        let mut parser = Parser { rest: text, alternatives: Vec::new(), counts: Vec::new() };
        let each = parser.expression(0).map_err(invalid)?;
        if !parser.rest.is_empty() {
            return Err(invalid(&format!("expected & or | before \"{}\"", parser.rest)));
        }
        Ok(Self { text: text.into(), each, alternatives: parser.alternatives, counts: parser.counts })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(constraint: &str, features: &str) -> bool {
        let features: Vec<_> = features.split(' ').map(String::from).collect();
        constraint.parse::<Constraint>().unwrap().each.passes(&features)
    }

    #[test]
    fn operators_apply_left_to_right() {
        assert!(passes("(nvme|big)&h100", "big h100"));
        assert!(!passes("a|b&c", "a"));
        assert!(passes("a|(b&c)", "a"));
    }

    #[test]
    fn brackets_and_counts_are_set_aside() {
        let same_rack: Constraint = "ib&[r1|r2|r3]".parse().unwrap();
        assert_eq!(same_rack.alternatives.len(), 3);
        let counted: Constraint = "[r1*2&(r2&ib)*4]".parse().unwrap();
        assert_eq!(counted.counts.iter().map(|count| count.1).collect::<Vec<_>>(), [2, 4]);
        assert_eq!(counted.features().collect::<Vec<_>>(), ["r1", "r2", "ib"]);
    }

    #[test]
    fn malformed_constraints_are_refused() {
        for bad in ["", "a&", "(a", "a)", "a b", "a*", "[a|b]&[c|d]", &"(".repeat(900)] {
            assert!(bad.parse::<Constraint>().is_err(), "{bad}");
        }
    }
}
