//! Runs the examples of docs/distributed-training.md, as the page has them.
//!
//! A block of code is a file, named by its first comment. Each `console` block is a test: an ordinary user types
//! its commands on a fresh testbed, and they must print its other lines.

use std::fs;
use std::path::Path;

use sluice_tests::{Files, Shell, Test, harness, need_program, need_root, need_torch, open_folder, program};

use crate::mpi::ONE_HOST;

const PAGE: &str = include_str!("../../docs/distributed-training.md");
const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/conformance");
const RUN: &str = "testbed etc setpriv --reuid user1 --regid team-a --init-groups bash -e /srv/etc/session";
/// Debian's PyTorch belongs to Debian's Python. Its torchrun cannot parse its own defaults for two options, so
/// they name a worker that does not exist.
const PREAMBLE: &str = "\
cp -r /srv/etc/files/. .
export PATH=$(dirname $(command -v srun)):/usr/bin:$PATH OMP_NUM_THREADS=1 PET_REDIRECTS=9:1 PET_TEE=9:1
";

struct Block {
    heading: &'static str,
    language: &'static str,
    text: &'static str,
}

fn blocks() -> Vec<Block> {
    let (mut blocks, mut heading) = (Vec::new(), "");
    let mut pieces = PAGE.split("```");
    while let (Some(prose), Some(code)) = (pieces.next(), pieces.next()) {
        heading = prose.lines().rev().find_map(|line| line.strip_prefix("## ")).unwrap_or(heading);
        let (language, text) = code.split_once('\n').unwrap();
        blocks.push(Block { heading, language, text });
    }
    blocks
}

pub fn tests() -> Vec<Test> {
    let sessions = blocks().into_iter().filter(|block| block.language == "console");
    let test = |(session, number): (Block, u32)| {
        let words: Vec<_> = session.heading.split([' ', '-']).filter(|word| !word.is_empty()).collect();
        harness::test(&format!("training::{number}_{}", words.join("_").to_lowercase()), move || {
            check(session.text)
        })
    };
    sessions.zip(1..).map(test).collect()
}

fn file_name(text: &str) -> &str {
    let comment = text.lines().find_map(|line| line.strip_prefix("# ").or(line.strip_prefix("// ")));
    comment.expect("a block of code begins with its file's name")
}

fn check(session: &str) {
    need_root();
    need_program("ip");
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), Path::new(TESTBED)).with("SLUICE_BIN", program(""));
    let (commands, expected): (Vec<_>, Vec<_>) = session.lines().partition(|line| line.starts_with("$ "));
    for compiler in session.split_whitespace().filter(|word| word.starts_with("mpicc")) {
        need_program(compiler);
    }
    if session.contains(".py") || session.contains(".sh") {
        need_torch();
    }

    let read = |name| fs::read_to_string(Path::new(TESTBED).join(name)).unwrap();
    let mut files = Files::new(&read("etc/slurm.conf"), &read("etc/gres.conf"));
    let exports = ONE_HOST.map(|(name, value)| format!("export {name}={value}\n")).concat();
    let typed: Vec<_> = commands.iter().map(|line| &line[2..]).collect();
    files.add("session", &[PREAMBLE, &exports, &typed.join("\n")].concat());
    for file in blocks().iter().filter(|block| block.language != "console") {
        files.add(&format!("files/{}", file_name(file.text)), file.text);
    }
    fs::create_dir_all(scratch.path().join("etc/files")).unwrap();
    files.write_to(&scratch.path().join("etc"));

    let outcome = shell.attempt(RUN);
    assert_eq!((outcome.status, outcome.stdout), (Some(0), expected.join("\n")), "{}", outcome.stderr);
}
