//! Starts the interpreter's process, holds it to its time, and replaces it when it fails.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sluice_config::integrations::SubmitRules;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::interpreter::{self, Question, Verdict};

const ARGUMENT: &str = "--run-submit-rules";
const MAX_VERDICT_BYTES: u64 = 256 << 20;
/// For the program itself and the question, beside what Lua may have.
const SPARE_MEGABYTES: u64 = 2048;

/// If this process is the interpreter's, it does not return.
pub fn run_helper_if_asked() {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [flag, script, megabytes] = arguments.as_slice() else { return };
    if flag == ARGUMENT {
        let serve = || {
            let megabytes: u64 = megabytes.to_string_lossy().parse()?;
            // It holds for C modules and child processes too.
            let bytes = (megabytes + SPARE_MEGABYTES) << 20;
            setrlimit(Resource::RLIMIT_DATA, bytes, bytes)?;
            nix::sys::prctl::set_name(c"sluice-rules")?;
            interpreter::serve(script.as_ref(), megabytes as usize)
        };
        std::process::exit(serve().is_err().into());
    }
}

pub struct Helper {
    rules: SubmitRules,
    child: Child,
    questions: ChildStdin,
    verdicts: BufReader<ChildStdout>,
}

impl Drop for Helper {
    fn drop(&mut self) {
        // With whatever the script has started.
        self.child.id().inspect(|pid| _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL));
    }
}

impl Helper {
    fn start(rules: &SubmitRules) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sluice-rules").arg(ARGUMENT).arg(&rules.script).arg(rules.megabytes.to_string());
        let mut child = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("it cannot be started")?;
        let (questions, verdicts) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        Ok(Self { rules: rules.clone(), child, questions, verdicts: BufReader::new(verdicts) })
    }

    /// `kept` has the helper back only once that has answered, so no answer is taken for another question's.
    pub async fn ask(kept: &mut Option<Self>, rules: &SubmitRules, question: &Question) -> Result<Verdict> {
        let mut helper = kept.take().filter(|helper| helper.rules == *rules);
        helper.take_if(|helper| !matches!(helper.child.try_wait(), Ok(None)));
        let mut helper = helper.map_or_else(|| Self::start(rules), Ok)?;
        let exchange = async {
            helper.questions.write_all((serde_json::to_string(question)? + "\n").as_bytes()).await?;
            let mut line = String::new();
            (&mut helper.verdicts).take(MAX_VERDICT_BYTES).read_line(&mut line).await?;
            ensure!(line.ends_with('\n'), "it has exited or crashed");
            Ok(serde_json::from_str(&line)?)
        };
        let late = |_| anyhow!("it took more than the {} s of submit_rules.seconds", rules.time.as_secs());
        let verdict = tokio::time::timeout(rules.time, exchange).await.map_err(late)??;
        *kept = Some(helper);
        Ok(verdict)
    }
}
