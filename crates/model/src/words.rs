//! What the text forms share: the parse error, and enums that are spelled as one word.

use std::str::FromStr;

/// Text that is not what it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {what} \"{text}\": {why}")]
pub struct ParseError {
    pub what: &'static str,
    pub text: String,
    pub why: String,
}

impl ParseError {
    pub fn new(what: &'static str, text: &str, why: impl Into<String>) -> Self {
        const MOST_QUOTED: usize = 80;
        let mut quoted: String = text.chars().take(MOST_QUOTED).collect();
        if quoted.len() < text.len() {
            quoted.push_str("...");
        }
        Self { what, text: quoted, why: why.into() }
    }
}

/// `1 node`, or `2 nodes`.
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Parses decimal digits alone; `str::parse` would also take a sign.
pub(crate) fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Declares an enum whose variants each have a name, and optionally other spellings, read in any case.
#[macro_export]
macro_rules! word_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ $(,)?
    }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ParseError;

            fn from_str(text: &str) -> Result<Self, $crate::ParseError> {
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                Err($crate::ParseError::new($what, text, format!("expected one of {}", [$($word),+].join(", "))))
            }
        }
    };
}

/// `1.5 GiB`
pub fn size_text(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) as usize / 10 {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}iB", bytes as f64 / (1_u64 << (10 * power)) as f64, &"KMGTPE"[power - 1..power])
        }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Rust ends each error of the system in "(os error 2)", which tells a user nothing more.
pub fn without_error_numbers(message: &str) -> String {
    let mut pieces = message.split(" (os error ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + piece.split_once(')').map_or(piece, |(_, rest)| rest))
}
