//! The container that a script or step runs in, in the words of Pyxis.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

pub const MAX_MOUNTS: usize = 256;
pub const DOCKER_HUB: &str = "docker.io";
/// Holds [`Container::as_options`] for the sruns that are run in a container, or beneath salloc.
pub const OPTIONS_VARIABLE: &str = "SLURM_JOB_CONTAINER";

/// Each choice that is `None` is the site's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Container {
    /// It has an image, a name or both.
    pub image: Option<Image>,
    pub name: Option<ContainerName>,
    pub mounts: Vec<Mount>,
    pub work_dir: Option<String>,
    /// The variables in which the job's value goes before the image's.
    pub kept_variables: Vec<String>,
    pub mount_home: Option<bool>,
    pub remap_root: Option<bool>,
    pub writable: Option<bool>,
    pub entrypoint: Option<bool>,
    /// The squashfs file to write when the tasks have ended.
    pub save: Option<String>,
}

impl Container {
    /// Its image, if that is known only by a tag.
    pub fn unresolved(&self) -> Option<&Reference> {
        match &self.image {
            Some(Image::Registry(reference)) if reference.digest.is_none() => Some(reference),
            _ => None,
        }
    }

    /// One on each line.
    pub fn as_options(&self) -> String {
        let choice = |choice: Option<bool>, yes: &str, no: &str| {
            choice.map(|is_on| format!("--{}", if is_on { yes } else { no }))
        };
        let options = [
            self.image.as_ref().map(|image| format!("--container-image={image}")),
            self.name.as_ref().map(|name| format!("--container-name={name}")),
            self.work_dir.as_ref().map(|folder| format!("--container-workdir={folder}")),
            self.save.as_ref().map(|file| format!("--container-save={file}")),
            choice(self.mount_home, "container-mount-home", "no-container-mount-home"),
            choice(self.remap_root, "container-remap-root", "no-container-remap-root"),
            choice(self.writable, "container-writable", "container-readonly"),
            choice(self.entrypoint, "container-entrypoint", "no-container-entrypoint"),
        ];
        let mounts = self.mounts.iter().map(|mount| format!("--container-mounts={mount}"));
        let variables = self.kept_variables.iter().map(|name| format!("--container-env={name}"));
        Vec::from_iter(options.into_iter().flatten().chain(mounts).chain(variables)).join("\n")
    }

    pub fn resolve(&mut self, digest: Digest) {
        if let Some(Image::Registry(reference)) = &mut self.image {
            reference.digest = Some(digest);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Image {
    Registry(Reference),
    /// The absolute path of a squashfs file or an archive.
    File(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// Chooses among the user's logins for the registry.
    pub login: Option<String>,
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

/// `sha256:` and 64 hexadecimal digits, so that it is safe in a file's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(String);

impl Digest {
    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_whole = |hex: &&str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        let hex = text.strip_prefix("sha256:").filter(is_whole);
        hex.map(|hex| Self(hex.to_ascii_lowercase()))
            .ok_or_else(|| ParseError::new("digest", text, "expected sha256: and 64 hexadecimal digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

fn is_made_of(text: &str, longest: usize, marks: &str) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

impl FromStr for Reference {
    type Err = ParseError;

    /// Enroot's `[USER@][REGISTRY#]IMAGE[:TAG]`, or Docker's form, and either with `@DIGEST`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("image", text, why);
        let rest = text.strip_prefix("docker://").unwrap_or(text);
        if rest.contains("://") {
            return Err(invalid("an image comes from a registry, a squashfs file or an OCI archive"));
        }
        let (rest, digest) = match rest.rfind("sha256:").map(|at| rest.split_at(at)) {
            Some((name, digest)) if let Some(name) = name.strip_suffix(['@', ':']) => {
                (name, Some(digest.parse()?))
            }
            _ => (rest, None),
        };
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let is_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (registry, rest) =
            rest.split_once('#').or(rest.split_once('/').filter(is_host)).unwrap_or((DOCKER_HUB, rest));
        let (repository, tag) = rest.split_once(':').map_or((rest, None), |(name, tag)| (name, Some(tag)));
        let is_part = |part: &str| is_made_of(part, 255, "._-") && !part.starts_with('.');
        if !is_made_of(registry, 255, ".-_:[]")
            || login.is_some_and(|login| !is_made_of(login, 255, "$@+._-"))
        {
            return Err(invalid(
                "expected [USER@][REGISTRY#]IMAGE[:TAG], or a path that starts with / or ./",
            ));
        } else if repository.len() > 255
            || !repository.split('/').all(is_part)
            || repository.contains(char::is_uppercase)
        {
            return Err(invalid("an image's name has lower-case letters, digits and . _ - /"));
        } else if tag.is_some_and(|tag| !is_made_of(tag, 128, "._-") || tag.starts_with(['.', '-'])) {
            return Err(invalid("a tag has up to 128 letters, digits and . _ -"));
        }
        let registry = registry.to_ascii_lowercase();
        let is_hub = [DOCKER_HUB, "index.docker.io", "registry-1.docker.io"].contains(&registry.as_str());
        let library = if is_hub && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            login: login.map(Into::into),
            registry: if is_hub { DOCKER_HUB.into() } else { registry },
            repository: format!("{library}{repository}"),
            tag: tag.or(digest.is_none().then_some("latest")).map(Into::into),
            digest,
        })
    }
}

impl Reference {
    /// Without its login and digest.
    pub fn name(&self) -> String {
        let tag = self.tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("{}#{}{tag}", self.registry, self.repository)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.login.iter().try_for_each(|login| write!(f, "{login}@"))?;
        f.write_str(&self.name())?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl FromStr for Image {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.starts_with('/') { Ok(Self::File(text.into())) } else { text.parse().map(Self::Registry) }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(reference) => reference.fmt(f),
            Self::File(path) => f.write_str(path),
        }
    }
}

/// `NAME[:exec|:no_exec]`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerName {
    name: String,
    /// Whether the step must, or must not, join a step that runs in it. Otherwise it does if there is one.
    pub joins: Option<bool>,
}

impl ContainerName {
    /// Safe in a file's name.
    pub fn as_str(&self) -> &str {
        &self.name
    }
}

impl FromStr for ContainerName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why| Err(ParseError::new("container name", text, why));
        let (name, joins) = match text.split_once(':') {
            None => (text, None),
            Some((name, "exec")) => (name, Some(true)),
            Some((name, "no_exec")) => (name, Some(false)),
            Some(_) => return invalid("only :exec or :no_exec may follow the name"),
        };
        if !is_made_of(name, 200, "._-+@=") {
            return invalid("a name has up to 200 letters, digits and . _ - + @ =");
        }
        Ok(Self { name: name.into(), joins })
    }
}

impl fmt::Display for ContainerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.joins.map_or("", |joins| if joins { ":exec" } else { ":no_exec" }))
    }
}

/// `SOURCE[:TARGET][:FLAG+FLAG]`
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mount {
    /// `None` is an empty file system in memory.
    pub source: Option<String>,
    pub target: String,
    pub read_only: bool,
    pub no_exec: bool,
    /// What the host mounts beneath it later does not show.
    pub is_private: bool,
}

impl FromStr for Mount {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| Err(ParseError::new("mount", text, why));
        let mut parts = text.splitn(3, ':');
        let source = parts.next().unwrap_or_default();
        let target = parts.next().filter(|target| !target.is_empty()).unwrap_or(source);
        if !(source.starts_with('/') || source == "tmpfs") || !target.starts_with('/') {
            return invalid(
                "expected SOURCE[:TARGET[:FLAGS]], where SOURCE is a path or tmpfs and TARGET starts with /"
                    .into(),
            );
        } else if target.split('/').all(|part| matches!(part, "" | "." | "..")) {
            return invalid("nothing can be mounted on /".into());
        }
        let source = (source != "tmpfs").then(|| source.into());
        let mut mount = Self { source, target: target.into(), ..Self::default() };
        for flag in parts.next().unwrap_or_default().split('+') {
            match flag {
                "ro" | "rw" => mount.read_only = flag == "ro",
                "noexec" => mount.no_exec = true,
                "private" | "rprivate" => mount.is_private = true,
                // Every mount is so.
                "" | "bind" | "rbind" | "slave" | "rslave" | "nosuid" | "x-create=auto" | "x-create=dir"
                | "x-create=file" => {}
                _ => return invalid(format!("{flag} is not one of the flags ro, rw, noexec and rprivate")),
            }
        }
        Ok(mount)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, access) =
            (self.source.as_deref().unwrap_or("tmpfs"), if self.read_only { "ro" } else { "rw" });
        write!(f, "{source}:{}:{access}", self.target)?;
        let flags = [(self.no_exec, "+noexec"), (self.is_private, "+rprivate")];
        flags.into_iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, flag)| f.write_str(flag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_in_enroots_and_dockers_forms_read_alike() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        let cases = [
            ("ubuntu", "docker.io#library/ubuntu:latest"),
            ("docker://pytorch/pytorch:2.3", "docker.io#pytorch/pytorch:2.3"),
            ("nvcr.io/nvidia/pytorch:24.05-py3", "nvcr.io#nvidia/pytorch:24.05-py3"),
            ("$oauthtoken@nvcr.io#nvidia/cuda", "$oauthtoken@nvcr.io#nvidia/cuda:latest"),
            ("a@b.org@localhost:5000#team/app:v1", "a@b.org@localhost:5000#team/app:v1"),
            (&format!("r.io#app:v1@{digest}"), &format!("r.io#app:v1@{digest}")),
            (&format!("r.io#app:{digest}"), &format!("r.io#app@{digest}")),
        ];
        for (typed, whole) in cases {
            assert_eq!(typed.parse::<Image>().unwrap().to_string(), whole);
            assert_eq!(whole.parse::<Image>().unwrap().to_string(), whole);
        }
        for bad in ["", "Ubuntu", "a#../b", "a:b:c", "dockerd://x", "a@sha256:12", "a b", "r.io#", "a:.."] {
            assert!(bad.parse::<Image>().is_err(), "{bad}");
        }
    }

    #[test]
    fn mounts_and_names() {
        for (typed, whole) in
            [("/a", "/a:/a:rw"), ("/a:/b:ro+rprivate", "/a:/b:ro+rprivate"), ("tmpfs:/t", "tmpfs:/t:rw")]
        {
            assert_eq!(typed.parse::<Mount>().unwrap().to_string(), whole);
        }
        for bad in ["", "a:/b", "/a:b", "/a:/b:suid", "tmpfs", "/a:/", "/a:/.."] {
            assert!(bad.parse::<Mount>().is_err(), "{bad}");
        }
        assert_eq!("run_7:exec".parse::<ContainerName>().unwrap().joins, Some(true));
        assert!("a/b".parse::<ContainerName>().is_err());
    }
}
