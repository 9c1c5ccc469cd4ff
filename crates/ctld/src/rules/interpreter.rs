//! The process that runs job_submit.lua. It answers one line of JSON with another.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, anyhow};
use mlua::{Function, Lua, LuaOptions, MultiValue, StdLib};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluice_model::rejection::SLURM_ERRORS;

use super::fields::{NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64, Table};

const PRELUDE: &str = include_str!("prelude.lua");

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub function: String,
    /// The first is the table that it may change.
    pub arguments: Vec<Value>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    pub code: i64,
    /// The fields that differ afterwards.
    pub changed: Table,
    pub for_user: Vec<String>,
    pub for_log: Vec<String>,
    pub errors: Vec<String>,
    /// Why the script came to no verdict.
    pub failure: Option<String>,
}

/// Without the stack.
fn plain(error: mlua::Error) -> anyhow::Error {
    anyhow!(error.to_string().lines().next().unwrap_or_default().to_owned())
}

fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    match value {
        Value::Null | Value::Array(_) => Ok(mlua::Value::Nil),
        Value::Bool(truth) => lua.pack(*truth),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| lua.pack(number.as_f64()), |whole| lua.pack(whole))
        }
        Value::String(text) => lua.pack(text.as_str()),
        Value::Object(fields) => {
            let table = lua.create_table()?;
            fields.iter().try_for_each(|(name, value)| table.set(name.as_str(), to_lua(lua, value)?))?;
            lua.pack(table)
        }
    }
}

/// The fields of `after` that are not as in `before`, with null for those that are gone.
fn changes(before: &Table, after: &mlua::Table) -> mlua::Result<Table> {
    let mut changed = Table::new();
    for pair in after.pairs::<String, mlua::Value>() {
        let (name, value) = pair?;
        let value = match (value, before.get(&name)) {
            (mlua::Value::Table(inner), Some(Value::Object(old))) => {
                changed.extend(
                    Some(changes(old, &inner)?).filter(|own| !own.is_empty()).map(|own| (name, own.into())),
                );
                continue;
            }
            (mlua::Value::Integer(whole), _) => Value::from(whole),
            (mlua::Value::Number(number), _) => number.into(),
            (mlua::Value::Boolean(truth), _) => u8::from(truth).into(),
            (mlua::Value::String(text), _) => text.to_string_lossy().into(),
            _ => return Err(mlua::Error::runtime(format!("job_desc.{name} must be a number or a text"))),
        };
        changed.extend((before.get(&name) != Some(&value)).then_some((name, value)));
    }
    for (name, old) in before {
        changed.extend(
            (!old.is_null() && !after.contains_key(name.as_str())?).then(|| (name.clone(), Value::Null)),
        );
    }
    Ok(changed)
}

fn compile(lua: &Lua, text: &[u8]) -> mlua::Result<Function> {
    // As Lua does for a file: neither a byte order mark nor a `#!` line is code.
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let comment: &[u8] = if text.starts_with(b"#") { b"--" } else { b"" };
    lua.load([comment, text].concat()).set_name("@job_submit.lua").into_function()
}

/// Whether it can be read and compiled. Nothing in it is run.
pub fn check(script: &Path) -> Result<()> {
    compile(&Lua::new(), &std::fs::read(script)?).map(drop).map_err(plain)
}

fn load(text: &[u8], megabytes: usize) -> mlua::Result<Lua> {
    // SAFETY: sites' scripts load C modules, which can crash this process. It is here for that.
    let lua = unsafe { Lua::unsafe_new_with(StdLib::ALL, LuaOptions::default()) };
    lua.set_memory_limit(megabytes << 20)?;
    let slurm = lua.create_table_from(SLURM_ERRORS.map(|(_, number, name)| (name, number)))?;
    let numbers = [
        ("NO_VAL", NO_VAL.into()),
        ("NO_VAL16", NO_VAL16.into()),
        ("INFINITE", u32::MAX.into()),
        ("NICE_OFFSET", NICE_OFFSET),
    ];
    numbers.into_iter().try_for_each(|(name, number): (_, i64)| slurm.set(name, number))?;
    slurm.set("NO_VAL64", NO_VAL64)?;
    lua.globals().set("slurm", slurm)?;
    lua.load(PRELUDE).set_name("=slurm").exec()?;
    compile(&lua, text)?.call::<()>(())?;
    match lua.globals().get::<Option<Function>>("slurm_job_submit")? {
        Some(_) => Ok(lua),
        None => Err(mlua::Error::runtime("job_submit.lua has no function slurm_job_submit")),
    }
}

fn ask(lua: &Lua, question: &Question, verdict: &mut Verdict) -> mlua::Result<()> {
    let Some(function) = lua.globals().get::<Option<Function>>(question.function.as_str())? else {
        return Ok(());
    };
    let arguments =
        question.arguments.iter().map(|value| to_lua(lua, value)).collect::<mlua::Result<MultiValue>>()?;
    let called = function.call::<mlua::Value>(arguments.clone());
    let take = lua.globals().get::<mlua::Table>("slurm")?.get::<Function>("take_messages")?;
    let texts = |list: Vec<mlua::Value>| {
        Vec::from_iter(list.iter().filter_map(|own| Some(own.as_string()?.to_string_lossy())))
    };
    let (for_user, for_log, errors) = take.call(())?;
    (verdict.for_user, verdict.for_log) = (texts(for_user), texts(for_log));
    verdict.errors.extend(texts(errors));
    // As in Slurm, a script that returns no number has no objection.
    verdict.code = lua.coerce_integer(called?)?.unwrap_or_default();
    if let (Some(Value::Object(before)), Some(mlua::Value::Table(after))) =
        (question.arguments.first(), arguments.front())
    {
        verdict.changed = changes(before, after)?;
    }
    Ok(())
}

pub fn serve(script: &Path, megabytes: usize) -> Result<()> {
    // The script's own reads and prints must not touch these.
    let (questions, mut verdicts) = (
        File::from(io::stdin().as_fd().try_clone_to_owned()?),
        File::from(io::stdout().as_fd().try_clone_to_owned()?),
    );
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    let (mut seen, mut loaded, mut broken) = (None, None, String::new());
    for line in BufReader::new(questions).lines() {
        let (question, mut verdict): (Question, _) = (serde_json::from_str(&line?)?, Verdict::default());
        let text = std::fs::read(script).map_err(|error| format!("{}: {error}", script.display()));
        if seen.as_ref() != Some(&text) {
            let start =
                |text: Vec<u8>| Ok((load(&text, megabytes).map_err(|why| plain(why).to_string())?, text));
            match text.clone().and_then(start) {
                Ok(version) => loaded = Some(version),
                Err(why) if loaded.is_some() => {
                    verdict.errors.push(format!("the last good version stays in force: {why}"))
                }
                Err(why) => broken = why,
            }
            seen = Some(text);
        }
        verdict.failure = match &mut loaded {
            Some((lua, text)) => ask(lua, &question, &mut verdict).err().map(|why| {
                // Its globals may hold all that it has, which would fail every later job too.
                if matches!(why, mlua::Error::MemoryError(_))
                    && let Ok(fresh) = load(text, megabytes)
                {
                    *lua = fresh;
                }
                plain(why).to_string()
            }),
            None => Some(broken.clone()),
        };
        verdicts.write_all((serde_json::to_string(&verdict)? + "\n").as_bytes())?;
    }
    Ok(())
}
