//! What an image says of how to run it: in OCI's form, and in the files in which Enroot keeps that.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::stage::root::Root;

const FILE: &str = "settings.json";
const ENVIRONMENT: &str = "/etc/environment";
const START_SCRIPT: &str = "/etc/rc";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub variables: Vec<(String, String)>,
    pub work_dir: Option<String>,
    pub entrypoint: Vec<String>,
}

#[derive(Deserialize)]
struct OciImage {
    architecture: Option<String>,
    config: Option<OciConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OciConfig {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
}

/// As OCI names it.
pub fn own_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

fn chosen(work_dir: Option<String>) -> Option<String> {
    work_dir.filter(|folder| folder.starts_with('/') && folder != "/")
}

impl Settings {
    pub fn from_oci(json: &[u8]) -> Result<Self> {
        let OciImage { architecture, config } =
            serde_json::from_slice(json).context("its configuration is not an image's")?;
        let (architecture, own) = (architecture.unwrap_or_default(), own_architecture());
        ensure!(
            ["", own].contains(&architecture.as_str()),
            "it is for {architecture}, and this node is {own}"
        );
        let OciConfig { env, working_dir, entrypoint } = config.unwrap_or_default();
        let split = |entry: String| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Ok(Self {
            variables: env.into_iter().flatten().filter_map(split).collect(),
            work_dir: chosen(working_dir),
            entrypoint: entrypoint.unwrap_or_default(),
        })
    }

    pub fn from_enroot(root: &Root) -> Self {
        let variable = |line: &str| {
            let (name, value) = line
                .trim()
                .trim_start_matches("export ")
                .split_once('=')
                .filter(|(name, _)| !name.starts_with('#'))?;
            let unquoted =
                ['"', '\''].into_iter().find_map(|mark| value.strip_prefix(mark)?.strip_suffix(mark));
            Some((name.to_owned(), unquoted.unwrap_or(value).to_owned()))
        };
        let script = root.read(START_SCRIPT);
        let folder = script.lines().find_map(|line| shlex::Shlex::new(line.strip_prefix("cd ")?).next());
        // Enroot's script runs the entrypoint with the words that it is given.
        let entrypoint =
            ["/bin/sh", START_SCRIPT].map(String::from).into_iter().filter(|_| script.contains("exec "));
        Self {
            variables: root.read(ENVIRONMENT).lines().filter_map(variable).collect(),
            work_dir: chosen(folder),
            entrypoint: entrypoint.collect(),
        }
    }

    /// So that a squashfs file of the root runs as the image did, here and under Enroot.
    pub fn write_for_enroot(&self, root: &Root) -> io::Result<()> {
        let variables = self.variables.iter().filter(|(_, value)| !value.contains('\n'));
        let variables = String::from_iter(variables.map(|(name, value)| format!("{name}={value}\n")));
        root.create(ENVIRONMENT.as_ref())?.write_all(variables.as_bytes())?;
        if self.entrypoint == ["/bin/sh", START_SCRIPT] {
            return Ok(());
        }
        let quoted =
            |word: &String| shlex::try_quote(word).map(|word| format!("{word} ")).unwrap_or_default();
        let folder = self.work_dir.as_ref().map(|folder| format!("cd {}|| exit 1\n", quoted(folder)));
        let script = format!(
            "{}[ $# -gt 0 ] || set -- /bin/sh\nexec {}\"$@\"\n",
            folder.unwrap_or_default(),
            String::from_iter(self.entrypoint.iter().map(quoted))
        );
        root.create(START_SCRIPT.as_ref())?.write_all(script.as_bytes())
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join(FILE), serde_json::to_vec(self)?)?)
    }

    pub fn load(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(FILE))?)?)
    }
}

#[test]
fn settings_survive_enroots_files() {
    let json =
        br#"{"config": {"Env": ["A=b=c d", "PATH=/bin"], "WorkingDir": "/my work", "Entrypoint": null}}"#;
    let (settings, folder) = (Settings::from_oci(json).unwrap(), tempfile::tempdir().unwrap());
    let root = Root::new(folder.path()).unwrap();
    settings.write_for_enroot(&root).unwrap();
    assert_eq!(Settings { entrypoint: Vec::new(), ..Settings::from_enroot(&root) }, settings);
    assert!(Settings::from_oci(br#"{"architecture": "s390x"}"#).unwrap_err().to_string().contains("s390x"));
}
