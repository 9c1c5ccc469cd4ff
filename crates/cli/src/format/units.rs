//! Sizes and CPU times as sacct and sstat write them.

use sluice_model::time::long_form;

/// Each is 1,024 of the one before.
const SUFFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];
const MEGABYTES: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Units {
    /// The largest unit in which the amount is exact to a half.
    Exact,
    AsRecorded,
    /// An index into [`SUFFIXES`].
    Fixed(usize),
}

impl Units {
    /// Only the first letter counts, so `GB` is `G`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let unit = text
            .get(..1)
            .and_then(|letter| SUFFIXES.iter().position(|suffix| suffix.eq_ignore_ascii_case(letter)));
        unit.map(Self::Fixed).ok_or("expected K, M, G, T or P")
    }

    pub fn bytes(self, bytes: u64) -> String {
        self.size(bytes, 0)
    }

    pub fn megabytes(self, megabytes: u64) -> String {
        self.size(megabytes, MEGABYTES)
    }

    /// What was read or written, which is in megabytes unless a unit is named.
    pub fn traffic(self, bytes: u64) -> String {
        if matches!(self, Self::Fixed(_)) { self } else { Self::Fixed(MEGABYTES) }.bytes(bytes)
    }

    fn size(self, amount: u64, mut unit: usize) -> String {
        let mut amount = amount as f64;
        match self {
            _ if amount == 0.0 => return "0".into(),
            Self::AsRecorded => {}
            Self::Fixed(wanted) => {
                (amount, unit) = (amount * 1024f64.powi(unit as i32 - wanted as i32), wanted)
            }
            Self::Exact => {
                while amount >= 1024.0 && amount % 512.0 == 0.0 && unit + 1 < SUFFIXES.len() {
                    (amount, unit) = (amount / 1024.0, unit + 1);
                }
            }
        }
        let decimals = if amount.fract() == 0.0 { 0 } else { 2 };
        format!("{amount:.decimals$}{}", SUFFIXES[unit])
    }
}

/// `MM:SS.mmm` under an hour, unless the seconds are whole.
pub fn cpu_time(microseconds: u64) -> String {
    let (seconds, fraction) = (microseconds / 1_000_000, microseconds % 1_000_000);
    if seconds >= 3600 || fraction == 0 {
        long_form(seconds)
    } else {
        format!("{:02}:{:02}.{:03}", seconds / 60, seconds % 60, fraction / 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_scaled_as_asked() {
        let fixed = |text| Units::parse(text).unwrap();
        let units = [Units::Exact, Units::AsRecorded, fixed("k"), fixed("GB"), fixed("P")];
        assert_eq!(
            units.map(|units| units.megabytes(2560)),
            ["2.50G", "2560M", "2621440K", "2.50G", "0.00P"]
        );
        assert_eq!(
            units.map(|units| units.bytes(67_801_088)),
            ["66212K", "67801088", "66212K", "0.06G", "0.00P"]
        );
        assert_eq!([0, 1_690_166].map(|bytes| Units::Exact.traffic(bytes)), ["0", "1.61M"]);
        assert!(["", "x", "é"].iter().all(|text| Units::parse(text).is_err()));
    }

    #[test]
    fn short_cpu_times_show_milliseconds() {
        assert_eq!([0, 2_711_400, 3_600_500_000].map(cpu_time), ["00:00:00", "00:02.711", "01:00:00"]);
    }
}
