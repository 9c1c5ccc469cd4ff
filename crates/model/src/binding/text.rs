//! Bindings as they are typed: words, and perhaps a list of numbers or masks, joined by commas.

use std::fmt;
use std::str::FromStr;

use super::{CpuBind, CpuBindKind, GpuBind, GpuBindKind, MemoryBind, MemoryBindKind};
use crate::ParseError;
use crate::gres::GPU;
use crate::index_set::IndexSet;
use crate::node::MAX_CPUS_PER_NODE;
use crate::words::digits;

/// The most runs of numbers in a map or list of masks, once its repeats are written out.
const MAX_LIST_RUNS: usize = 1 << 16;

/// One word of a binding, with what follows its colon.
struct Term<'a> {
    word: String,
    values: Vec<&'a str>,
}

/// A list goes on for as long as what follows a comma looks like a number.
fn terms(text: &str) -> Vec<Term<'_>> {
    let mut terms: Vec<Term<'_>> = Vec::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let is_number = item.starts_with(|c: char| c.is_ascii_digit())
            || item.chars().all(|c| c.is_ascii_hexdigit() || c == '*');
        match terms.last_mut().filter(|term| is_number && !term.values.is_empty()) {
            Some(term) => term.values.push(item),
            None => {
                let (word, value) = item.split_once([':', '=']).map_or((item, None), |(a, b)| (a, Some(b)));
                terms.push(Term { word: word.to_ascii_lowercase(), values: value.into_iter().collect() });
            }
        }
    }
    terms
}

impl Term<'_> {
    /// What `quiet` or `verbose` asks for.
    fn verbosity(&self) -> Option<bool> {
        match self.word.as_str() {
            "v" | "verbose" => Some(true),
            "q" | "quiet" => Some(false),
            _ => None,
        }
    }

    /// A map's or mask's list. Any other word must have none.
    fn list(&self) -> Result<Vec<IndexSet>, String> {
        let is_mask = self.word.starts_with("mask");
        match (is_mask || self.word.starts_with("map"), self.values.is_empty()) {
            (true, true) => return Err(format!("{} needs a list", self.word)),
            (false, false) => return Err(format!("{} takes no list", self.word)),
            _ => {}
        }
        let (mut list, mut runs) = (Vec::new(), 0usize);
        for item in &self.values {
            let (value, repeats) = item.split_once('*').unwrap_or((item, "1"));
            let repeats = digits::<usize>(repeats).filter(|repeats| *repeats > 0);
            let repeats = repeats.ok_or_else(|| format!("\"{item}\" needs a count above 0 after its *"))?;
            let set = if is_mask { read_mask(value) } else { read_number(value).map(IndexSet::from) };
            let what = if is_mask { "a hexadecimal mask of bits" } else { "a number" };
            let set = set.ok_or_else(|| format!("\"{value}\" is not {what} below {MAX_CPUS_PER_NODE}"))?;
            runs = runs.saturating_add(repeats.saturating_mul(set.bounds().len().max(1)));
            if runs > MAX_LIST_RUNS {
                return Err(format!("the list has more than {MAX_LIST_RUNS} entries"));
            }
            list.extend(std::iter::repeat_n(set, repeats));
        }
        Ok(list)
    }
}

fn without_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

fn read_number(text: &str) -> Option<u32> {
    let number =
        without_hex_prefix(text).map_or_else(|| digits(text), |hex| u32::from_str_radix(hex, 16).ok());
    number.filter(|number| *number < MAX_CPUS_PER_NODE)
}

fn read_mask(text: &str) -> Option<IndexSet> {
    let hex = Some(without_hex_prefix(text).unwrap_or(text)).filter(|hex| !hex.is_empty())?;
    let mut bits = Vec::new();
    for (digit, lowest) in hex.trim_start_matches('0').chars().rev().zip((0..).step_by(4)) {
        let value = digit.to_digit(16).filter(|_| lowest < MAX_CPUS_PER_NODE)?;
        bits.extend((0..4).filter(|bit| value >> bit & 1 == 1).map(|bit| lowest + bit));
    }
    Some(bits.into_iter().collect())
}

/// `0x00F3`, with digits for at least `width` bits.
pub fn mask_text(set: &IndexSet, width: u32) -> String {
    let digit = |place: u32| (0..4).filter(|bit| set.contains(place * 4 + bit)).map(|bit| 1 << bit).sum();
    let places = width.max(set.last().unwrap_or(0) + 1).div_ceil(4);
    let hex: String = (0..places).rev().filter_map(|place| char::from_digit(digit(place), 16)).collect();
    format!("0x{}", hex.to_ascii_uppercase())
}

/// `verbose,map_cpu:0,1`
fn write_binding(f: &mut fmt::Formatter<'_>, words: &[Option<&str>], list: &[IndexSet]) -> fmt::Result {
    let words: Vec<_> = words.iter().flatten().copied().collect();
    let is_mask = words.last().is_some_and(|word| word.starts_with("mask"));
    let entries: Vec<_> =
        list.iter().map(|set| if is_mask { mask_text(set, 0) } else { set.to_string() }).collect();
    write!(f, "{}{}{}", words.join(","), if list.is_empty() { "" } else { ":" }, entries.join(","))
}

impl FromStr for CpuBind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new("CPU binding", text, why);
        let mut bind = Self::default();
        for term in terms(text) {
            if let Some(verbose) = term.verbosity() {
                bind.verbose = verbose;
                continue;
            }
            let kind = term.word.parse::<CpuBindKind>().or_else(|error| match term.word.as_str() {
                "thread" | "core" | "socket" | "ldom" => format!("{}s", term.word).parse(),
                "mapcpu" | "maskcpu" => term.word.replace("cpu", "_cpu").parse(),
                _ => Err(invalid(error.why)),
            });
            bind.kind = Some(kind?);
            bind.list = term.list().map_err(invalid)?;
        }
        Ok(bind)
    }
}

impl fmt::Display for CpuBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_binding(f, &[self.verbose.then_some("verbose"), self.kind.map(CpuBindKind::name)], &self.list)
    }
}

impl FromStr for MemoryBind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new("memory binding", text, why);
        let mut bind = Self::default();
        for term in terms(text) {
            match (term.verbosity(), term.word.as_str()) {
                (Some(verbose), _) => bind.verbose = verbose,
                (_, "p" | "prefer") => bind.prefer = true,
                // Slurm reads these and does nothing: they were for the Xeon Phi.
                (_, "sort" | "nosort") => {}
                (_, word) => {
                    bind.kind = Some(word.parse::<MemoryBindKind>().map_err(|error| invalid(error.why))?);
                    bind.list = term.list().map_err(invalid)?;
                }
            }
        }
        Ok(bind)
    }
}

impl fmt::Display for MemoryBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = [self.verbose.then_some("verbose"), self.prefer.then_some("prefer")];
        write_binding(f, &[flags[0], flags[1], self.kind.map(MemoryBindKind::name)], &self.list)
    }
}

impl GpuBind {
    /// Reads `--tres-bind`: `gres/NAME:BINDING`, joined by `+`. Only GPUs can be bound, and the other
    /// names are returned.
    pub fn from_tres_bind(text: &str) -> Result<(Self, Vec<String>), ParseError> {
        let (mut gpus, mut others) = (Self::default(), Vec::new());
        for item in text.split('+') {
            let named = item.strip_prefix("gres/").and_then(|rest| rest.split_once(':'));
            let (name, binding) =
                named.ok_or_else(|| ParseError::new("binding", text, "expected gres/NAME:BINDING"))?;
            match binding.parse()? {
                bind if name == GPU => gpus = bind,
                _ => others.push(name.to_owned()),
            }
        }
        Ok((gpus, others))
    }
}

impl FromStr for GpuBind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new("GPU binding", text, why);
        let mut bind = Self::default();
        for term in terms(text) {
            let kind = match term.word.as_str() {
                "verbose" => {
                    bind.verbose = true;
                    continue;
                }
                "map" => GpuBindKind::Map,
                "mask" => GpuBindKind::Mask,
                word => word.parse::<GpuBindKind>().map_err(|error| invalid(error.why))?,
            };
            (bind.kind, bind.count, bind.list) = (Some(kind), 0, Vec::new());
            match (kind, &term.values[..]) {
                (GpuBindKind::PerTask, [] | [""]) => {}
                (GpuBindKind::PerTask | GpuBindKind::Single, values) => {
                    let count = digits(&values.join(",")).filter(|count| *count > 0);
                    bind.count =
                        count.ok_or_else(|| invalid(format!("expected {kind}:N, with N above 0")))?;
                }
                _ => bind.list = term.list().map_err(invalid)?,
            }
        }
        Ok(bind)
    }
}

impl fmt::Display for GpuBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_binding(f, &[self.verbose.then_some("verbose"), self.kind.map(GpuBindKind::name)], &self.list)?;
        if self.count > 0 { write!(f, ":{}", self.count) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown<T: FromStr<Err = ParseError> + ToString>(text: &str) -> String {
        text.parse::<T>().unwrap().to_string()
    }

    #[test]
    fn a_list_repeats_and_ends_at_the_next_word() {
        assert_eq!(shown::<CpuBind>("MAP_CPU:0*2,0x10,v"), "verbose,map_cpu:0,0,16");
        assert_eq!(
            shown::<CpuBind>("mask_cpu:0x3,c*2,f0000000000000000"),
            "mask_cpu:0x3,0xC,0xC,0xF0000000000000000"
        );
        assert_eq!(shown::<CpuBind>("v,core,q"), "cores");
        assert_eq!(shown::<MemoryBind>("p,mask_mem:3"), "prefer,mask_mem:0x3");
        assert_eq!(shown::<GpuBind>("verbose,per_task:2"), "verbose,per_task:2");
        assert_eq!(shown::<GpuBind>("per_task"), "per_task");
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        let cases = [
            ("near", "expected one of"),
            ("map_cpu", "needs a list"),
            ("cores:1", "takes no list"),
            ("map_cpu:a", "is not a number"),
            ("map_cpu:1*0", "count above 0"),
            ("mask_cpu:0xg", "is not a hexadecimal mask"),
            ("map_cpu:1*99999999999", "more than"),
        ];
        for (bad, cause) in cases {
            assert!(bad.parse::<CpuBind>().unwrap_err().why.contains(cause), "{bad}");
        }
        for bad in ["single", "single:0", "per_task:1,2", "map_gpu:", "closest:1"] {
            assert!(bad.parse::<GpuBind>().is_err(), "{bad}");
        }
    }

    #[test]
    fn tres_bind_names_its_resources() {
        let (gpus, others) = GpuBind::from_tres_bind("gres/nic:closest+gres/gpu:verbose,mask:0x3*2").unwrap();
        assert_eq!((gpus.to_string(), others), ("verbose,mask_gpu:0x3,0x3".into(), vec!["nic".into()]));
        assert!(GpuBind::from_tres_bind("gpu:closest").is_err());
    }
}
