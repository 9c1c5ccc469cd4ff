//! `sluice invite`, `revoke`, `hosts` and `controllers`: which hosts belong to the cluster, and which leads.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use sluice_model::hostlist;
use sluice_model::time::{Timestamp, parse_seconds};
use sluice_rpc::client::{Membership, Patience};
use sluice_rpc::{membership, pb};
use tonic::{Response, Status};

use crate::format::{self, timestamp};
use crate::session::{self, Cluster};

#[derive(clap::Args)]
pub struct Named {
    /// A host list, such as dgx[01-04]
    hosts: String,
    /// Those that are no nodes are login hosts
    #[arg(long)]
    login: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Invite {
    #[command(flatten)]
    named: Named,
    /// How long the token lasts: MINUTES, H:M:S or D-H, up to 7 days
    #[arg(long, value_name = "TIME", default_value = "60", value_parser = parse_seconds)]
    valid: u64,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON, with times in seconds since 1970
    #[arg(long)]
    json: bool,
}

impl Output {
    fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<ExitCode> {
        session::print(if self.json { serde_json::to_string(value)? + "\n" } else { text() })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn call<T>(name: &str, mut call: impl AsyncFnMut(Membership) -> Result<Response<T>, Status>) -> Result<T> {
    let reply = Cluster::new(name)?.client.membership(Patience::Restart, async |client| call(client).await);
    Ok(reply.map_err(session::call_failure)?.into_inner())
}

#[derive(Serialize)]
struct Invitation {
    token: String,
    hosts: String,
    expires: i64,
}

pub fn invite(Invite { named, valid }: &Invite) -> Result<ExitCode> {
    let request = pb::InviteRequest {
        hosts: named.hosts.clone(),
        login: named.login,
        valid_ms: valid.saturating_mul(1000),
    };
    let reply = call("sluice invite", async |mut client| client.invite(request.clone()).await)?;
    let (token, expires) = (reply.token.context("the controller sent no token")?, Timestamp(reply.expires));
    let hosts = hostlist::fold_sorted(BTreeSet::from_iter(reply.guests.iter().map(|guest| &guest.host)));
    let invitation =
        Invitation { token: membership::token_to_text(&token), hosts, expires: expires.seconds() };
    named.output.print(&invitation, || {
        let (hosts, until) = (&invitation.hosts, timestamp(expires));
        session::note(format_args!("Give this to `sluice join`, as root on {hosts}, before {until}:"));
        format!("{}\n", invitation.token)
    })
}

pub fn revoke(named: &Named) -> Result<ExitCode> {
    let request = pb::RevokeRequest { hosts: named.hosts.clone(), login: named.login };
    print_members(
        call("sluice revoke", async |mut client| client.revoke(request.clone()).await)?,
        &named.output,
    )
}

pub fn list(output: &Output) -> Result<ExitCode> {
    print_members(call("sluice hosts", async |mut client| client.list(pb::Empty {}).await)?, output)
}

#[derive(Serialize)]
struct Member {
    host: String,
    role: String,
    state: &'static str,
    joined: Option<i64>,
    expires: Option<i64>,
    revoked: Option<i64>,
    invited_until: Option<i64>,
}

impl Member {
    fn new(wire: pb::Member, now: Timestamp) -> Self {
        let state = match wire {
            pb::Member { invited_until: Some(_), .. } => "invited",
            pb::Member { revoked: Some(_), .. } if wire.admitted <= wire.revoked => "revoked",
            pb::Member { expires: Some(end), .. } if end < now.0 => "expired",
            pb::Member { admitted: Some(_), .. } => "joined",
            _ => "lapsed",
        };
        let (pb::Identity { role, host }, seconds) =
            (wire.identity.unwrap_or_default(), |time: Option<i64>| {
                time.map(|time| Timestamp(time).seconds())
            });
        let [joined, expires, revoked, invited_until] =
            [wire.admitted, wire.expires, wire.revoked, wire.invited_until].map(seconds);
        Self { host, role, state, joined, expires, revoked, invited_until }
    }

    fn cells(&self) -> [String; 5] {
        let time = |time: Option<i64>| {
            time.map_or("-".into(), |time| timestamp(Timestamp::from_seconds(time)).to_string())
        };
        let until = self.invited_until.or(self.expires.filter(|_| self.state != "revoked"));
        [self.host.clone(), self.role.clone(), self.state.into(), time(self.joined), time(until)]
    }
}

fn print_members(list: pb::Members, output: &Output) -> Result<ExitCode> {
    let now = format::now();
    let mut members = Vec::from_iter(list.members.into_iter().map(|wire| Member::new(wire, now)));
    members.sort_by(|one, other| hostlist::sort_key(&one.host).cmp(&hostlist::sort_key(&other.host)));
    let heading = ["HOST", "ROLE", "STATE", "JOINED", "UNTIL"].map(String::from);
    output.print(&members, || format::aligned([heading].into_iter().chain(members.iter().map(Member::cells))))
}

#[derive(Serialize)]
struct Controller {
    index: usize,
    host: String,
    state: &'static str,
    /// Why it is down, or could not take over.
    note: String,
}

pub fn controllers(output: &Output) -> Result<ExitCode> {
    let mut cluster = Cluster::new("sluice controllers")?;
    let row = |(index, probe): (usize, pb::ControllerProbe)| {
        let (state, note) = match probe.standing {
            Some(pb::Standing { epoch: Some(_), .. }) => ("leading", String::new()),
            Some(pb::Standing { hindrance: Some(why), .. }) => ("hindered", why),
            Some(_) => ("standby", String::new()),
            None => ("down", probe.failure),
        };
        Controller { index, host: probe.host, state, note }
    };
    let probes = cluster.client.survey().map_err(session::call_failure)?;
    let mut rows = Vec::from_iter(probes.into_iter().enumerate().map(row));
    if rows.is_empty() {
        let host = cluster.ping(Patience::Once)?.host;
        rows.push(Controller { index: 0, host, state: "leading", note: String::new() });
    }
    let cells =
        |row: &Controller| [row.index.to_string(), row.host.clone(), row.state.into(), row.note.clone()];
    output.print(&rows, || format::aligned(rows.iter().map(cells)))?;
    Ok(ExitCode::from(u8::from(rows.iter().filter(|row| row.state == "leading").count() != 1)))
}
