//! Who makes a request, and their way to the daemons.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use sluice_model::access::{Action, Caller, Witness};
use sluice_model::identity::{Bearer, Rank, Token, TokenKind};
use sluice_model::ids::{Gid, Uid};
use sluice_rpc::clusters::CLUSTER_HEADER;
use sluice_rpc::leader::Upstream;
use sluice_rpc::pb::controller_client::ControllerClient;
use sluice_rpc::{FromWire, MAX_MESSAGE_BYTES, pb};
use tonic::Request;

use crate::account::Account;
use crate::app::App;
use crate::failure::{Answer, Failure};
use crate::sign_in::cookies;

pub const TOKEN_HEADER: &str = "X-SLURM-USER-TOKEN";
const NAME_HEADER: &str = "X-SLURM-USER-NAME";
pub const CSRF_HEADER: &str = "X-Sluice-CSRF";

pub struct Call {
    pub app: Arc<App>,
    pub token: Token,
    pub caller: Caller,
    pub account: Arc<Account>,
    /// For a session: what its pages show with each request that changes something.
    pub csrf: Option<String>,
    /// One other than the console's own.
    pub cluster: Option<String>,
    /// Of slurmrestd's API, if the path names one.
    pub version: Option<String>,
}

pub async fn verify(app: &App, shown: pb::ShownToken, kind: TokenKind) -> Answer<Bearer> {
    let bearer = Bearer::from_wire(
        app.dbd()
            .verify_token(shown)
            .await
            .map_err(|status| match Failure::from(status) {
                failure if failure.status == StatusCode::FORBIDDEN => {
                    Failure { is_unaudited: true, ..failure }.unauthenticated()
                }
                other => other,
            })?
            .into_inner(),
    )?;
    match bearer.token.kind == kind {
        true => Ok(bearer),
        false => Err(Failure::denied("that is another kind of token").unauthenticated()),
    }
}

impl Call {
    pub async fn open(app: &Arc<App>, headers: &HeaderMap) -> Answer<Self> {
        let header = |name: &str| {
            headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let bearer = || {
            Some(
                header(AUTHORIZATION.as_str())?
                    .split_once(' ')
                    .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?
                    .1
                    .trim()
                    .into(),
            )
        };
        let (shown, kind) =
            match (header(TOKEN_HEADER).or_else(bearer), cookies::read(app, headers, cookies::SESSION)) {
                (Some(secret), _) => (
                    pb::ShownToken { secret, acting_as: header(NAME_HEADER).filter(|name| !name.is_empty()) },
                    TokenKind::Api,
                ),
                (None, Some(secret)) => (pb::ShownToken { secret, acting_as: None }, TokenKind::Session),
                (None, None) => {
                    return Err(Failure::invalid(format!(
                        "sign in, or give {TOKEN_HEADER} from `scontrol token`"
                    ))
                    .unauthenticated());
                }
            };
        let csrf = (kind == TokenKind::Session).then(|| cookies::csrf_token(&shown.secret));
        // A session that has run out is no event.
        let Bearer { token, clearance } = verify(app, shown, kind)
            .await
            .map_err(|own| Failure { is_unaudited: own.is_unaudited && csrf.is_none(), ..own })?;
        let guest = || (token.mandate.rank == Rank::Viewer).then(|| Account::guest(&token.user).into());
        let account = app.accounts.named(&token.user).await.or_else(guest);
        let account = account.ok_or_else(|| {
            Failure::denied(format!("the cluster has no user {}", token.user)).unauthenticated()
        })?;
        let caller = Caller::new(Uid(account.uid.as_raw()), Gid(account.gid.as_raw()), Witness::Trusted);
        let caller = Caller { clearance, mandate: Some(token.mandate.clone()), ..caller };
        Ok(Self { app: app.clone(), token, caller, account, csrf, cluster: None, version: None })
    }

    /// Another site can make a browser send its cookie, but can neither read this token nor set the header.
    pub fn check_csrf(&self, headers: &HeaderMap) -> Answer<()> {
        let shown = headers.get(CSRF_HEADER).map_or(&[][..], HeaderValue::as_bytes);
        match self.csrf.as_ref().is_none_or(|expected| cookies::are_equal(expected.as_bytes(), shown)) {
            true => Ok(()),
            false => Err(Failure::denied(format!("the request lacks this session's {CSRF_HEADER}"))),
        }
    }

    pub fn may(&self, action: Action<'_>) -> bool {
        self.caller.may(action, self.app.config.slurm_user)
    }

    pub fn check(&self, action: Action<'_>) -> Answer<()> {
        self.caller.check(action, self.app.config.slurm_user).map_err(Failure::refused)
    }

    pub fn cluster_name(&self) -> &str {
        self.cluster.as_deref().unwrap_or(&self.app.config.cluster_name)
    }

    pub fn controller(&self) -> ControllerClient<Upstream> {
        ControllerClient::new(self.app.controller.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// A message in the user's name.
    pub fn ask<T>(&self, message: T) -> Request<T> {
        let mut request = sluice_rpc::on_behalf_of(self.caller.uid, self.caller.gid, message);
        let headers: &mut HeaderMap = request.metadata_mut().as_mut();
        sluice_rpc::write_mandate(&self.token.mandate, headers);
        headers.extend(self.cluster.as_ref().and_then(|name| Some((CLUSTER_HEADER, name.parse().ok()?))));
        request
    }
}
