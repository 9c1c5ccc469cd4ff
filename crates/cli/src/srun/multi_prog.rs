//! `--multi-prog`: a file with lines of `RANKS PROGRAM ARGUMENT...`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use sluice_model::index_set::IndexSet;
use sluice_model::link::RankCommand;
use sluice_model::step::MAX_TASKS;

use crate::input;

const MAX_FILE_BYTES: usize = 16 << 20;

pub struct Programs {
    lines: Vec<Line>,
}

struct Line {
    /// In the order written, which `%o` counts in. `None` is `*`.
    ranges: Option<Vec<(u32, u32)>>,
    words: Vec<Word>,
}

/// Text, and whether quotes or a backslash keep `%t` and `%o` in it as they are.
type Word = Vec<(String, bool)>;

impl Programs {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = File::open(path).and_then(|file| input::read_limited(file, MAX_FILE_BYTES));
        let text = bytes.map_err(anyhow::Error::from).and_then(|bytes| Ok(String::from_utf8(bytes)?));
        text.and_then(|text| Self::parse(&text))
            .with_context(|| format!("multi-prog file {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let (mut lines, mut taken) = (Vec::<Line>::new(), IndexSet::default());
        let mut numbered = text.trim_start_matches('\u{feff}').lines().zip(1..);
        while let Some((first, number)) = numbered.next() {
            let mut text = first.trim().to_owned();
            while text.ends_with('\\') && !text.ends_with("\\\\") && !text.starts_with('#') {
                text.pop();
                text.push_str(numbered.next().map_or("", |(next, _)| next.trim_end()));
            }
            if !text.is_empty() && !text.starts_with('#') {
                lines.push(Line::parse(&text, &mut taken).with_context(|| format!("line {number}"))?);
            }
        }
        ensure!(!lines.is_empty(), "it names no program");
        Ok(Self { lines })
    }

    /// How many tasks the file implies, which with a `*` it does not.
    pub fn task_count(&self) -> Option<u32> {
        let highest = |line: &Line| line.ranges.as_ref()?.iter().map(|(_, last)| last + 1).max();
        self.lines.iter().try_fold(0, |most, line| Some(highest(line)?.max(most)))
    }

    /// Whether each of this many tasks has a line, and each line's ranks exist.
    pub fn check(&self, tasks: u32) -> Result<()> {
        let highest =
            self.lines.iter().flat_map(|line| line.ranges.iter().flatten()).map(|(_, last)| *last).max();
        if let Some(rank) = highest.filter(|rank| *rank >= tasks) {
            bail!("Invalid task id, {rank} >= ntasks, in the multi-prog file");
        }
        self.commands(0..tasks.min(MAX_TASKS), &[]).map(drop)
    }

    /// What these ranks run, with `extra` after each one's own arguments.
    pub fn commands(&self, ranks: impl Iterator<Item = u32>, extra: &[Bytes]) -> Result<Vec<RankCommand>> {
        let command = |rank| {
            let found = self.lines.iter().find_map(|line| Some((line, line.offset(rank)?)));
            let (line, offset) =
                found.with_context(|| format!("Configuration file invalid, no record for task id {rank}"))?;
            let words = line.words.iter().map(|word| expand(word, rank, offset).into());
            Ok(RankCommand { rank, arguments: words.chain(extra.iter().cloned()).collect() })
        };
        ranks.map(command).collect()
    }
}

impl Line {
    fn parse(text: &str, taken: &mut IndexSet) -> Result<Self> {
        let (ranks, command) =
            text.split_once(char::is_whitespace).context("no program follows the ranks")?;
        let ranges: Option<Vec<_>> =
            (ranks != "*").then(|| ranks.split(',').map(range).collect()).transpose()?;
        if let Some(own) = ranges.clone().and_then(IndexSet::from_bounds) {
            let twice = own.intersection(taken);
            ensure!(twice.is_empty(), "duplicate record for task {twice}");
            *taken = taken.union(&own);
        }
        Ok(Self { ranges, words: words(command)? })
    }

    fn offset(&self, rank: u32) -> Option<u32> {
        let Some(ranges) = &self.ranges else { return Some(rank) };
        let place = ranges.iter().position(|(first, last)| (*first..=*last).contains(&rank))?;
        let before =
            ranges[..place].iter().fold(0u32, |sum, (first, last)| sum.saturating_add(last - first + 1));
        Some(before.saturating_add(rank - ranges[place].0))
    }
}

fn range(text: &str) -> Result<(u32, u32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let bounds =
        first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last && *last < MAX_TASKS);
    bounds.with_context(|| format!("\"{text}\" is no rank or range of ranks"))
}

/// Only single quotes and backslashes protect, so a double quote is a character like any other.
fn words(command: &str) -> Result<Vec<Word>> {
    let (mut words, mut word, mut is_quoted) = (Vec::new(), Word::new(), false);
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        let (character, is_literal) = match character {
            '\'' => {
                is_quoted = !is_quoted;
                word.push((String::new(), is_quoted));
                continue;
            }
            '\\' if !is_quoted => (characters.next().unwrap_or('\\'), true),
            _ if character.is_whitespace() && !is_quoted => {
                words.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                continue;
            }
            _ => (character, is_quoted),
        };
        match word.last_mut().filter(|(_, literal)| *literal == is_literal) {
            Some((text, _)) => text.push(character),
            None => word.push((character.into(), is_literal)),
        }
    }
    ensure!(!is_quoted, "a quote is not closed");
    words.extend(Some(word).filter(|word| !word.is_empty()));
    Ok(words)
}

fn expand(word: &Word, rank: u32, offset: u32) -> String {
    let piece = |(text, is_literal): &(String, bool)| match is_literal {
        true => text.clone(),
        false => text.replace("%t", &rank.to_string()).replace("%o", &offset.to_string()),
    };
    word.iter().map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str, tasks: u32) -> Result<Vec<String>> {
        let commands = Programs::parse(text)?.commands(0..tasks, &["x".into()])?;
        Ok(commands.iter().map(|command| String::from_utf8(command.arguments.join(&b'|')).unwrap()).collect())
    }

    #[test]
    fn each_rank_gets_its_line() {
        let text = "\u{feff}# roles\r\n3,0-1 a %t:%o\r\n\r\n* b '%t  q' \\\r\n  ''\r\n";
        assert_eq!(run(text, 4).unwrap(), ["a|0:1|x", "a|1:2|x", "b|%t  q||x", "a|3:0|x"]);
        assert_eq!(Programs::parse(text).unwrap().task_count(), None);
        assert_eq!(Programs::parse("0 a\n1-4 b").unwrap().task_count(), Some(5));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let cases = [
            ("0 a", "no record for task id 1"),
            ("0-1 a\n1 b", "line 2: duplicate record for task 1"),
            ("0 a\n\n1", "line 3: no program"),
            ("1-0 a", "line 1: \"1-0\" is no rank"),
            ("* 'a", "line 1: a quote"),
            ("# nothing", "names no program"),
        ];
        for (text, expected) in cases {
            let error = format!("{:#}", run(text, 2).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
