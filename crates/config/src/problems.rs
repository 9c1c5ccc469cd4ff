//! What is wrong with the files, and where.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The most errors, and the most warnings, that one report lists.
const MAX_LISTED: usize = 1000;
const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<Path>,
    /// Counted from 1; `None` is the file as a whole.
    pub line: Option<u32>,
}

impl Place {
    pub(crate) fn file(path: &Path) -> Self {
        Self { file: path.into(), line: None }
    }

    pub(crate) fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: line.try_into().ok() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The configuration cannot be used.
    Error,
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub place: Place,
    pub severity: Severity,
    pub message: String,
}

/// `slurm.conf:12: warning: ...`
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.severity.name(), self.message)
    }
}

/// The errors and warnings of a configuration that cannot be used, by file and line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Error)
    }
}

/// The errors, one a line.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.errors().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// Collects problems. One found twice, as on a `DEFAULT` line that many lines inherit, counts once.
#[derive(Default)]
pub(crate) struct Report {
    errors: RefCell<BTreeSet<Problem>>,
    warnings: RefCell<BTreeSet<Problem>>,
}

impl Report {
    pub fn error(&self, place: &Place, message: impl AsRef<str>) {
        self.add(Severity::Error, place, message.as_ref());
    }

    pub fn warn(&self, place: &Place, message: impl AsRef<str>) {
        self.add(Severity::Warning, place, message.as_ref());
    }

    pub fn add(&self, severity: Severity, place: &Place, message: &str) {
        let mut listed = match severity {
            Severity::Error => self.errors.borrow_mut(),
            Severity::Warning => self.warnings.borrow_mut(),
        };
        let message = match listed.len() {
            ..MAX_LISTED => clip(message, MAX_MESSAGE_CHARS),
            MAX_LISTED => format!("only the first {MAX_LISTED} {}s are listed", severity.name()),
            _ => return,
        };
        listed.insert(Problem { place: place.clone(), severity, message });
    }

    /// Whether further errors would go unlisted.
    pub fn is_full(&self) -> bool {
        self.errors.borrow().len() > MAX_LISTED
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.borrow().is_empty()
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.errors.borrow().union(&self.warnings.borrow()).cloned().collect()
    }
}

/// Text from a file, fit for a message: short, and without control characters.
pub(crate) fn excerpt(text: &str) -> String {
    clip(text, 80)
}

fn clip(text: &str, most: usize) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { '?' } else { c });
    let clipped: String = chars.by_ref().take(most).collect();
    if chars.next().is_some() { clipped + "..." } else { clipped }
}
