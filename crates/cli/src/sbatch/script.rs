//! Finds a job's script, and checks that it can run.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use sluice_model::spec::MAX_SCRIPT_BYTES;

use crate::input;
use crate::options::Options;

pub struct Script {
    pub text: Bytes,
    pub source: Source,
    pub arguments: Vec<Bytes>,
}

pub enum Source {
    File(PathBuf),
    StandardInput,
    Wrap,
}

impl Script {
    pub fn load(options: &Options) -> Result<Self> {
        let (text, source) = match (options.value("wrap"), options.operands.first()) {
            (Some(_), Some(_)) => bail!("Script arguments not permitted with --wrap option"),
            (Some(command), None) => {
                let text = format!("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n");
                (text.into_bytes(), Source::Wrap)
            }
            (None, Some(name)) => {
                let path = locate(name);
                let file =
                    File::open(&path).with_context(|| format!("Unable to open file {}", name.display()))?;
                (read(file, &name.to_string_lossy())?, Source::File(path))
            }
            (None, None) => (read(io::stdin(), "the script")?, Source::StandardInput),
        };
        let arguments = options.operands.iter().skip(1).cloned().map(OsString::into_vec).map(Bytes::from);
        Ok(Self { text: text.into(), source, arguments: arguments.collect() })
    }

    /// The job's name if no option gives one.
    pub fn name(&self) -> String {
        match &self.source {
            Source::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Source::StandardInput => "sbatch".into(),
            Source::Wrap => "wrap".into(),
        }
    }
}

/// A bare name that is not in the current directory is looked for along `PATH`.
fn locate(name: &OsStr) -> PathBuf {
    let path = Path::new(name);
    if path.components().count() > 1 || path.exists() {
        return path.into();
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search).map(|directory| directory.join(name));
    candidates.find(|candidate| candidate.is_file()).unwrap_or_else(|| path.into())
}

fn read(source: impl io::Read, name: &str) -> Result<Vec<u8>> {
    let text =
        input::read_limited(source, MAX_SCRIPT_BYTES).with_context(|| format!("Unable to read {name}"))?;
    check(&text)?;
    Ok(text)
}

fn check(text: &[u8]) -> Result<()> {
    let line_at = |offset: usize| text[..offset].iter().filter(|byte| **byte == b'\n').count() + 1;
    ensure!(!text.is_empty(), "Batch script is empty!");
    ensure!(!text.trim_ascii().is_empty(), "Batch script contains only whitespace!");
    ensure!(
        ![&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| text.starts_with(mark)),
        "Batch script starts with a byte order mark, which hides its #! line. Save it as UTF-8 without one."
    );
    ensure!(
        text.starts_with(b"#!"),
        "This does not look like a batch script. Its first line must name an interpreter, like #!/bin/bash"
    );
    if let Some(offset) = text.iter().position(|byte| *byte == 0) {
        bail!("Batch script contains a NUL character on line {}", line_at(offset));
    }
    if let Some(offset) = text.windows(2).position(|pair| pair == b"\r\n") {
        bail!(
            "Batch script contains DOS line breaks (\\r\\n), first on line {}, which its interpreter would \
             misread. Convert it with dos2unix.",
            line_at(offset)
        );
    }
    let mut first_line = text.iter().take_while(|byte| **byte != b'\n');
    ensure!(
        !first_line.any(|byte| *byte == b'\r'),
        "Batch script ends its lines with \\r alone, so all of it is one line. Convert it with mac2unix."
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_cannot_run_is_refused_with_the_cause() {
        let cases: [(&[u8], _); 7] = [
            (b"", "empty"),
            (b"#!/bin/sh\rtrue\r", "\\r alone"),
            (b" \n", "only whitespace"),
            (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
            (b"\n#!/bin/sh\n", "first line"),
            (b"#!/bin/sh\n\0", "NUL character on line 2"),
            (b"#!/bin/sh\n\ntrue\r\n", "DOS line breaks (\\r\\n), first on line 3"),
        ];
        for (text, cause) in cases {
            assert!(check(text).unwrap_err().to_string().contains(cause), "{cause}");
        }
        check(b"#!/bin/sh\necho \xe9\r").unwrap();
    }
}
