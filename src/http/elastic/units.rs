//! Times and sizes as Elasticsearch spells them.

use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

/// In nanoseconds.
pub const TIMES: [(&str, u64); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("micros", 1_000),
    ("nanos", 1),
];

/// In bytes. Of two spellings, the first is written.
pub const SIZES: [(&str, u64); 11] = [
    ("pb", 1 << 50),
    ("p", 1 << 50),
    ("tb", 1 << 40),
    ("t", 1 << 40),
    ("gb", 1 << 30),
    ("g", 1 << 30),
    ("mb", 1 << 20),
    ("m", 1 << 20),
    ("kb", 1 << 10),
    ("k", 1 << 10),
    ("b", 1),
];

pub fn parse_time(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = TIMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit) || text == "0")?.1;
    Some(Duration::from_nanos(number.parse::<u64>().ok()?.checked_mul(scale)?))
}

/// To the millisecond.
pub fn time(time: Duration) -> String {
    readable(time.as_millis().saturating_mul(1_000_000), &TIMES).unwrap_or_else(|| "0s".into())
}

pub fn size(bytes: u64) -> String {
    readable(bytes.into(), &SIZES).unwrap_or_else(|| "0b".into())
}

/// In the largest unit that fits, cut off after one decimal.
fn readable(amount: u128, units: &[(&str, u64)]) -> Option<String> {
    let &(unit, scale) = units.iter().find(|(_, scale)| amount >= u128::from(*scale))?;
    let tenths = amount.saturating_mul(10) / u128::from(scale);
    Some(match tenths % 10 {
        0 => format!("{}{unit}", tenths / 10),
        tenth => format!("{}.{tenth}{unit}", tenths / 10),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_cut_off_and_not_rounded() {
        assert_eq!([0, 208, 1024, 2047, 187_598_606_336].map(size), ["0b", "208b", "1kb", "1.9kb", "174.7gb"]);
        assert_eq!([0, 3, 57_999, 90_000].map(Duration::from_millis).map(time), ["0s", "3ms", "57.9s", "1.5m"]);
    }

    #[test]
    fn only_zero_needs_no_unit() {
        assert_eq!(parse_time("0"), Some(Duration::ZERO));
        assert_eq!(parse_time("200MS"), Some(Duration::from_millis(200)));
        assert_eq!(["5", "s", "", "1.5s", "-2s", "99999999999999d"].map(parse_time), [None; 6]);
    }
}
