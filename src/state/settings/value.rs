//! The types that a setting can have, and how each is read from text and written back.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

/// The type of a setting.
pub trait Value: Sized {
    /// What the reference page calls this type.
    fn kind() -> String;
    /// Reads trimmed text. The error says what is wanted, and does not repeat the text.
    fn parse(text: &str) -> Result<Self, String>;
    /// The canonical text, which `parse` reads back.
    fn render(&self) -> String;
}

/// Declares an enum whose values are fixed words. Letter case, and `-` against `_`, do not matter.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $other:literal)*),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $crate::state::settings::Value for $name {
            fn kind() -> String {
                [$($word),+].join(" | ")
            }

            fn parse(text: &str) -> Result<Self, String> {
                let is = |word: &&str| word.replace('-', "_").eq_ignore_ascii_case(&text.replace('-', "_"));
                $(if [$word $(, $other)*].iter().any(is) { return Ok(Self::$variant); })+
                Err(format!("choose from {}", [$($word),+].join(", ")))
            }

            fn render(&self) -> String {
                match self { $(Self::$variant => $word),+ }.to_owned()
            }
        }
    };
}
pub(crate) use choice;

macro_rules! whole_numbers {
    ($($number:ty),+) => {$(
        impl Value for $number {
            fn kind() -> String {
                "integer".into()
            }

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("give a whole number from {} to {}", Self::MIN, Self::MAX))
            }

            fn render(&self) -> String {
                self.to_string()
            }
        }
    )+};
}
whole_numbers!(u16, u32, u64, usize, i32, i64);

impl Value for bool {
    fn kind() -> String {
        "boolean".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "give true or false".into())
    }

    fn render(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    fn kind() -> String {
        "text".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            Err("give a value, or leave the setting out".into())
        } else if text.contains(char::is_control) {
            Err("give one line, without control characters".into())
        } else {
            Ok(text.into())
        }
    }

    fn render(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    fn kind() -> String {
        "path".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text == "~" || text.starts_with("~/") {
            return Err("`~` means the home folder only to a shell, so write the path out".into());
        }
        String::parse(text).map(Self::from)
    }

    fn render(&self) -> String {
        self.display().to_string()
    }
}

/// A setting without a default. Empty text means none.
impl<T: Value> Value for Option<T> {
    fn kind() -> String {
        T::kind()
    }

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn render(&self) -> String {
        self.as_ref().map(T::render).unwrap_or_default()
    }
}

impl<T: Value> Value for Vec<T> {
    fn kind() -> String {
        format!("list of {}", T::kind())
    }

    fn parse(text: &str) -> Result<Self, String> {
        // People paste a YAML list into a variable. The brackets of `[::1]` and `[::1],[::2]` are not a list's.
        let is_list = |inner: &&str| {
            let first = inner.split(']').next().unwrap_or_default();
            first.split('%').next().unwrap_or_default().parse::<std::net::Ipv6Addr>().is_err()
        };
        let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(is_list).unwrap_or(text);
        let items = items.split([',', '\n']).map(|item| item.trim().trim_matches(['"', '\'']));
        items.filter(|item| !item.is_empty()).map(T::parse).collect()
    }

    fn render(&self) -> String {
        self.iter().map(T::render).collect::<Vec<_>>().join(",")
    }
}

/// One port, or a range of ports to try in turn.
impl Value for RangeInclusive<u16> {
    fn kind() -> String {
        "port or range".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(0), Ok(0)) => Ok(0..=0),
            (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
            _ => Err("give a port up to 65535, a rising range such as 4747-4751, or 0 for any free port".into()),
        }
    }

    fn render(&self) -> String {
        if self.start() == self.end() { self.start().to_string() } else { format!("{}-{}", self.start(), self.end()) }
    }
}

const SECOND: u128 = 1_000_000_000;
const TIME_UNITS: [(&str, u128); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];
/// Keeps every deadline that is computed from a setting far from overflow.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

impl Value for Duration {
    fn kind() -> String {
        "duration".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        // In lower case, since humantime takes `1M` for a month.
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(duration) if duration <= LONGEST => Ok(duration),
            Ok(_) => Err(format!("give at most {}", LONGEST.render())),
            Err(_) => Err("give a duration with a unit, such as 500ms, 5s, 2m or 1h".into()),
        }
    }

    fn render(&self) -> String {
        in_largest_unit(self.as_nanos(), &TIME_UNITS).unwrap_or_else(|| "0s".into())
    }
}

/// A number of bytes. Units are powers of two: `1mb` is 2^20.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

const SIZE_UNITS: [(&str, u128); 5] = [("tb", 1 << 40), ("gb", 1 << 30), ("mb", 1 << 20), ("kb", 1 << 10), ("b", 1)];

impl Value for ByteSize {
    fn kind() -> String {
        "size".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.replace('i', "");
        let scale = SIZE_UNITS.iter().find(|(name, _)| unit == *name || unit == name[..1]);
        match (number.trim().parse::<f64>(), scale) {
            _ if text == "0" => Ok(Self(0)),
            (Ok(number), Some(&(_, scale))) if (0.0..=2f64.powi(53)).contains(&(number * scale as f64)) => {
                Ok(Self((number * scale as f64) as u64))
            }
            _ => Err("give a size with a unit, such as 512kb, 16mb or 2gb".into()),
        }
    }

    fn render(&self) -> String {
        in_largest_unit(self.0.into(), &SIZE_UNITS).unwrap_or_else(|| "0b".into())
    }
}

/// None for zero, which every unit divides.
fn in_largest_unit(amount: u128, units: &[(&str, u128)]) -> Option<String> {
    let (name, scale) = units.iter().find(|(_, scale)| amount >= *scale && amount.is_multiple_of(*scale))?;
    Some(format!("{}{name}", amount / scale))
}
