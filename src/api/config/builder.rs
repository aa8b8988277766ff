//! The typed methods of [`Config`], written from the table of settings.

use std::{fmt::Display, ops::RangeInclusive, path::Path, path::PathBuf, time::Duration};

use super::Config;
use crate::state::settings::{self, ByteSize, DiscoveryType, Setting, SettingError, Value, node_settings};

/// What a method of [`Config`] takes for a setting of the type `T`: any string for text, any collection for a list,
/// a port or a range for ports, a `u64` for a size in bytes, and otherwise `T` itself.
pub trait IntoSetting<T> {
    /// The value as `-E` takes it, unless it is not Unicode.
    fn into_text(self) -> Option<String>;
}

macro_rules! accept {
    ($([$($generics:tt)*] $given:ty => $setting:ty, |$value:ident| $text:expr;)+) => {$(
        impl<$($generics)*> IntoSetting<$setting> for $given {
            fn into_text(self) -> Option<String> {
                let $value = self;
                $text.into()
            }
        }
    )+};
}

accept! {
    [S: Display] S => String, |text| text.to_string();
    [S: Display] S => Option<String>, |text| text.to_string();
    [P: AsRef<Path>] P => Option<PathBuf>, |path| path.as_ref().to_str().map(String::from);
    [I: IntoIterator<Item: Display>] I => Vec<String>,
        |items| Vec::from_iter(items.into_iter().map(|item| item.to_string())).render();
    [] u16 => RangeInclusive<u16>, |port| port.render();
    [] RangeInclusive<u16> => RangeInclusive<u16>, |ports| ports.render();
    [] u16 => Option<u16>, |port| port.render();
    [] usize => Option<usize>, |count| count.render();
    [] u64 => Option<ByteSize>, |bytes| ByteSize(bytes).render();
    [] bool => bool, |flag| flag.render();
    [] Duration => Duration, |duration| duration.render();
    [] DiscoveryType => DiscoveryType, |choice| choice.render();
}

macro_rules! methods {
    ($title:literal; $(
        $(#[doc = $help:literal])+
        $name:ident: $type:ty = $key:literal $(, $option:ident($($argument:expr),*))* $(=> $method:ident)?;
    )+) => {
        impl Config {
            $(methods!(@row [$($help)+] $name $type, $key $($method)?);)+
        }
    };
    (@row [$($help:literal)+] $name:ident $type:ty, $key:literal $method:ident) => {
        $(#[doc = $help])+
        #[doc = concat!("\n Sets `", $key, "`.")]
        #[must_use]
        pub fn $method(self, value: impl IntoSetting<$type>) -> Self {
            self.with(&settings::$name, value.into_text())
        }
    };
    (@row [$($help:literal)+] $name:ident $type:ty, $key:literal) => {};
}

node_settings!(methods);

impl Config {
    fn with<T: Value>(mut self, setting: &Setting<T>, text: Option<String>) -> Self {
        let outcome = match text {
            Some(text) => self.settings.set(setting.name(), &text),
            None => Err(SettingError::Invalid {
                key: setting.name().into(),
                value: char::REPLACEMENT_CHARACTER.into(),
                remedy: "give a path that is valid Unicode".into(),
            }),
        };
        self.first_refusal = self.first_refusal.or(outcome.err());
        self
    }
}
