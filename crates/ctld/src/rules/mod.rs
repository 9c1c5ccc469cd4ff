//! A site's job_submit.lua. It runs in a process of its own, so that whatever it does, the controller goes on.

mod fields;
mod helper;
mod interpreter;

use std::sync::Arc;

use serde_json::{Value, json};
use sluice_model::access::Caller;
use sluice_model::command::JobChanges;
use sluice_model::job::Owner;
use sluice_model::rejection::{Rejection, RejectionKind, SLURM_ERRORS};
use sluice_model::spec::{JobSpec, Submission};

use self::fields::Table;
use self::helper::Helper;
pub use self::helper::run_helper_if_asked;
pub use self::interpreter::check;
use self::interpreter::{Question, Verdict};
use crate::handle::Handle;
use crate::state::{Job, State};

pub struct Rules {
    handle: Handle,
    helper: tokio::sync::Mutex<Option<Helper>>,
}

fn partitions(state: &State) -> Value {
    let each = state.partitions.iter().map(|own| {
        let fields = json!({
            "name": own.name,
            "nodes": sluice_model::hostlist::fold(&own.nodes),
            "flag_default": u8::from(own.is_default),
            "max_time": own.max_time.0,
            "default_time": own.default_time.map_or(fields::NO_VAL, |limit| limit.0),
            "min_nodes": own.min_nodes,
            "max_nodes": own.max_nodes.unwrap_or(u32::MAX),
            "priority_tier": own.priority_tier,
            "qos": own.qos,
        });
        (own.name.clone(), fields)
    });
    Value::Object(each.collect())
}

fn with_owner(mut table: Table, owner: &Owner, state: &State) -> Table {
    let account = state.accounts.default_account(&owner.user);
    let own = state.accounts.of_user(&owner.user).find(|own| Some(own.account.as_str()) == account);
    let facts = [
        ("user_id", json!(owner.uid.0)),
        ("user_name", json!(owner.user)),
        ("group_id", json!(owner.gid.0)),
        ("default_account", json!(account)),
        ("default_qos", json!(own.and_then(|own| state.accounts.default_qos(own.id)))),
    ];
    table.extend(facts.map(|(name, value)| (name.into(), value)));
    table
}

/// A message may not reach the user's terminal with escapes in it.
fn printable(messages: &[String]) -> Vec<String> {
    messages.iter().map(|text| text.trim_end().replace(|c: char| c.is_control() && c != '\n', " ")).collect()
}

impl Rules {
    pub fn new(handle: Handle) -> Self {
        Self { handle, helper: Default::default() }
    }

    /// A broken script refuses every job, since it may be all that guards a partition.
    fn broken(&self, why: impl std::fmt::Display) -> Rejection {
        tracing::error!("job_submit.lua: {why}");
        self.handle.counters.meters.rule_failures.inc();
        RejectionKind::Other
            .because(format!("the site's job_submit.lua has failed, so tell an administrator: {why}"))
    }

    async fn ask(&self, state: &State, function: &str, arguments: Vec<Value>) -> Result<Verdict, Rejection> {
        let Some(rules) = &state.config.submit_rules else { return Ok(Verdict::default()) };
        let question = Question { function: function.into(), arguments };
        let verdict = Helper::ask(&mut *self.helper.lock().await, rules, &question).await;
        let verdict = verdict.map_err(|why| self.broken(format_args!("{why:#}")))?;
        printable(&verdict.for_log).iter().for_each(|line| tracing::info!("job_submit.lua: {line}"));
        printable(&verdict.errors).iter().for_each(|line| tracing::error!("job_submit.lua: {line}"));
        if let Some(why) = &verdict.failure {
            return Err(self.broken(why));
        }
        let kind = SLURM_ERRORS.iter().find(|(_, number, _)| i64::from(*number) == verdict.code);
        match (verdict.code, printable(&verdict.for_user).join("\n")) {
            (0, _) => Ok(verdict),
            (_, why) => Err(kind
                .map_or(RejectionKind::Other, |(kind, ..)| *kind)
                .because(if why.is_empty() { "the site's job_submit.lua refuses it" } else { &why })),
        }
    }

    fn apply(&self, job: &mut JobChanges, changed: &Table) -> Result<(), Rejection> {
        // What is cleared goes first, since two names may stand for one thing.
        let (cleared, set): (Vec<_>, Vec<_>) = changed.iter().partition(|(_, value)| value.is_null());
        cleared.into_iter().chain(set).try_for_each(|(name, value)| {
            fields::set(job, name, value)
                .map_err(|why| self.broken(format_args!("job_desc.{name} = {value}: {why:#}")))
        })
    }

    /// Returns the script's messages. What it sets that only an administrator may goes into `preset` too.
    pub async fn submit(
        &self,
        caller: &Caller,
        owner: &Owner,
        job: &mut Submission,
        preset: &mut Arc<JobSpec>,
    ) -> Result<Vec<String>, Rejection> {
        let state = &self.handle.snapshot().state;
        if state.config.submit_rules.is_none() {
            return Ok(Vec::new());
        }
        let mut described = fields::describe(&job.spec, &job.dependency, job.begin);
        described.priority = described.priority.or(job.hold.then_some(0));
        let (mut table, asked) = (with_owner(fields::table(&described), owner, state), &job.spec.resources);
        let variable = |entry| {
            String::from_utf8_lossy(entry)
                .split_once('=')
                .map(|(name, value)| (name.to_owned(), json!(value)))
        };
        let tasks = asked
            .tasks
            .unwrap_or(asked.min_nodes.unwrap_or(1).saturating_mul(asked.tasks_per_node.unwrap_or(1)));
        let facts = [
            ("script", json!((!job.script.is_empty()).then(|| String::from_utf8_lossy(&job.script)))),
            (
                "environment",
                Value::Object(job.context.environment.iter().filter_map(|entry| variable(entry)).collect()),
            ),
            ("array_inx", json!(job.array.as_ref().map(|array| array.indexes.to_string()))),
            ("tres_per_socket", json!(fields::gres_text(&asked.gres_per_socket))),
            ("alloc_node", json!(*job.spec.submit_host)),
            ("min_cpus", json!(tasks.saturating_mul(asked.cpus_per_task.unwrap_or(1)))),
        ];
        table.extend(facts.map(|(name, value)| (name.into(), value)));
        let mut verdict = self
            .ask(state, "slurm_job_submit", vec![table.into(), partitions(state), caller.uid.0.into()])
            .await?;
        if let Some(Value::String(script)) = verdict.changed.remove("script") {
            job.script = script.into();
        }
        if let Some(Value::Object(variables)) = verdict.changed.remove("environment") {
            for (name, value) in variables {
                let (start, entries) = (format!("{name}="), &mut job.context.environment);
                entries.retain(|entry| !entry.starts_with(start.as_bytes()));
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                entries.extend((!value.is_null()).then(|| (start + &text).into()));
            }
        }
        self.apply(&mut described, &verdict.changed)?;
        job.hold &= described.priority == Some(0);
        let before = job.spec.clone();
        fields::rewrite(job, described);
        let (after, preset) = (&job.spec, Arc::make_mut(preset));
        if after.nice != before.nice {
            preset.nice = after.nice;
        }
        if after.priority != before.priority {
            preset.priority = after.priority.filter(|priority| *priority != 0);
        }
        if after.site_factor != before.site_factor {
            preset.site_factor = after.site_factor;
        }
        if after.admin_comment != before.admin_comment {
            preset.admin_comment.clone_from(&after.admin_comment);
        }
        Ok(printable(&verdict.for_user))
    }

    /// The changes as the script would have them for this job.
    pub async fn modify(
        &self,
        caller: &Caller,
        job: &Job,
        asked: &JobChanges,
    ) -> Result<JobChanges, Rejection> {
        let state = &self.handle.snapshot().state;
        let (mut changes, mut record) =
            (asked.clone(), fields::table(&fields::describe(&job.spec, &job.dependency, job.begin)));
        let mut shown = asked.clone();
        let limit = state.time_limit(job);
        // Or `TimeLimit+=` and `EndTime=` would pass a rule about the limit.
        let by_end = asked
            .end
            .zip(job.run.as_ref())
            .map(|(end, run)| end.since(run.start).as_secs().div_ceil(60).try_into().unwrap_or(u32::MAX));
        let implied = asked.add_minutes.map(|more| limit.0.saturating_add_signed(more)).or(by_end);
        shown.time_limit = shown.time_limit.or(implied.map(sluice_model::time::TimeLimit));
        let mut table = with_owner(fields::table(&shown), &job.owner, state);
        table.insert("job_id".into(), job.id.0.into());
        record.extend([("job_id".into(), job.id.0.into()), ("time_limit".into(), limit.0.into())]);
        let arguments = vec![
            table.into(),
            with_owner(record, &job.owner, state).into(),
            partitions(state),
            caller.uid.0.into(),
        ];
        let verdict = self.ask(state, "slurm_job_modify", arguments).await?;
        if verdict.changed.contains_key("time_limit") {
            (changes.add_minutes, changes.end) = (None, None);
        }
        self.apply(&mut changes, &verdict.changed).map(|()| changes)
    }
}
