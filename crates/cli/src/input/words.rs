//! Splits a line into words, for `#SBATCH` directives and scontrol's standard input.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a {0} quote is not closed")]
pub struct OpenQuote(char);

/// Quotes group, a backslash escapes the next character and `#` starts a comment. Nothing is expanded.
pub fn words(line: &str) -> Result<Vec<String>, OpenQuote> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            (_, Some(open)) if character == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            // An image's `REGISTRY#NAME` would otherwise be cut to the name of another.
            ('#', None) if !word.as_ref().is_some_and(|word| word.starts_with("--container-image=")) => break,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(OpenQuote(open)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_comments_end_the_line() {
        let line = r#" -J "it's"	--comment='a # b' '' $HOME\#1 -t 30#half an hour, isn't it"#;
        assert_eq!(words(line).unwrap(), ["-J", "it's", "--comment=a # b", "", "$HOME#1", "-t", "30"]);
        assert_eq!(words("--container-image=nvcr.io#a #b").unwrap(), ["--container-image=nvcr.io#a"]);
        assert_eq!(words("-J \"open"), Err(OpenQuote('"')));
    }
}
