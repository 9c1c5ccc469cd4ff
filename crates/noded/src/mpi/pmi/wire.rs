//! The two wire protocols, read into one kind of request.
//!
//! Version 1 has lines of `key=value` words. Version 2 opens with one such line. Then each message is six
//! characters of length and `key=value;` pairs, in which a semicolon is doubled.

use bytes::{Buf, BytesMut};

use super::names::Question;

pub const MAX_KEY_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = 6;
const SPAWN_END: &[u8] = b"\nendcmd\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// `None` for a version that does not exist here.
    Init(Option<Version>),
    FullInit,
    Limits,
    AppNumber,
    UniverseSize,
    JobName,
    Put {
        key: String,
        value: String,
    },
    Get {
        key: String,
    },
    Fence,
    GetJobAttribute {
        key: String,
    },
    PutNodeAttribute {
        key: String,
        value: String,
    },
    GetNodeAttribute {
        key: String,
        wait: bool,
    },
    Name(Question),
    Spawn,
    /// Of several programs to spawn in version 1, only the last is answered.
    SpawnPart,
    Abort {
        code: i32,
        text: String,
    },
    Finalize,
    Unknown(String),
}

/// How to address the answer to a request.
#[derive(Debug)]
pub struct Envelope {
    pub version: Version,
    command: String,
    thread: Option<String>,
}

struct Fields(Vec<(String, String)>);

impl Fields {
    fn find(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn text(&self, key: &str, limit: usize) -> Result<String, String> {
        match self.find(key) {
            None => Err(format!("a request lacks its {key}")),
            Some(text) if text.len() > limit => Err(format!("a {key} is longer than {limit} bytes")),
            Some(text) => Ok(text.to_owned()),
        }
    }

    fn key(&self) -> Result<String, String> {
        self.text("key", MAX_KEY_BYTES)
    }

    fn value(&self, key: &str) -> Result<String, String> {
        self.text(key, MAX_VALUE_BYTES)
    }
}

/// Takes the first request out of `input`, once it is whole.
pub fn read(version: Version, input: &mut BytesMut) -> Result<Option<(Request, Envelope)>, String> {
    let taken = match version {
        Version::One => take_line(input)?,
        Version::Two => take_counted(input)?,
    };
    let Some(bytes) = taken else { return Ok(None) };
    let text = str::from_utf8(&bytes).map_err(|_| "a request is not text")?;
    let (fields, interpret): (_, fn(&str, &Fields) -> _) = match version {
        Version::One => (words(text), first_version),
        Version::Two => (pairs(text)?, second_version),
    };
    let command =
        fields.text("cmd", MAX_KEY_BYTES).or_else(|why| fields.text("mcmd", MAX_KEY_BYTES).or(Err(why)))?;
    let (request, answer) = interpret(&command, &fields)?;
    let thread = fields.text("thrid", MAX_KEY_BYTES).ok();
    Ok(Some((request, Envelope { version, command: answer, thread })))
}

fn too_long() -> String {
    format!("a request is longer than {MAX_MESSAGE_BYTES} bytes")
}

fn take_line(input: &mut BytesMut) -> Result<Option<BytesMut>, String> {
    let end: &[u8] = if input.starts_with(b"mcmd=") { SPAWN_END } else { b"\n" };
    match input.windows(end.len()).take(MAX_MESSAGE_BYTES).position(|window| window == end) {
        Some(length) => Ok(Some(input.split_to(length + end.len()))),
        None if input.len() > MAX_MESSAGE_BYTES => Err(too_long()),
        None => Ok(None),
    }
}

fn take_counted(input: &mut BytesMut) -> Result<Option<BytesMut>, String> {
    let Some(digits) = input.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let length: Option<usize> = str::from_utf8(digits).ok().and_then(|digits| digits.trim().parse().ok());
    match length.ok_or("a request does not begin with its length")? {
        length if length > MAX_MESSAGE_BYTES => Err(too_long()),
        length if input.len() < LENGTH_BYTES + length => Ok(None),
        length => {
            input.advance(LENGTH_BYTES);
            Ok(Some(input.split_to(length)))
        }
    }
}

/// A value comes last, and may hold spaces.
fn words(line: &str) -> Fields {
    let line = line.trim_end_matches(['\r', '\n']);
    let (head, value) = line.split_once(" value=").map_or((line, None), |(head, value)| (head, Some(value)));
    let named = head.split_whitespace().filter_map(|word| word.split_once('='));
    let all = named.chain(value.map(|value| ("value", value)));
    Fields(all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

fn pairs(mut text: &str) -> Result<Fields, String> {
    let mut fields = Vec::new();
    while let Some((key, mut rest)) = text.split_once('=') {
        let mut value = String::new();
        loop {
            let (piece, after) = rest.split_once(';').ok_or("a value lacks its closing semicolon")?;
            value.push_str(piece);
            text = after;
            let Some(more) = after.strip_prefix(';') else { break };
            value.push(';');
            rest = more;
        }
        fields.push((key.to_owned(), value));
    }
    Ok(Fields(fields))
}

/// The request, and the name of its answer.
fn first_version(command: &str, fields: &Fields) -> Result<(Request, String), String> {
    let name = || fields.value("service");
    let (request, answer) = match command {
        "init" => {
            let version = match fields.find("pmi_version") {
                Some("1") => Some(Version::One),
                Some("2") => Some(Version::Two),
                _ => None,
            };
            (Request::Init(version), "response_to_init")
        }
        "get_maxes" => (Request::Limits, "maxes"),
        "get_appnum" => (Request::AppNumber, "appnum"),
        "get_universe_size" => (Request::UniverseSize, "universe_size"),
        "get_my_kvsname" => (Request::JobName, "my_kvsname"),
        "put" => (Request::Put { key: fields.key()?, value: fields.value("value")? }, "put_result"),
        "get" => (Request::Get { key: fields.key()? }, "get_result"),
        "barrier_in" => (Request::Fence, "barrier_out"),
        "publish_name" => (
            Request::Name(Question::Publish { name: name()?, port: fields.value("port")? }),
            "publish_result",
        ),
        "unpublish_name" => (Request::Name(Question::Unpublish { name: name()? }), "unpublish_result"),
        "lookup_name" => (Request::Name(Question::Lookup { name: name()? }), "lookup_result"),
        "spawn" if fields.find("spawnssofar") != fields.find("totspawns") => (Request::SpawnPart, ""),
        "spawn" => (Request::Spawn, "spawn_result"),
        "abort" => (abort(fields), ""),
        "finalize" => (Request::Finalize, "finalize_ack"),
        _ => return Ok((Request::Unknown(command.into()), format!("{command}_result"))),
    };
    Ok((request, answer.into()))
}

fn second_version(command: &str, fields: &Fields) -> Result<(Request, String), String> {
    let name = || fields.value("name");
    let request = match command {
        "fullinit" => Request::FullInit,
        "job-getid" => Request::JobName,
        "kvs-put" => Request::Put { key: fields.key()?, value: fields.value("value")? },
        "kvs-get" => Request::Get { key: fields.key()? },
        "kvs-fence" => Request::Fence,
        "info-getjobattr" => Request::GetJobAttribute { key: fields.key()? },
        "info-putnodeattr" => Request::PutNodeAttribute { key: fields.key()?, value: fields.value("value")? },
        "info-getnodeattr" => {
            let wait = fields.find("wait").is_some_and(|wait| wait.eq_ignore_ascii_case("true"));
            Request::GetNodeAttribute { key: fields.key()?, wait }
        }
        "name-publish" => Request::Name(Question::Publish { name: name()?, port: fields.value("port")? }),
        "name-unpublish" => Request::Name(Question::Unpublish { name: name()? }),
        "name-lookup" => Request::Name(Question::Lookup { name: name()? }),
        "spawn" => Request::Spawn,
        "abort" => abort(fields),
        "finalize" => Request::Finalize,
        _ => Request::Unknown(command.into()),
    };
    Ok((request, format!("{command}-response")))
}

fn abort(fields: &Fields) -> Request {
    let code = fields.find("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
    Request::Abort { code, text: fields.find("msg").unwrap_or_default().into() }
}

pub type Answer = Result<Vec<(&'static str, String)>, String>;

pub fn limits() -> Answer {
    let limits =
        [("kvsname_max", MAX_NAME_BYTES), ("keylen_max", MAX_KEY_BYTES), ("vallen_max", MAX_VALUE_BYTES)];
    Ok(limits.map(|(name, limit)| (name, limit.to_string())).into())
}

impl Envelope {
    pub fn seal(&self, answer: Answer) -> Vec<u8> {
        let mut fields = vec![("cmd", self.command.clone())];
        fields.extend(self.thread.clone().map(|thread| ("thrid", thread)));
        fields.push(("rc", if answer.is_ok() { "0" } else { "-1" }.into()));
        fields.extend(answer.unwrap_or_else(|why| match self.version {
            Version::One => vec![("msg", why.replace(' ', "_"))],
            Version::Two => vec![("errmsg", why)],
        }));
        let written = fields.iter().map(|(key, value)| match self.version {
            Version::One => format!("{key}={value}"),
            Version::Two => format!("{key}={};", value.replace(';', ";;")),
        });
        match self.version {
            Version::One => (written.collect::<Vec<_>>().join(" ") + "\n").into_bytes(),
            Version::Two => {
                let body: String = written.collect();
                format!("{:<LENGTH_BYTES$}{body}", body.len()).into_bytes()
            }
        }
    }
}
