//! Tokens for the REST API, and the console's sessions.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nix::unistd::User;
use prost::Message;
use ring::digest::{SHA256, digest};
use sluice_model::access::{Action, Caller, Witness};
use sluice_model::identity::{AuditEntry, Bearer, Mandate, Token, TokenKind, TokenQuery, TokenRequest};
use sluice_model::ids::{Gid, Uid};
use sluice_model::rejection::RejectionKind;
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};
use sluice_store::{Table, Transaction, Value};
use sqlx::AnyConnection;
use tokio::task::spawn_blocking;

use super::{Error, Keeper, tables};
use crate::{audit, registry, rows};

const TOKENS: Table =
    Table { name: "tokens", key: &["sha256"], values: &["user_name", "expires_ms", "record"] };
const MAX_OF_A_USER: i64 = 10_000;
const ID_DIGITS: usize = 12;

#[derive(Debug, Clone, Copy)]
pub struct TokenPolicy {
    pub users_make_them: bool,
    pub longest: Duration,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn hash(secret: &str) -> String {
    sluice_model::hex(digest(&SHA256, secret.as_bytes()).as_ref())
}

fn denied(why: impl Into<String>) -> Error {
    RejectionKind::AccessDenied.because(why).into()
}

/// It has the form of Slurm's JWT, since clients read the name and expiry from that. Only its hash proves it.
fn draw_secret(token: &Token) -> Result<String, Error> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| RejectionKind::Other.because(error.to_string()))?;
    let claims = serde_json::json!({ "exp": token.expires.seconds(), "iat": token.issued.seconds(), "sun": token.user });
    let parts = [&br#"{"alg":"HS256","typ":"JWT"}"#[..], claims.to_string().as_bytes(), &random]
        .map(|part| URL_SAFE_NO_PAD.encode(part));
    Ok(if token.kind == TokenKind::Api { parts.join(".") } else { parts[2].clone() })
}

/// The name as the directory spells it, which jobs and tokens have, and the uid if it knows the user.
pub(super) async fn look_up(user: String) -> Result<(String, Option<Uid>), Error> {
    let find = move || match User::from_name(&user) {
        Ok(Some(found)) => (found.name, Some(Uid(found.uid.as_raw()))),
        _ => (user, None),
    };
    Ok(spawn_blocking(find).await?)
}

async fn select(connection: &mut AnyConnection, column: &str, value: &str) -> Result<Vec<Token>, Error> {
    let sql =
        format!("SELECT record FROM tokens WHERE {column} = $1 AND expires_ms > $2 ORDER BY expires_ms");
    Ok(tables::select::<_, pb::Token>(connection, sql, vec![rows::key_text(value).into(), now().0.into()])
        .await?)
}

/// Returns how many there were.
pub(super) async fn remove(
    transaction: &mut Transaction<'_>,
    user: &str,
    id: Option<&str>,
) -> Result<u64, Error> {
    let sql = format!(
        "DELETE FROM tokens WHERE user_name = $1 AND ($2 = '' OR substr(sha256, 1, {ID_DIGITS}) = $2)"
    );
    let values = [user, id.unwrap_or_default()].map(|text| Value::from(rows::key_text(text)));
    Ok(transaction.execute(Value::query(sql, values)).await?)
}

impl Keeper {
    /// For a command, or a user of the console.
    pub async fn issue_token(
        &self,
        mut caller: Caller,
        request: TokenRequest,
        policy: TokenPolicy,
    ) -> Result<pb::IssuedToken, Error> {
        self.clear(&mut caller).await?;
        let (user, uid) = look_up(request.user.unwrap_or_else(|| caller.clearance.user.clone())).await?;
        let is_for_another = user != caller.clearance.user;
        caller
            .check(if is_for_another { Action::Impersonate } else { Action::HoldToken }, self.slurm_user)?;
        if !policy.users_make_them && ![Uid::ROOT, self.slurm_user].contains(&caller.uid) {
            return Err(denied("AuthAltParameters has disable_token_creation"));
        } else if request.kind == TokenKind::Session {
            return Err(denied("only the console begins a session"));
        } else if uid.is_none() {
            return Err(RejectionKind::InvalidUser.because(format!("no user is named {user}")).into());
        }
        let longest = policy.longest.as_secs();
        let seconds = request.seconds.unwrap_or(longest);
        if !(1..=longest).contains(&seconds) {
            return Err(RejectionKind::InvalidRequest
                .because(format!("a token may last 1 to {longest} seconds"))
                .into());
        }
        let noted = is_for_another
            .then(|| audit::entry(&caller, "Make a token", format!("for {user}, for {seconds} s")));
        self.store_token(Token { user, kind: request.kind, ..Token::default() }, seconds, noted).await
    }

    /// For a user whom the console has signed in.
    pub async fn begin_session(&self, request: TokenRequest) -> Result<pb::IssuedToken, Error> {
        let TokenRequest { user, seconds, mandate, via, .. } = request;
        let detail = if mandate == Mandate::default() { String::new() } else { format!("as {mandate}") };
        let user = user.unwrap_or_default();
        let noted = AuditEntry {
            at: now(),
            actor: user.clone(),
            via,
            act: "Sign in".into(),
            detail,
            ..AuditEntry::default()
        };
        let token = Token { user, kind: TokenKind::Session, mandate, ..Token::default() };
        self.store_token(token, seconds.unwrap_or_default().min(u32::MAX.into()), Some(noted)).await
    }

    async fn store_token(
        &self,
        mut token: Token,
        seconds: u64,
        noted: Option<AuditEntry>,
    ) -> Result<pb::IssuedToken, Error> {
        (token.issued, token.expires) = (now(), now() + Duration::from_secs(seconds));
        let (secret, user) = (draw_secret(&token)?, rows::key_text(&token.user));
        token.id = hash(&secret)[..ID_DIGITS].into();
        let mut transaction = self.store.write().await?;
        transaction
            .execute(sqlx::query("DELETE FROM tokens WHERE expires_ms <= $1").bind(token.issued.0))
            .await?;
        let count = sqlx::query_scalar("SELECT count(*) FROM tokens WHERE user_name = $1").bind(&user);
        let count: i64 = count.fetch_one(&mut *transaction).await.map_err(sluice_store::Error::from)?;
        self.check_on_board(&token.user)?;
        if count >= MAX_OF_A_USER {
            let why = format!("a user may have {MAX_OF_A_USER} tokens; see `sluice tokens revoke`");
            return Err(RejectionKind::QueueFull.because(why).into());
        }
        let record: pb::Token = token.to_wire();
        let row =
            vec![hash(&secret).into(), user.into(), token.expires.0.into(), record.encode_to_vec().into()];
        transaction.upsert(&TOKENS, vec![row]).await?;
        audit::append(&mut transaction, noted).await?;
        transaction.commit().await?;
        Ok(pb::IssuedToken { secret, token: Some(record) })
    }

    fn check_on_board(&self, user: &str) -> Result<(), Error> {
        match self.edition().registry.has_offboarded(user) {
            true => Err(denied(format!("user {user} has been offboarded"))),
            false => Ok(()),
        }
    }

    pub async fn verify_token(&self, shown: pb::ShownToken) -> Result<Bearer, Error> {
        let found = select(&mut *self.store.read().await?, "sha256", &hash(&shown.secret)).await?.pop();
        let mut token = found.ok_or_else(|| denied("the token is unknown, expired or revoked"))?;
        if let Some(other) = shown.acting_as.filter(|other| *other != token.user) {
            let (_, uid) = look_up(token.user.clone()).await?;
            let uid = uid.ok_or_else(|| denied("the token's user is gone"))?;
            let holder =
                Caller { mandate: Some(token.mandate), ..Caller::new(uid, Gid::default(), Witness::Trusted) };
            let verdict = holder.check(Action::Impersonate, self.slurm_user);
            if self.impersonations.count(format!("{} {other}", token.id)) == 1 {
                self.note(holder, "Act as", other.clone(), verdict.clone().err()).await;
            }
            verdict?;
            let (other, _) = look_up(other).await?;
            (token.user, token.mandate) = (other, Mandate::default());
        }
        self.check_on_board(&token.user)?;
        let edition = self.edition();
        let widen = move || {
            let given = token.mandate.accounts.clone();
            for cluster in edition.clusters().iter().filter(|_| !given.is_empty()) {
                let is_beneath = |name: &&String| {
                    cluster.of_account(name).is_some_and(|own| {
                        cluster.lineage(own.id).any(|above| given.contains(&above.account))
                    })
                };
                token.mandate.accounts.extend(
                    edition.registry.accounts.iter().map(|own| &own.name).filter(is_beneath).cloned(),
                );
            }
            token.mandate.accounts.sort();
            token.mandate.accounts.dedup();
            Bearer { clearance: registry::clearance(&token.user, edition.clusters()), token }
        };
        Ok(spawn_blocking(widen).await?)
    }

    /// A user's own, or for an operator anyone's.
    pub async fn tokens(
        &self,
        mut caller: Caller,
        query: TokenQuery,
        revokes: bool,
    ) -> Result<Vec<Token>, Error> {
        self.clear(&mut caller).await?;
        let user = query.user.unwrap_or_else(|| caller.clearance.user.clone());
        let is_anothers = user != caller.clearance.user;
        caller.check(if is_anothers { Action::Operate } else { Action::HoldToken }, self.slurm_user)?;
        let mut tokens = select(&mut *self.store.read().await?, "user_name", &user).await?;
        tokens.retain(|token| query.id.as_ref().is_none_or(|id| token.id == *id));
        if revokes && !tokens.is_empty() {
            let mut transaction = self.store.write().await?;
            let count = remove(&mut transaction, &user, query.id.as_deref()).await?;
            let noted =
                is_anothers.then(|| audit::entry(&caller, "Revoke tokens", format!("{count} of {user}")));
            audit::append(&mut transaction, noted).await?;
            transaction.commit().await?;
        }
        Ok(tokens)
    }

    /// For the console, when its user signs out.
    pub async fn end_session(&self, query: TokenQuery) -> Result<(), Error> {
        let mut transaction = self.store.write().await?;
        remove(&mut transaction, &query.user.unwrap_or_default(), query.id.as_deref()).await?;
        Ok(transaction.commit().await?)
    }
}
