//! The names that ranks publish. The first peer keeps them, and the others ask it by letter.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

pub const KEEPER: u32 = 0;
const MAX_NAMES: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    Publish { name: String, port: String },
    Unpublish { name: String },
    Lookup { name: String },
}

/// The keeper answers each peer's questions in order.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Question(Question),
    /// The name's port, or what went wrong.
    Answer(Result<String, String>),
}

#[derive(Default)]
pub struct Names(HashMap<String, String>);

impl Names {
    pub fn answer(&mut self, question: Question) -> Result<String, String> {
        let unknown = || "the name is not published".to_owned();
        match question {
            Question::Publish { name, .. } if self.0.contains_key(&name) => Err("the name is taken".into()),
            Question::Publish { .. } if self.0.len() >= MAX_NAMES => {
                Err(format!("a step may publish {MAX_NAMES} names"))
            }
            Question::Publish { name, port } => Ok(self.0.entry(name).or_insert(port).clone()),
            Question::Unpublish { name } => self.0.remove(&name).ok_or_else(unknown),
            Question::Lookup { name } => self.0.get(&name).cloned().ok_or_else(unknown),
        }
    }
}
