//! Charts of one line, for a terminal.

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// For a height from 0 to 1.
pub fn bar(height: f64) -> char {
    BARS[((height * BARS.len() as f64) as usize).min(BARS.len() - 1)]
}

/// What was not measured is a gap.
pub fn sparkline(values: &[Option<f64>], top: f64) -> String {
    values.iter().map(|value| value.map_or(' ', |value| bar(value / top))).collect()
}

/// Columns and lines; 100 by 40 if standard output is no terminal.
pub fn terminal_size() -> (usize, usize) {
    let size = terminal_size::terminal_size_of(std::io::stdout());
    size.map_or((100, 40), |(columns, lines)| (usize::from(columns.0).max(20), usize::from(lines.0).max(10)))
}
