//! Standard input, from which come both commands and the answers to questions.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};

use crate::session;

const MAX_LINE_BYTES: usize = 4 << 20;
const ANSWER_SECONDS: u16 = 30;

/// It has its own buffer, since a wait for input must know whether some is there already.
pub struct Keyboard(BufReader<File>);

impl Keyboard {
    pub fn new() -> Result<Self> {
        let input = io::stdin().as_fd().try_clone_to_owned().context("cannot open standard input")?;
        Ok(Self(BufReader::new(input.into())))
    }

    pub fn is_terminal(&self) -> bool {
        self.0.get_ref().is_terminal()
    }

    /// `None` at the end.
    pub fn line(&mut self) -> Result<Option<String>> {
        let mut line = String::new();
        let length = (&mut self.0)
            .take(MAX_LINE_BYTES as u64)
            .read_line(&mut line)
            .context("cannot read standard input")?;
        ensure!(length < MAX_LINE_BYTES, "a line is longer than {MAX_LINE_BYTES} bytes");
        Ok((length > 0).then(|| line.trim_start_matches('\u{feff}').trim().into()))
    }

    /// Anything but yes is no, and so is silence.
    pub fn agrees(&mut self, question: &str) -> Result<bool> {
        let prompt = format!("{question} (You have {ANSWER_SECONDS} seconds to decide)\n(N/y): ");
        let answer =
            if self.is_terminal() { self.one_key(&prompt) } else { self.answer(&prompt, Self::line) }?;
        session::print("\n")?;
        if answer.is_none() {
            session::note("sacctmgr: no answer came; -i goes on without asking");
        }
        Ok(answer.is_some_and(|answer| super::word::is(&answer, "y.es")))
    }

    fn one_key(&mut self, prompt: &str) -> Result<Option<String>> {
        let usual = tcgetattr(self.0.get_ref())?;
        let mut by_key = usual.clone();
        by_key.local_flags.remove(LocalFlags::ICANON);
        by_key.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        tcsetattr(self.0.get_ref(), SetArg::TCSANOW, &by_key)?;
        let answer = self.answer(prompt, |keyboard| {
            let mut key = [0];
            let is_read = keyboard.0.read(&mut key)? == 1;
            Ok(is_read.then(|| char::from(key[0]).into()))
        });
        tcsetattr(self.0.get_ref(), SetArg::TCSANOW, &usual)?;
        answer
    }

    fn answer(
        &mut self,
        prompt: &str,
        read: fn(&mut Self) -> Result<Option<String>>,
    ) -> Result<Option<String>> {
        session::print(prompt)?;
        let mut watched = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::POLLIN)];
        if self.0.buffer().is_empty() && poll(&mut watched, ANSWER_SECONDS * 1000)? == 0 {
            return Ok(None);
        }
        read(self)
    }
}
