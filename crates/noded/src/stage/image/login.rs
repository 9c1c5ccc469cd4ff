//! A user's login for a registry, from where Enroot, Docker or NGC's tools keep it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use sluice_model::container::{DOCKER_HUB, Reference};

use crate::launch::plan::Environment;

const NGC: &str = "nvcr.io";
/// With this name, the password is an API key.
const NGC_USER: &str = "$oauthtoken";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Login {
    machine: String,
    pub user: String,
    pub password: String,
    /// Where it was found.
    pub origin: String,
}

pub fn enroot_file(home: &Path, env: &Environment) -> PathBuf {
    let usual =
        || env.get("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("enroot");
    env.get("ENROOT_CONFIG_PATH").map_or_else(usual, PathBuf::from).join(".credentials")
}

pub fn find(reference: &Reference, home: &Path, env: &Environment) -> Result<Option<Login>> {
    let is_its = |login: &Login| {
        serves(&login.machine.to_ascii_lowercase(), &reference.registry)
            && reference.login.as_ref().is_none_or(|user| *user == login.user)
    };
    let from = |file: &Path, login: Login| Login { origin: file.display().to_string(), ..login };
    let file = enroot_file(home, env);
    if let Some(login) = netrc(&read(&file)?, env).into_iter().find(is_its) {
        return Ok(Some(from(&file, login)));
    }
    let file =
        env.get("DOCKER_CONFIG").map_or_else(|| home.join(".docker"), PathBuf::from).join("config.json");
    let logins = docker(&read(&file)?).with_context(|| file.display().to_string())?;
    let by_key = env.get("NGC_API_KEY").map(|key| Login {
        machine: NGC.into(),
        user: NGC_USER.into(),
        password: key.to_string_lossy().into(),
        origin: "NGC_API_KEY".into(),
    });
    Ok(logins.into_iter().map(|login| from(&file, login)).chain(by_key).find(is_its))
}

/// Enroot's files name the host that gives out tokens, and may leave the port out.
fn serves(machine: &str, registry: &str) -> bool {
    let others: &[&str] = match registry {
        NGC => &["authn.nvidia.com"],
        DOCKER_HUB => &["auth.docker.io", "index.docker.io", "registry-1.docker.io"],
        _ => &[],
    };
    machine == registry
        || others.contains(&machine)
        || registry.rsplit_once(':').is_some_and(|(host, _)| host == machine)
}

/// Empty if there is none.
fn read(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file);
    match opened.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(String::new())
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
        Ok(_) => Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()),
    }
}

/// As in Enroot, `$NAME` stands for a variable of the job's that is set.
fn netrc(text: &str, env: &Environment) -> Vec<Login> {
    let mut words =
        text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
    let expand = |word: &str| {
        let variable = word.strip_prefix('$').and_then(|name| env.get(name.trim_matches(['{', '}'])));
        variable.map_or_else(|| word.into(), |value| value.to_string_lossy().into_owned())
    };
    let mut logins: Vec<Login> = Vec::new();
    while let Some(key) = words.next() {
        let mut value = || words.next().map(expand).unwrap_or_default();
        match (key.to_ascii_lowercase().as_str(), logins.last_mut()) {
            ("machine", _) => logins.push(Login { machine: value(), ..Login::default() }),
            // It is for no registry: a password is sent only where it was meant to go.
            ("default", _) => logins.push(Login::default()),
            ("login", Some(login)) => login.user = value(),
            ("password", Some(login)) => login.password = value(),
            _ => {}
        }
    }
    logins
}

fn docker(text: &str) -> Result<Vec<Login>> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(default)]
        auths: BTreeMap<String, Auth>,
    }
    #[derive(Deserialize)]
    struct Auth {
        auth: Option<String>,
    }
    let config: Config = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })?;
    let login = |(address, Auth { auth }): (String, Auth)| {
        let pair = String::from_utf8(STANDARD.decode(auth?).ok()?).ok()?;
        let (machine, (user, password)) =
            (address.rsplit("://").next()?.split('/').next()?, pair.split_once(':')?);
        Some(Login {
            machine: machine.into(),
            user: user.into(),
            password: password.into(),
            ..Login::default()
        })
    };
    Ok(config.auths.into_iter().filter_map(login).collect())
}

#[test]
fn a_login_is_found_in_each_tools_place_and_only_for_its_registry() {
    let home = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = home.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    };
    let mut env = Environment::default();
    env.set("NGC_API_KEY", "key");
    let password = |image: &str| {
        find(&image.parse().unwrap(), home.path(), &env)
            .unwrap()
            .map(|login| format!("{} {}", login.user, login.password))
    };
    assert_eq!(password("nvcr.io#nvidia/pytorch").unwrap(), "$oauthtoken key");
    write(
        ".config/enroot/.credentials",
        "\u{feff}# ours\r\nmachine r.io login a password 1\r\nmachine r.io\r\n login b password $NGC_API_KEY\r\ndefault login c password 3",
    );
    write(".docker/config.json", r#"{"auths": {"https://index.docker.io/v1/": {"auth": "ZDo0OjQ="}}}"#);
    let found = ["r.io:5000#x", "b@r.io#x", "ubuntu", "other.io#x"].map(password);
    assert_eq!(found, [Some("a 1".into()), Some("b key".into()), Some("d 4:4".into()), None]);
}
