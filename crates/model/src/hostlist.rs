//! Host lists: `dgx[01-04],head`.

use std::fmt::Write;

use crate::ParseError;
use crate::words::digits;

/// The most names that one list may stand for.
pub const MAX_HOSTS: usize = 1 << 18;
/// The longest name, in bytes.
pub const MAX_NAME: usize = 255;

/// Splits at commas and white space that are not inside brackets, dropping empty items.
pub fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    };
    text.split(separates).filter(|item| !item.is_empty())
}

/// Every name of a list, keeping order, duplicates and zero padding.
pub fn expand(text: &str) -> Result<Vec<String>, ParseError> {
    let mut names = Vec::new();
    for item in split_outside_brackets(text) {
        let room = MAX_HOSTS - names.len();
        names.extend(expand_item(item, room).map_err(|why| ParseError::new("host list", text, why))?);
    }
    Ok(names)
}

fn expand_item(item: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("it names more than {MAX_HOSTS} hosts");
    let mut names = vec![String::new()];
    let mut rest = item;
    while !rest.is_empty() {
        let (literal, bracketed) =
            rest.split_once('[').map_or((rest, None), |(text, tail)| (text, Some(tail)));
        if literal.contains(']') {
            return Err("a ] has no [".into());
        }
        let (numbers, tail) = match bracketed {
            Some(tail) => {
                let (ranges, tail) = tail.split_once(']').ok_or("a [ has no ]")?;
                (expand_ranges(ranges, room / names.len())?.ok_or_else(too_many)?, tail)
            }
            None => (vec![String::new()], ""),
        };
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + literal.len() + longest(&numbers) > MAX_NAME {
            return Err(format!("a name is longer than {MAX_NAME} bytes"));
        }
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |n| [name, literal, n].concat())).collect();
        rest = tail;
    }
    if names.len() > room { Err(too_many()) } else { Ok(names) }
}

/// The numbers between brackets, or `None` if there are more than `room`.
fn expand_ranges(ranges: &str, room: usize) -> Result<Option<Vec<String>>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let (Some(first), Some(last), ..=20) = (digits::<u64>(first), digits::<u64>(last), width) else {
            return Err("brackets hold numbers and ranges, like [01-04,07]".into());
        };
        let span = last.checked_sub(first).ok_or("a range runs backwards")?;
        if span >= (room - numbers.len()) as u64 {
            return Ok(None);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(Some(numbers))
}

/// A name's text, and the number it ends in with that number's width.
fn split_number(name: &str) -> (&str, Option<(u64, usize)>) {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name[prefix.len()..].parse() {
        Ok(number) => (prefix, Some((number, name.len() - prefix.len()))),
        Err(_) => (name, None),
    }
}

/// Orders names as people do: `n9` before `n10`.
pub fn sort_key(name: &str) -> (&str, Option<(usize, u64)>) {
    let (prefix, number) = split_number(name);
    (prefix, number.map(|(number, width)| (width, number)))
}

/// Folds neighbouring names into ranges, keeping their order.
pub fn fold<S: AsRef<str>>(names: &[S]) -> String {
    let parts: Vec<_> = names.iter().map(|name| split_number(name.as_ref())).collect();
    let mut text = String::new();
    for group in parts.chunk_by(|a, b| a.0 == b.0 && a.1.is_some() && b.1.is_some()) {
        if !text.is_empty() {
            text.push(',');
        }
        text.push_str(group[0].0);
        let numbers: Vec<_> = group.iter().filter_map(|part| part.1).collect();
        let (open, close) = if numbers.len() > 1 { ("[", "]") } else { ("", "") };
        text.push_str(open);
        write_ranges(&mut text, &numbers);
        text.push_str(close);
    }
    text
}

fn write_ranges(text: &mut String, numbers: &[(u64, usize)]) {
    let natural_width = |number: u64| number.checked_ilog10().map_or(1, |log| log as usize + 1);
    let follows = |&(low, low_width): &(u64, usize), &(high, high_width): &(u64, usize)| {
        low.checked_add(1) == Some(high) && high_width == low_width.max(natural_width(high))
    };
    for (position, run) in numbers.chunk_by(follows).enumerate() {
        let ((first, width), (last, _)) = (run[0], run[run.len() - 1]);
        let _ = write!(text, "{}{first:0width$}", if position == 0 { "" } else { "," });
        if last > first {
            let _ = write!(text, "-{last:0width$}");
        }
    }
}

/// Sorts names, drops duplicates and folds them.
pub fn fold_sorted<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by(|a, b| sort_key(a.as_ref()).cmp(&sort_key(b.as_ref())));
    names.dedup_by(|a, b| a.as_ref() == b.as_ref());
    fold(&names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_in_order() {
        assert_eq!(expand("b2,a[3,1] b2").unwrap(), ["b2", "a3", "a1", "b2"]);
        assert_eq!(expand("n[098-100,7]").unwrap(), ["n098", "n099", "n100", "n7"]);
        assert_eq!(expand("r[1-2]n[8-9].x").unwrap(), ["r1n8.x", "r1n9.x", "r2n8.x", "r2n9.x"]);
    }

    #[test]
    fn bad_and_oversized_lists_are_refused() {
        for bad in ["n[3-1]", "n[a-b]", "n[1", "n1]", "n[]", "n[0-99999999999]", "a[0-999]b[0-999]"] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn folding_undoes_expanding() {
        for list in ["a1", "a[3,1-2]", "n[08-10]", "n[9-11]", "n[1,02,003]", "a1,b1,a2", "head,a[1-2]"] {
            assert_eq!(fold(&expand(list).unwrap()), list);
        }
        assert_eq!(fold_sorted(["n10", "head", "n9", "n9"]), "head,n[9-10]");
    }
}
