//! `scontrol token`, `sluice tokens` and `sluice audit`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sluice_model::identity::{AuditEntry, AuditQuery, Token, TokenKind, TokenQuery, TokenRequest};
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, ToWire, pb};

use crate::format::sheet::{Cell, Sheet};
use crate::format::timestamp;
use crate::input::{self, Lean};
use crate::session::{self, Cluster};

const DEFAULT_LIFESPAN: u64 = 1800;

#[derive(clap::Args)]
pub struct Tokens {
    #[command(subcommand)]
    revoke: Option<Revoke>,
    /// Another user's (operators only)
    #[arg(long, short, global = true)]
    user: Option<String>,
    /// Print the list as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Revoke {
    /// End a token or a session at once
    Revoke {
        /// As the list shows it, or `all`
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Audit {
    /// Only what this user did
    #[arg(long, short)]
    user: Option<String>,
    /// Only what was refused
    #[arg(long)]
    refused: bool,
    /// From this time on, in any form that sacct takes
    #[arg(long, short = 'S', value_name = "TIME")]
    from: Option<String>,
    /// The most entries to show, counted from the newest
    #[arg(long, short = 'n', default_value_t = 100, value_name = "COUNT")]
    last: usize,
    /// Print the entries as JSON
    #[arg(long)]
    json: bool,
}

/// Returns its secret.
pub fn issue(
    cluster: &mut Cluster,
    user: Option<String>,
    kind: TokenKind,
    seconds: Option<u64>,
) -> Result<String> {
    let request: pb::TokenRequest = TokenRequest { user, kind, seconds, ..TokenRequest::default() }.to_wire();
    Ok(cluster.call_dbd(async |mut dbd| dbd.issue_token(request.clone()).await)?.secret)
}

pub(crate) fn scontrol_token(cluster: &mut Cluster, words: &[String]) -> Result<()> {
    let (mut user, mut seconds) = (None, Some(DEFAULT_LIFESPAN));
    for word in words {
        match word.split_once('=').map(|(key, value)| (key.to_lowercase(), value)) {
            Some((key, name)) if key == "username" => user = Some(name.into()),
            Some((key, span))
                if key == "lifespan" && ["infinite", "unlimited"].contains(&&*span.to_lowercase()) =>
            {
                seconds = None
            }
            Some((key, span)) if key == "lifespan" => {
                seconds = Some(
                    span.parse().ok().with_context(|| format!("{word}: expected seconds, or infinite"))?,
                )
            }
            _ => bail!("Invalid option: {word}; token takes username=NAME and lifespan=SECONDS"),
        }
    }
    session::print(format!("SLURM_JWT={}\n", issue(cluster, user, TokenKind::Api, seconds)?))
}

fn time(at: Timestamp) -> Cell {
    Cell::text(timestamp(at).to_string())
}

pub fn token_json(token: &Token) -> Value {
    json!({ "id": token.id, "user": token.user, "kind": token.kind.name(), "issued": token.issued.seconds(), "expires": token.expires.seconds() })
}

pub fn tokens(options: &Tokens) -> ExitCode {
    const NAME: &str = "sluice tokens";
    let run = || {
        let id = options.revoke.as_ref().map(|Revoke::Revoke { id }| id.clone()).filter(|id| id != "all");
        let query: pb::TokenQuery = TokenQuery { user: options.user.clone(), id: id.clone() }.to_wire();
        let listed = Cluster::new(NAME)?.call_dbd(async |mut dbd| match options.revoke {
            Some(_) => dbd.revoke_tokens(query.clone()).await,
            None => dbd.list_tokens(query.clone()).await,
        });
        let tokens = Vec::<Token>::from_wire(listed?.tokens)?;
        ensure!(id.is_none() || !tokens.is_empty(), "there is no such token");
        let row = |own: &Token| {
            [Cell::text(&own.id), Cell::text(own.kind.name()), time(own.issued), time(own.expires)]
        };
        session::print(match options.revoke {
            _ if options.json => format!("{}\n", Value::from_iter(tokens.iter().map(token_json))),
            Some(_) => format!("Revoked {}\n", sluice_model::counted(tokens.len() as u64, "token")),
            None => Sheet::plain(["Id", "Kind", "Issued", "Expires"], tokens.iter().map(row)),
        })
    };
    session::finish(NAME, run().map(|()| ExitCode::SUCCESS))
}

pub fn audit_json(entry: &AuditEntry) -> Value {
    let AuditEntry { id, at, actor, via, cluster, act, detail, refusal } = entry;
    json!({ "id": id, "time": at.seconds(), "user": actor, "via": via, "cluster": cluster, "act": act, "detail": detail, "refusal": refusal })
}

pub fn audit(options: &Audit) -> ExitCode {
    const NAME: &str = "sluice audit";
    let run = || {
        let from = options.from.as_deref().map(|text| input::date_time(text, Lean::Past)).transpose()?;
        let (mut cluster, mut entries) = (Cluster::new(NAME)?, Vec::<AuditEntry>::new());
        while entries.len() < options.last {
            let (before, count) = (
                entries.last().map(|last| last.id),
                (options.last - entries.len()).try_into().unwrap_or(u32::MAX),
            );
            let query: pb::AuditQuery = AuditQuery {
                actor: options.user.clone(),
                only_refused: options.refused,
                from,
                before,
                count,
            }
            .to_wire();
            let page = cluster.call_dbd(async |mut dbd| dbd.read_audit(query.clone()).await)?;
            if page.entries.is_empty() {
                break;
            }
            entries.extend(Vec::from_wire(page.entries)?);
        }
        let row = |own: &AuditEntry| {
            let refusal = own.refusal.as_ref().map(|why| format!(" REFUSED: {why}")).unwrap_or_default();
            let [user, via, cluster, act] = [&own.actor, &own.via, &own.cluster, &own.act].map(Cell::text);
            [time(own.at), user, via, cluster, act, Cell::text(format!("{}{refusal}", own.detail).trim())]
        };
        session::print(match options.json {
            true => format!("{}\n", Value::from_iter(entries.iter().rev().map(audit_json))),
            false => Sheet::plain(
                ["Time", "User", "Via", "Cluster", "Act", "Detail"],
                entries.iter().rev().map(row),
            ),
        })
    };
    session::finish(NAME, run().map(|()| ExitCode::SUCCESS))
}
