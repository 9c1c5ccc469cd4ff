//! Feeds a parser with good inputs that were damaged at random.
//!
//! A run is the same every time, unless `SLUICE_TEST_FUZZ_SEED` or `SLUICE_TEST_FUZZ_CASES` is set.

use std::env;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;

const USUAL_CASES: u64 = 20_000;

/// Where parsers break: the ends of the integer types, and characters of several bytes.
const EDGES: &str = "0 1 -1 255 256 65535 65536 2147483648 4294967295 4294967296 9223372036854775807 \
    9223372036854775808 18446744073709551615 99999999999999999999999 1e308 NaN inf 0x .5 é İ 𝄞 \u{feff}";
const MARKS: &[u8] = b" \t\r\n\0\xff\"'\\,;:=+-*/%#@&|?!._[](){}<>KMGTP";

pub struct Fuzzer {
    rng: Rng,
    cases: u64,
}

impl Fuzzer {
    /// `cost` is about how many calls of a small parser one case is worth. It divides the number of cases.
    pub fn new(cost: u64) -> Self {
        let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
        let cases = setting("SLUICE_TEST_FUZZ_CASES").unwrap_or(USUAL_CASES);
        Self {
            rng: Rng::with_seed(setting("SLUICE_TEST_FUZZ_SEED").unwrap_or(0)),
            cases: cases.div_ceil(cost),
        }
    }

    /// `accepts` must take each of `good`, and may say anything of the rest, but not panic.
    #[track_caller]
    pub fn bytes(&mut self, good: &[&[u8]], mut accepts: impl FnMut(&[u8]) -> bool) {
        for input in good {
            assert!(accepts(input), "a good input is refused: {}", input.escape_ascii());
        }
        for _ in 0..self.cases {
            let mut input = self.pick(good).to_vec();
            for _ in 0..self.rng.usize(1..=3) {
                let other = self.pick(good);
                self.damage(&mut input, other);
            }
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| accepts(&input)));
            assert!(outcome.is_ok(), "the input was: {}", input.escape_ascii());
        }
    }

    #[track_caller]
    pub fn text(&mut self, good: &[&str], mut accepts: impl FnMut(&str) -> bool) {
        let good: Vec<&[u8]> = good.iter().map(|text| text.as_bytes()).collect();
        self.bytes(&good, |bytes| accepts(&String::from_utf8_lossy(bytes)));
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    fn damage(&mut self, input: &mut Vec<u8>, other: &[u8]) {
        let place = self.span(input.len());
        let edge = self.pick(&EDGES.split(' ').collect::<Vec<_>>()).as_bytes();
        let (replaced, new) = match self.rng.u8(..8) {
            0 => (place, Vec::new()),
            1 => (place.start..input.len(), Vec::new()),
            2 => (place.start..place.start, vec![self.pick(MARKS)]),
            3 => (place.start..place.start, edge.to_vec()),
            4 => (place, other[self.span(other.len())].to_vec()),
            5 => (place.clone(), input[place].repeat(self.pick(&[2, 3, 300]))),
            _ => (number_from(input, place.start), edge.to_vec()),
        };
        input.splice(replaced, new);
    }

    fn span(&mut self, length: usize) -> std::ops::Range<usize> {
        let start = self.rng.usize(..=length);
        start..length.min(start + self.rng.usize(1..12))
    }
}

/// The first run of digits at or after `start`, or the empty end.
fn number_from(input: &[u8], start: usize) -> std::ops::Range<usize> {
    let run = |from: usize, digits: bool| {
        from + input[from..].iter().take_while(|byte| byte.is_ascii_digit() == digits).count()
    };
    let first = run(start, false);
    first..run(first, true)
}
