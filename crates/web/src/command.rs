//! Runs one of Sluice's commands as a request's user. Its calls come back through a socket of its own, and go on
//! with the role that the user signed in with.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use nix::unistd;
use sluice_model::ids::Uid;
use sluice_rpc::client::SOCKET_VARIABLE;
use sluice_rpc::watched::{FailedCall, Watched};
use sluice_rpc::{Server, relay};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinHandle;
use tonic::service::Routes;

use crate::call::Call;
use crate::failure::{Answer, Failure};

const MAX_COMMANDS: usize = 128;
const MAX_OF_A_USER: usize = 8;
const MAX_MESSAGE_BYTES: u64 = 16 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// A command would wait for a daemon for a minute, and a page should not.
const OUTAGE_WAIT: Duration = Duration::from_secs(8);
/// For writing an answer to a client that reads slowly.
const LONGEST_LIFE: Duration = Duration::from_secs(600);

/// Further commands wait, each behind its own user's.
pub struct Places {
    all: Arc<Semaphore>,
    of_users: Mutex<HashMap<Uid, Arc<Semaphore>>>,
}

impl Default for Places {
    fn default() -> Self {
        Self { all: Semaphore::new(MAX_COMMANDS).into(), of_users: Mutex::default() }
    }
}

impl Places {
    pub async fn take(&self, user: Uid) -> [Option<OwnedSemaphorePermit>; 2] {
        let own = {
            let mut users = self.of_users.lock().unwrap_or_else(PoisonError::into_inner);
            users.retain(|_, places| Arc::strong_count(places) > 1);
            users.entry(user).or_insert_with(|| Semaphore::new(MAX_OF_A_USER).into()).clone()
        };
        [own.acquire_owned().await.ok(), self.all.clone().acquire_owned().await.ok()]
    }
}

pub struct Command<'a> {
    call: &'a Call,
    /// For its socket and files.
    folder: TempDir,
    words: Vec<OsString>,
    input: Vec<u8>,
    may_complain: bool,
}

/// Dropping it ends the command.
pub struct Running {
    /// The first of its output; empty if it has succeeded without any.
    pub first: Vec<u8>,
    rest: ChildStdout,
    child: Child,
    messages: JoinHandle<String>,
    may_complain: bool,
    _held: (Server, TempDir, [Option<OwnedSemaphorePermit>; 2]),
}

fn trouble(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::InvalidInput => Failure::invalid("a value holds a NUL character"),
        io::ErrorKind::ArgumentListTooLong => {
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "a value is too long")
        }
        _ => Failure::unavailable(format!("the console cannot run a command: {error}")),
    }
}

impl Call {
    /// Begin each value that a user chose with `--option=` or `Key=`, or put it after `--`.
    pub fn command<W: Into<OsString>>(&self, words: impl IntoIterator<Item = W>) -> Answer<Command<'_>> {
        let own = unistd::geteuid();
        if !own.is_root() && own != self.account.uid {
            return Err(Failure::denied(
                "this console does not run as root, so it serves its own user alone",
            ));
        }
        let folder = tempfile::Builder::new().prefix("sluice-web.").tempdir().map_err(trouble)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711)).map_err(trouble)?;
        Ok(Command {
            call: self,
            folder,
            words: words.into_iter().map(Into::into).collect(),
            input: Vec::new(),
            may_complain: false,
        })
    }
}

impl Command<'_> {
    pub fn words<W: Into<OsString>>(&mut self, words: impl IntoIterator<Item = W>) {
        self.words.extend(words.into_iter().map(Into::into));
    }

    /// For one that prints its whole answer at once, and then has status 1 if that is bad news.
    pub fn allowing_complaint(self) -> Self {
        Self { may_complain: true, ..self }
    }

    pub fn input(&mut self, bytes: impl Into<Vec<u8>>) {
        self.input = bytes.into();
    }

    /// If this host has it. Otherwise it runs in `/`. The child goes there, as a dead mount would hang this thread.
    pub fn work_in(&mut self, folder: impl Into<OsString>) {
        self.words.splice(..0, ["web".into(), "within".into(), "--".into(), folder.into()]);
    }

    /// A file that only its user can read.
    pub fn file(&self, name: &str, bytes: &[u8]) -> Answer<String> {
        let path = self.folder.path().join(name);
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        let made = file.and_then(|mut file| file.write_all(bytes)).and_then(|()| self.give_away(&path));
        made.map(|()| path.display().to_string()).map_err(trouble)
    }

    fn give_away(&self, path: &Path) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        std::os::unix::fs::chown(path, Some(self.call.account.uid.as_raw()), None)
    }

    /// `failures` hears of each call that fails.
    fn relay(&self, socket: &Path, failures: watch::Sender<Option<Failure>>) -> io::Result<Server> {
        let (app, mandate) = (&self.call.app, || self.call.token.mandate.clone());
        let tell = move |call: FailedCall| {
            failures.send_replace(Some(call.status.into()));
            std::future::ready(())
        };
        let routes = Routes::new(Watched::new(
            relay::controller(app.controller.clone()).with_mandate(mandate()),
            tell.clone(),
        ))
        .add_service(Watched::new(relay::accounting(app.dbd.clone()).with_mandate(mandate()), tell))
        .add_service(app.controllers.clone().survey_server());
        let server = Server::new(routes);
        server.listen_for(self.call.caller.uid, tokio::net::UnixListener::bind(socket)?);
        self.give_away(socket).map(|()| server)
    }

    fn spawn(&self, socket: &Path) -> io::Result<Child> {
        let (account, mut command) =
            (self.call.account.clone(), tokio::process::Command::new("/proc/self/exe"));
        command.arg0("sluice").args(&self.words).env_clear().kill_on_drop(true).process_group(0);
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TZ"));
        command.envs([
            ("SLURM_CONF", &*self.call.app.config.file),
            (SOCKET_VARIABLE, socket),
            ("HOME", &account.home),
        ]);
        command.envs([("USER", &*account.name), ("SLURM_JSON", "compact")]);
        command.envs(self.call.cluster.iter().map(|name| (sluice_cli::clusters::VARIABLE, name)));
        command.envs(self.call.version.iter().map(|name| (sluice_cli::json::VERSION_VARIABLE, name)));
        let is_root = unistd::geteuid().is_root();
        let become_user = move || {
            if is_root {
                unistd::setgroups(&account.groups)?;
                unistd::setgid(account.gid)?;
                unistd::setuid(account.uid)?;
            }
            Ok(unistd::chdir(c"/")?)
        };
        // SAFETY: it only makes system calls, on values that were prepared before the fork.
        unsafe { command.pre_exec(become_user) };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }

    /// Returns once it has begun its output, or has ended.
    pub async fn start(mut self) -> Answer<Running> {
        let place = self.call.app.places.take(self.call.caller.uid).await;
        let (socket, (told, mut failures)) = (self.folder.path().join("socket"), watch::channel(None));
        let server = self.relay(&socket, told).map_err(trouble)?;
        let mut child = self.spawn(&socket).map_err(trouble)?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut feed, rest), errors) = pipes.ok_or_else(|| trouble(io::ErrorKind::BrokenPipe.into()))?;
        let input = std::mem::take(&mut self.input);
        tokio::spawn(async move { feed.write_all(&input).await });
        let messages = tokio::spawn(async move {
            let (mut errors, mut bytes) = (errors.take(MAX_MESSAGE_BYTES), Vec::new());
            let _ = errors.read_to_end(&mut bytes).await;
            let _ = tokio::io::copy(errors.get_mut(), &mut tokio::io::sink()).await;
            String::from_utf8_lossy(&bytes).trim().to_owned()
        });
        let mut running = Running {
            first: Vec::with_capacity(CHUNK_BYTES),
            rest,
            child,
            messages,
            may_complain: self.may_complain,
            _held: (server, self.folder, place),
        };
        let outage = async {
            let is_outage = |own: &Option<Failure>| {
                own.as_ref().is_some_and(|own| own.status == StatusCode::SERVICE_UNAVAILABLE)
            };
            let failure = failures.wait_for(is_outage).await.ok()?.clone();
            tokio::time::sleep(OUTAGE_WAIT).await;
            failure
        };
        tokio::select! {
            read = running.rest.read_buf(&mut running.first) => drop(read.map_err(trouble)?),
            Some(failure) = outage => return Err(failure),
        }
        if !running.first.is_empty() || running.child.wait().await.map_err(trouble)?.success() {
            return Ok(running);
        }
        let failure = failures.borrow().clone();
        Err(running.failure(failure).await)
    }

    /// For a command that changes something. Returns all that it says.
    pub async fn finish(self) -> Answer<String> {
        let mut running = self.start().await?;
        let _ = (&mut running.rest).take(MAX_MESSAGE_BYTES).read_to_end(&mut running.first).await;
        let _ = tokio::io::copy(&mut running.rest, &mut tokio::io::sink()).await;
        match running.child.wait().await.map_err(trouble)?.success() {
            true => Ok(format!(
                "{}{}",
                String::from_utf8_lossy(&running.first).into_owned(),
                running.messages().await
            )
            .trim()
            .into()),
            false => Err(running.failure(None).await),
        }
    }
}

impl Running {
    /// Ends it, and returns what it has written to standard error.
    pub async fn messages(mut self) -> String {
        let _ = self.child.kill().await;
        self.messages.await.unwrap_or_default()
    }

    /// The kind of failure is the daemon's, and the words are the command's.
    async fn failure(mut self, of_call: Option<Failure>) -> Failure {
        let has_crashed =
            self.child.wait().await.is_ok_and(|status| status.code().is_none_or(|code| code == 101));
        let (printed, messages) =
            (String::from_utf8_lossy(&self.first).trim().to_owned(), self.messages().await);
        let plain =
            |line: &'_ str| line.split_once(": error: ").map_or(line, |(_, rest)| rest).trim().to_owned();
        let mut failure = of_call.unwrap_or_else(|| {
            Failure::new(
                if has_crashed { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::BAD_REQUEST },
                "",
            )
        });
        failure.description =
            Vec::from_iter(if messages.is_empty() { printed } else { messages }.lines().map(plain))
                .join("\n");
        failure
    }

    /// Its output as it comes. A failure breaks the answer off, so that part of it cannot pass for the whole.
    pub fn into_body(mut self) -> Body {
        let (chunks, mut taken) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move {
            let pump = async {
                while !self.first.is_empty() {
                    let chunk = std::mem::replace(&mut self.first, Vec::with_capacity(CHUNK_BYTES));
                    chunks.send(Ok(Bytes::from(chunk))).await.ok()?;
                    self.rest.read_buf(&mut self.first).await.ok()?;
                }
                let code = self.child.wait().await.ok()?.code()?;
                (code == 0 || (code == 1 && self.may_complain)).then_some(())
            };
            let is_whole = tokio::time::timeout(LONGEST_LIFE, pump).await == Ok(Some(()));
            drop(self);
            if !is_whole {
                let _ = chunks.send(Err(io::Error::other("the command has failed"))).await;
            }
        });
        Body::from_stream(futures_util::stream::poll_fn(move |context| taken.poll_recv(context)))
    }
}
