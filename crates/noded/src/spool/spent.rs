//! The steps whose permits may not be used again, in one bit each.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use sluice_model::ids::StepId;

/// Its bytes are those of its file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spent(Vec<u8>);

/// A step's byte and bit. Those that no permit starts have none.
fn place(step: StepId) -> Option<(usize, u8)> {
    let index = match step {
        StepId::Batch | StepId::Extern => return None,
        StepId::Interactive => 0,
        StepId::Numbered(number) => u64::from(number) + 1,
    };
    Some(((index / 8) as usize, 1 << (index % 8)))
}

impl Spent {
    pub fn contains(&self, step: StepId) -> bool {
        place(step).is_some_and(|(at, bit)| self.0.get(at).is_some_and(|byte| byte & bit != 0))
    }

    pub fn insert(&mut self, step: StepId) {
        if let Some((at, bit)) = place(step) {
            self.0.resize(self.0.len().max(at + 1), 0);
            self.0[at] |= bit;
        }
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        super::or_default_if_missing(std::fs::read(path)).map(Self)
    }

    /// Writes one byte, which no kill can tear.
    pub(super) fn insert_into(path: &Path, step: StepId) -> io::Result<()> {
        let Some((at, bit)) = place(step) else { return Ok(()) };
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let mut byte = [0];
        file.read_at(&mut byte, at as u64)?;
        file.write_all_at(&[byte[0] | bit], at as u64)
    }
}
