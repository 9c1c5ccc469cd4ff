//! A private docker-registry on loopback, which wants a login.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Child;

use tempfile::TempDir;

use crate::{Shell, eventually, need_program, open_folder};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/containers");
/// `$oauthtoken:api-key`
const API_KEY_LOGIN: &str = "Basic JG9hdXRodG9rZW46YXBpLWtleQ==";

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub address: String,
    /// In its folder, with `image` on the `PATH`, and a root with BusyBox in `base`.
    pub shell: Shell,
    server: Child,
    _folder: TempDir,
}

impl Registry {
    /// It takes `alice` with the password `secret`.
    pub fn start() -> Self {
        Self::with(|shell| {
            let shell = shell.with("REGISTRY_AUTH_HTPASSWD_PATH", format!("{TOOLS}/htpasswd"));
            shell.with("REGISTRY_AUTH_HTPASSWD_REALM", "test").with("LOGIN", "-u alice:secret")
        })
    }

    /// As NGC does, it takes tokens, which a stand-in gives to `$oauthtoken` with the password `api-key`.
    pub fn with_tokens() -> Self {
        need_program("openssl");
        Self::with(|shell| {
            let (token, listener) = (shell.run("token"), TcpListener::bind("127.0.0.1:0").unwrap());
            let realm = format!("http://{}/token", listener.local_addr().unwrap());
            let settings = [
                ("REALM", &*realm),
                ("SERVICE", "registry"),
                ("ISSUER", "tokens"),
                ("ROOTCERTBUNDLE", "token.crt"),
            ];
            let shell = shell.with("LOGIN", format!("--oauth2-bearer {token}"));
            std::thread::spawn(move || give_tokens(&listener, &token));
            settings
                .iter()
                .fold(shell, |shell, (key, value)| shell.with(&format!("REGISTRY_AUTH_TOKEN_{key}"), value))
        })
    }

    fn with(login: impl FnOnce(Shell) -> Shell) -> Self {
        for program in ["docker-registry", "busybox", "curl"] {
            need_program(program);
        }
        let folder = open_folder();
        let shell = login(Shell::new(folder.path(), Path::new(TOOLS)));
        let log = File::create(shell.path("log")).unwrap();
        let mut command = shell.command("setpriv");
        command.args(["--pdeathsig=KILL", "docker-registry", "serve", &format!("{TOOLS}/registry.yml")]);
        let server = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let address = eventually("the registry", || {
            let log = fs::read_to_string(shell.path("log")).ok()?;
            Some(log.split_once("listening on ")?.1.split_once('"')?.0.to_owned())
        });
        shell.run("image root base");
        Self { address, shell, server, _folder: folder }
    }

    /// Pushes `base` and then these layers as `team/app:TAG`, and returns that in Enroot's form.
    pub fn push(&self, tag: &str, config: &str, layers: &str) -> String {
        let address = &self.address;
        self.shell.with("CONFIG", config).run(&format!(
            "rm -rf layout; image build layout base {layers}; image push layout {address}/team/app:{tag}"
        ));
        format!("{address}#team/app:{tag}")
    }

    /// How many calls of this kind, such as `HEAD manifests`, it has answered with success.
    pub fn served(&self, method: &str, what: &str) -> usize {
        let (log, call) =
            (fs::read_to_string(self.shell.path("log")).unwrap(), format!("\"{method} /v2/team/app/{what}/"));
        log.lines().filter(|line| line.contains(&call) && line.contains("\" 200 ")).count()
    }

    pub fn tool(name: &str) -> PathBuf {
        Path::new(TOOLS).join(name)
    }
}

fn give_tokens(listener: &TcpListener, token: &str) {
    for mut socket in listener.incoming().flatten() {
        let head: Vec<_> = BufReader::new(&socket)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let (status, body) = match head.iter().any(|line| line.ends_with(API_KEY_LOGIN)) {
            true => ("200 OK", format!("{{\"token\":\"{token}\"}}")),
            false => ("401 Unauthorized", String::new()),
        };
        let _ = write!(
            socket,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
