//! OpenID Connect's authorization code flow, with PKCE.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use reqwest::RequestBuilder;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sluice_config::web::{Oidc, is_loopback};
use url::Url;

use crate::directory::{Person, read_secret};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;

type Claims = Map<String, Value>;

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Value>,
}

pub struct Provider<'a> {
    settings: &'a Oidc,
    client: reqwest::Client,
    found: Discovery,
    callback: Url,
}

/// One sign-in's random value, which only its browser's cookie holds. The three that go to the provider derive from it.
pub struct Detour(pub String);

impl Detour {
    pub fn draw() -> Result<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        Ok(Self(URL_SAFE_NO_PAD.encode(random)))
    }

    pub fn derive(&self, purpose: &str) -> String {
        hashed(&format!("{purpose} {}", self.0))
    }
}

fn hashed(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

fn secure(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(url.scheme() == "https" || is_loopback(&url), "the provider names {url}, which is not https");
    Ok(url)
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "the answer of {} is too long", response.url());
    }
    let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
    ensure!(response.status().is_success(), "{} answers {}: {start}", response.url(), response.status());
    serde_json::from_slice(&body).with_context(|| format!("cannot read the answer of {}", response.url()))
}

impl<'a> Provider<'a> {
    /// It is asked afresh at each sign-in, so a change of its keys needs no restart.
    pub async fn discover(settings: &'a Oidc, callback: Url) -> Result<Self> {
        let client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let place = format!("{}/.well-known/openid-configuration", settings.issuer.trim_end_matches('/'));
        let found: Discovery = fetch(client.get(place)).await?;
        ensure!(
            found.issuer.trim_end_matches('/') == settings.issuer.trim_end_matches('/'),
            "the provider calls itself {}, and not oidc.issuer",
            found.issuer
        );
        Ok(Self { settings, client, found, callback })
    }

    pub fn entrance(&self, detour: &Detour) -> Result<Url> {
        let mut url = secure(&self.found.authorization_endpoint)?;
        let scopes = ["openid"]
            .into_iter()
            .chain(self.settings.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid"));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", self.callback.as_str()),
            ("scope", &Vec::from_iter(scopes).join(" ")),
            ("state", &detour.derive("state")),
            ("nonce", &detour.derive("nonce")),
            ("code_challenge", &hashed(&detour.derive("verifier"))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    pub async fn redeem(&self, code: &str, detour: &Detour) -> Result<Person> {
        let Oidc { client_id, secret_file, user_claim, groups_claim, .. } = self.settings;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", self.callback.as_str()),
            ("code_verifier", &detour.derive("verifier")),
        ];
        let encoded = |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
        let request = self
            .client
            .post(secure(&self.found.token_endpoint)?)
            .basic_auth(encoded(client_id), Some(encoded(&read_secret(secret_file)?)));
        let tokens: Tokens = fetch(request.form(&form)).await?;
        let mut claims = self.verify(&tokens.id_token).await?;
        ensure!(
            claims.get("nonce") == Some(&detour.derive("nonce").into()),
            "the ID token is of another sign-in"
        );
        let lacks_claims = [user_claim, groups_claim].into_iter().any(|name| !claims.contains_key(name));
        if let Some(place) = self.found.userinfo_endpoint.as_ref().filter(|_| lacks_claims) {
            let more: Claims =
                fetch(self.client.get(secure(place)?).bearer_auth(&tokens.access_token)).await?;
            ensure!(more.get("sub") == claims.get("sub"), "the provider's user info is of another user");
            claims = more.into_iter().chain(claims).collect();
        }
        let name = claims.get(user_claim).and_then(Value::as_str).with_context(|| {
            format!("the provider gives no {user_claim}; see oidc.user_claim and oidc.scopes")
        })?;
        let groups = claims
            .get(groups_claim)
            .map_or(&[][..], |groups| groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice));
        Ok(Person {
            name: name.into(),
            groups: groups.iter().filter_map(Value::as_str).map(Into::into).collect(),
        })
    }

    async fn verify(&self, token: &str) -> Result<Claims> {
        let header = jsonwebtoken::decode_header(token).context("the ID token is malformed")?;
        ensure!(
            ![Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&header.alg),
            "the ID token is not signed with a public key"
        );
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.found.issuer]);
        rules.set_audience(&[&self.settings.client_id]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        let Keys { keys } = fetch(self.client.get(secure(&self.found.jwks_uri)?)).await?;
        let mut outcome = Err(anyhow::anyhow!("the provider has no key for it"));
        for key in keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok()) {
            if outcome.is_err() && (header.kid.is_none() || key.common.key_id == header.kid) {
                outcome = DecodingKey::from_jwk(&key)
                    .and_then(|key| jsonwebtoken::decode(token, &key, &rules))
                    .map_err(Into::into);
            }
        }
        Ok(outcome.context("the ID token is not valid")?.claims)
    }
}
