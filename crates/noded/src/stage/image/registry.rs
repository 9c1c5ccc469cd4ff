//! One image of a registry, reached as the user.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use sluice_model::container::Reference;
use tokio::runtime::Runtime;

use super::login::{self, Login};
use super::settings::{Settings, own_architecture};
use crate::stage::Request;
use crate::stage::progress::{Progress, say};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// The pauses before each further try of what may pass.
const RETRY_SECONDS: [u64; 3] = [1, 4, 15];
const DOWNLOADS_AT_ONCE: usize = 4;
const MAX_LAYERS: usize = 512;
const MAX_CONFIG_BYTES: u64 = 16 << 20;

pub struct Registry {
    runtime: Runtime,
    client: Client,
    image: oci_client::Reference,
    auth: RegistryAuth,
    /// What to tell a user who is refused.
    refusal: String,
}

fn is_loopback(registry: &str) -> bool {
    let host =
        registry.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(registry, |(host, _)| host);
    host == "localhost"
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn may_pass(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Failure::RequestError(error)) => {
            error.status().is_none_or(|status| status.is_server_error() || status.as_u16() == 429)
        }
        Some(Failure::ServerError { code, .. }) => matches!(code, 429 | 500..),
        Some(Failure::RegistryError { envelope, .. }) => {
            envelope.errors.iter().any(|error| error.code == OciErrorCode::Toomanyrequests)
        }
        _ => error.is::<BrokenOff>(),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the download broke off")]
struct BrokenOff;

impl Registry {
    pub fn new(request: &Request, reference: &Reference) -> Result<Self> {
        let (home, env, registry) = (&request.account.home, &request.environment, &reference.registry);
        let (auth, refusal) = match login::find(reference, home, env)? {
            Some(Login { user, password, origin, .. }) => {
                let refusal =
                    format!("{registry} refuses the login of {user} from {origin}, or has no such image");
                (RegistryAuth::Basic(user, password), refusal)
            }
            None => {
                let file = login::enroot_file(home, env);
                let line = format!("machine {registry} login NAME password TOKEN");
                (
                    RegistryAuth::Anonymous,
                    format!(
                        "{registry} wants a login, or has no such image; put `{line}` in {}",
                        file.display()
                    ),
                )
            }
        };
        sluice_rpc::install_tls_provider();
        let is_plain = is_loopback(registry) || request.plan.http_registries.contains(registry);
        let config = ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: "sluice",
            ..ClientConfig::default()
        };
        let (registry, repository) = (registry.clone(), reference.repository.clone());
        let image = match &reference.digest {
            Some(digest) => oci_client::Reference::with_digest(registry, repository, digest.to_string()),
            None => oci_client::Reference::with_tag(
                registry,
                repository,
                reference.tag.clone().unwrap_or_default(),
            ),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            runtime,
            client: Client::try_from(config)
                .context("cannot set up TLS; does the node have ca-certificates?")?,
            image,
            auth,
            refusal,
        })
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        use OciErrorCode::*;
        match error.downcast_ref() {
            Some(
                Failure::AuthenticationFailure(_)
                | Failure::UnauthorizedError { .. }
                | Failure::ServerError { code: 401 | 403, .. },
            ) => anyhow!("{}", self.refusal),
            Some(Failure::RegistryError { envelope, .. }) => {
                match envelope.errors.first().map(|error| &error.code) {
                    Some(Denied | Unauthorized) => anyhow!("{}", self.refusal),
                    Some(ManifestUnknown | NameUnknown | NotFound) => {
                        anyhow!("the registry has no such image or tag")
                    }
                    _ => anyhow!("the registry says: {envelope}"),
                }
            }
            Some(Failure::ImageManifestNotFoundError(_)) => {
                anyhow!("it has no image for linux/{}", own_architecture())
            }
            Some(Failure::RequestError(_)) => {
                anyhow!("cannot reach {}: {}", self.image.resolve_registry(), error.root_cause())
            }
            _ => error,
        }
    }

    async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let mut pauses = RETRY_SECONDS.into_iter();
        loop {
            match (attempt().await, pauses.next()) {
                (Err(error), Some(seconds)) if may_pass(&error) => {
                    say(format_args!("{:#}; trying again in {seconds} s", self.explain(error)));
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
                (result, _) => return result.map_err(|error| self.explain(error)),
            }
        }
    }

    /// Later calls would log in by themselves, but not say why they could not.
    async fn log_in(&self) -> Result<()> {
        Ok(self.client.auth(&self.image, &self.auth, RegistryOperation::Pull).await.map(drop)?)
    }

    /// The digest of what the tag names, which may be an index of images for several processors.
    pub fn resolve(&self) -> Result<String> {
        self.runtime.block_on(self.persist(async || {
            self.log_in().await?;
            Ok(self.client.fetch_manifest_digest(&self.image, &self.auth).await?)
        }))
    }

    /// Its settings, and each layer's digest and size. The client checks every manifest against its digest.
    pub fn describe(&self) -> Result<(Settings, Vec<(String, u64)>)> {
        self.runtime.block_on(self.persist(async || {
            self.log_in().await?;
            let (manifest, _) = self.client.pull_image_manifest(&self.image, &self.auth).await?;
            ensure!(manifest.layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
            let mut config = Vec::new();
            self.fetch(&manifest.config.digest, MAX_CONFIG_BYTES, |bytes| Ok(config.write_all(bytes)?))
                .await?;
            Ok((
                Settings::from_oci(&config)?,
                manifest.layers.into_iter().map(|layer| (layer.digest, layer.size.unsigned_abs())).collect(),
            ))
        }))
    }

    /// Each is a digest, a size, and the file to write.
    pub fn download(&self, layers: &[(String, u64, PathBuf)], progress: &Progress) -> Result<()> {
        let download = async |(digest, size, path): &(String, u64, PathBuf)| {
            let (mut file, mut written) = (File::create(path)?, 0);
            let write = |bytes: &[u8]| {
                written += bytes.len() as u64;
                progress.add(bytes.len() as u64);
                file.write_all(bytes).context("cannot write in the node's cache")
            };
            let fetched = self.fetch(digest, *size, write).await;
            fetched.inspect_err(|_| progress.take_back(written))
        };
        self.runtime.block_on(async {
            self.persist(async || self.log_in().await).await?;
            stream::iter(layers)
                .map(|layer| self.persist(async move || download(layer).await))
                .buffer_unordered(DOWNLOADS_AT_ONCE)
                .try_collect()
                .await
        })
    }

    /// It is checked here, since the client's stream does not tell a wrong blob from a broken connection.
    async fn fetch(
        &self,
        digest: &str,
        most_bytes: u64,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut blob = self.client.pull_blob_stream(&self.image, digest).await?;
        let (mut hash, mut length, mut failure) =
            (ring::digest::Context::new(&ring::digest::SHA256), 0, None);
        while let Some(piece) = blob.next().await {
            let Ok(piece) = piece.map_err(|error| failure = Some(error)) else { break };
            length += piece.len() as u64;
            ensure!(length <= most_bytes, "blob {digest} is longer than its manifest says");
            hash.update(&piece);
            write(&piece)?;
        }
        let is_right = digest.strip_prefix("sha256:") == Some(&sluice_model::hex(hash.finish().as_ref()));
        match failure.filter(|_| !is_right && Some(length) != blob.content_length) {
            Some(error) => Err(anyhow::Error::new(error).context(BrokenOff)),
            None if is_right => Ok(()),
            None => Err(anyhow!("blob {digest} does not match its digest")),
        }
    }
}
