//! How settings are declared, and how a key finds its declaration.

use std::marker::PhantomData;

use super::{SettingError, Value};

/// Declares a static [`Setting`] for each row, and `SECTION`, which lists them under a title.
///
/// A row is its help text, then `NAME: Type = "key"`, then any of [`Setting`]'s `const` methods. A `*` in the key
/// makes a family. `=> method` names the method of `Config` that sets it.
macro_rules! settings {
    ($title:literal; $(
        $(#[doc = $help:literal])+
        $name:ident: $type:ty = $key:literal $(, $option:ident($($argument:expr),*))* $(=> $method:ident)?;
    )+) => {
        $(
            $(#[doc = $help])+
            pub static $name: $crate::state::settings::Setting<$type> =
                $crate::state::settings::Setting::<$type>::new($key, concat!($($help),+).trim_ascii())
                    $(.$option($($argument),*))*;
        )+

        pub(super) static SECTION: $crate::state::settings::Section =
            $crate::state::settings::Section { title: $title, specs: &[$($name.spec()),+] };
    };
}
pub(crate) use settings;

const MAX_KEY: usize = 255;
const MAX_VALUE: usize = 64 << 10;

/// All that is known about a setting, whatever its type.
#[derive(Debug)]
pub struct Spec {
    /// The canonical key. A `*` stands for any name.
    pub name: &'static str,
    /// What it does, in a sentence or two.
    pub help: &'static str,
    /// The default as text; empty if there is none.
    pub default: &'static str,
    /// Whether it can change while the cluster runs.
    pub dynamic: bool,
    /// Whether its value must never be shown.
    pub secret: bool,
    /// Other keys that mean the same.
    pub spellings: &'static [&'static str],
    /// The least and greatest value, as text.
    pub bounds: Option<(&'static str, &'static str)>,
    kind: fn() -> String,
    canonical: fn(&Spec, &str) -> Result<String, String>,
}

impl Spec {
    /// The name of its type, such as `duration`.
    pub fn kind(&self) -> String {
        (self.kind)()
    }

    /// The canonical key and every other spelling.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.spellings.iter().copied())
    }

    /// The canonical form of `value`. `key` is for the error.
    pub fn validate(&self, key: &str, value: &str) -> Result<String, SettingError> {
        let value = value.trim();
        let outcome = match value.len() {
            0..=MAX_VALUE => (self.canonical)(self, value),
            _ => Err(format!("give at most {MAX_VALUE} bytes")),
        };
        outcome.map_err(|remedy| SettingError::Invalid {
            key: key.into(),
            value: if self.secret { super::HIDDEN.into() } else { excerpt(value) },
            remedy,
        })
    }
}

/// One setting, whose values have the type `T`.
#[derive(Debug)]
pub struct Setting<T> {
    spec: Spec,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Setting<T> {
    pub(crate) const fn new(name: &'static str, help: &'static str) -> Self {
        let spec = Spec {
            name,
            help,
            default: "",
            dynamic: false,
            secret: false,
            spellings: &[],
            bounds: None,
            kind: T::kind,
            canonical: |_, text| Ok(T::parse(text)?.render()),
        };
        Self { spec, value: PhantomData }
    }

    pub(crate) const fn default(mut self, text: &'static str) -> Self {
        self.spec.default = text;
        self
    }

    pub(crate) const fn dynamic(mut self) -> Self {
        self.spec.dynamic = true;
        self
    }

    pub(crate) const fn secret(mut self) -> Self {
        self.spec.secret = true;
        self
    }

    pub(crate) const fn also(mut self, spellings: &'static [&'static str]) -> Self {
        self.spec.spellings = spellings;
        self
    }

    /// Accepts only the text that `Stricter` accepts, in the form that it renders.
    pub(crate) const fn read_as<Stricter: Value>(mut self, _: PhantomData<Stricter>) -> Self {
        self.spec.kind = Stricter::kind;
        self.spec.canonical = |_, text| Ok(Stricter::parse(text)?.render());
        self
    }

    pub(crate) const fn within(mut self, least: &'static str, greatest: &'static str) -> Self
    where
        T: PartialOrd,
    {
        self.spec.bounds = Some((least, greatest));
        self.spec.canonical = |spec, text| {
            let (value, (least, greatest)) = (T::parse(text)?, spec.bounds.unwrap_or_default());
            if text.is_empty() || (T::parse(least)?..=T::parse(greatest)?).contains(&value) {
                Ok(value.render())
            } else {
                Err(format!("give a value from {least} to {greatest}"))
            }
        };
        self
    }

    /// Its declaration.
    pub const fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Its canonical key.
    pub const fn name(&self) -> &'static str {
        self.spec.name
    }

    /// The value of validated text, such as the cluster state holds, or else the default.
    ///
    /// # Panics
    /// For a family without a default, when there is no text.
    pub fn read(&self, text: Option<&str>) -> T {
        let given = text.and_then(|text| T::parse(text).ok());
        given.unwrap_or_else(|| T::parse(self.spec.default).expect("a declared default is valid"))
    }

    /// For a family, the part of `key` that its `*` stands for.
    pub fn member<'k>(&self, key: &'k str) -> Option<&'k str> {
        member(self.spec.name, key)
    }
}

/// The settings of one area.
#[derive(Debug)]
pub struct Section {
    /// The heading on the reference page.
    pub title: &'static str,
    /// Its settings, in the order of their declaration.
    pub specs: &'static [&'static Spec],
}

/// A set of settings that are given together: a server's, or an index's.
#[derive(Debug)]
pub struct Table(pub &'static [&'static Section]);

impl Table {
    /// Every setting.
    pub fn specs(&self) -> impl Iterator<Item = &'static Spec> + use<> {
        self.0.iter().flat_map(|section| section.specs.iter().copied())
    }

    /// The canonical form of `key`, and its declaration.
    pub fn find(&self, key: &str) -> Result<(String, &'static Spec), SettingError> {
        let key = key.trim();
        if key.len() > MAX_KEY {
            return Err(SettingError::KeyTooLong { key: excerpt(key), limit: MAX_KEY });
        }
        let exact = self.specs().find(|spec| spec.keys().any(|known| known.eq_ignore_ascii_case(key)));
        if let Some(spec) = exact.filter(|spec| !spec.name.contains('*')) {
            return Ok((spec.name.into(), spec));
        }
        let in_family = |spec: &'static Spec| {
            let name = spec.keys().find_map(|pattern| member(pattern, key))?;
            Some((spec.name.replace('*', name), spec))
        };
        self.specs()
            .find_map(in_family)
            .ok_or_else(|| SettingError::Unknown { key: key.into(), nearest: self.nearest(key) })
    }

    /// The canonical key and value.
    pub fn validate(&self, key: &str, value: &str) -> Result<(String, String), SettingError> {
        let (canonical, spec) = self.find(key)?;
        Ok((canonical, spec.validate(key.trim(), value)?))
    }

    /// The canonical key, if the setting can change at run time. This is all that a reset needs.
    pub fn dynamic_key(&self, key: &str) -> Result<String, SettingError> {
        match self.find(key)? {
            (key, spec) if spec.dynamic => Ok(key),
            (key, _) => Err(SettingError::Static { key }),
        }
    }

    /// The canonical key and value, if the setting can change at run time.
    pub fn validate_dynamic(&self, key: &str, value: &str) -> Result<(String, String), SettingError> {
        self.validate(&self.dynamic_key(key)?, value)
    }

    fn nearest(&self, key: &str) -> Option<&'static str> {
        let key = key.to_ascii_lowercase();
        // A key that lacks its first parts, or a family's member, is close however much is missing.
        let likeness = |known: &str| match known.ends_with(&format!(".{key}")) {
            true => 0.9,
            false => {
                let last = key.rsplit('.').next().unwrap_or_default();
                strsim::normalized_damerau_levenshtein(&known.replace('*', last), &key)
                    - if known.contains('*') { 0.1 } else { 0.0 }
            }
        };
        let scored = self.specs().flat_map(|spec| spec.keys().map(|known| (likeness(known), spec.name)));
        let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best });
        best.filter(|(likeness, _)| *likeness >= 0.4).map(|(_, name)| name)
    }
}

fn member<'k>(pattern: &str, key: &'k str) -> Option<&'k str> {
    let (before, after) = pattern.split_once('*')?;
    let name = key.strip_prefix(before)?.strip_suffix(after)?;
    (!name.is_empty() && !name.contains(|letter: char| letter.is_control() || letter == '*')).then_some(name)
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
