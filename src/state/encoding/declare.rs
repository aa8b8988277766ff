//! Macros that declare a type, its encoder, its decoder and its description at once.

/// A struct, laid out as its length and then its fields. New fields go at the end, as an `Option`.
macro_rules! record {
    ($(
        $(#[doc = $doc:literal])* $(#[derive($($derive:ident),+)])?
        pub struct $name:ident { $($(#[doc = $field_doc:literal])* pub $field:ident: $type:ty),* $(,)? }
    )+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq $($(, $derive)+)?)]
        pub struct $name { $($(#[doc = $field_doc])* pub $field: $type),* }

        impl $crate::state::encoding::Encode for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                $crate::state::encoding::RecordWriter::new(out, self.least_size())$(.field(&self.$field))*.finish();
            }

            #[inline]
            fn least_size(&self) -> usize {
                0 $(+ self.$field.least_size())*
            }

            #[inline]
            fn take(from: &mut $crate::state::encoding::Reader<'_>) -> Result<Self, $crate::state::encoding::Malformed> {
                from.record(stringify!($name), |from| Ok(Self { $($field: from.field(stringify!($field))?),* }))
            }

            fn describe(schema: &mut $crate::state::encoding::Schema) -> String {
                schema.define(stringify!($name), concat!($($doc),*), |schema| {
                    $crate::state::encoding::Layout::Record(
                        $crate::state::encoding::fields!(schema, $([$($field_doc)*] $field: $type),*),
                    )
                })
            }
        }
    )+};
}

/// An enum, laid out as the variant's tag and then a record of its fields. `Name(field: Type)` declares a tuple variant.
macro_rules! union {
    ($(
        $(#[doc = $doc:literal])* $(#[derive($($derive:ident),+)])?
        pub enum $name:ident {$(
            $(#[doc = $variant_doc:literal])* $variant:ident
            $({ $($(#[doc = $field_doc:literal])* $field:ident: $type:ty),* $(,)? })?
            $(($inner:ident: $inner_type:ty))?
            = $tag:literal
        ),+ $(,)?}
    )+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq $($(, $derive)+)?)]
        pub enum $name {$(
            $(#[doc = $variant_doc])* $variant $({ $($(#[doc = $field_doc])* $field: $type),* })? $(($inner_type))?
        ),+}

        impl $name {
            #[doc(hidden)]
            pub const TAGS: &[u64] = &[$($tag),+];

            /// The variant's name.
            pub fn variant(&self) -> &'static str {
                match self { $(Self::$variant { .. } => stringify!($variant)),+ }
            }
        }

        impl $crate::state::encoding::Encode for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let least_size = self.least_size();
                match self {$(
                    Self::$variant $({ $($field),* })? $(($inner))? => {
                        <u64 as $crate::state::encoding::Encode>::put(&$tag, out);
                        $crate::state::encoding::RecordWriter::new(out, least_size)
                            $($(.field($field))*)?$(.field($inner))?.finish();
                    }
                )+}
            }

            #[inline]
            fn least_size(&self) -> usize {
                match self {$(
                    Self::$variant $({ $($field),* })? $(($inner))? => {
                        0 $($(+ $field.least_size())*)? $(+ $inner.least_size())?
                    }
                )+}
            }

            #[deny(unreachable_patterns)]
            fn take(from: &mut $crate::state::encoding::Reader<'_>) -> Result<Self, $crate::state::encoding::Malformed> {
                match from.field::<u64>(stringify!($name))? {
                    $($tag => from.record(stringify!($variant), |_from| Ok(Self::$variant
                        $({ $($field: _from.field(stringify!($field))?),* })?
                        $((_from.field(stringify!($inner))?))?
                    )),)+
                    _ => Err($crate::state::encoding::Malformed::new("an unknown tag").within(stringify!($name))),
                }
            }

            fn describe(schema: &mut $crate::state::encoding::Schema) -> String {
                schema.define(stringify!($name), concat!($($doc),*), |_schema| {
                    $crate::state::encoding::Layout::Union(vec![$($crate::state::encoding::Variant {
                        name: stringify!($variant),
                        tag: $tag,
                        doc: concat!($($variant_doc),*),
                        fields: $crate::state::encoding::fields!(
                            _schema, $($([$($field_doc)*] $field: $type),*)? $([] $inner: $inner_type)?
                        ),
                    }),+])
                })
            }
        }
    )+};
}

macro_rules! fields {
    ($schema:ident, $([$($doc:literal)*] $field:ident: $type:ty),*) => {
        vec![$($schema.field::<$type>(stringify!($field), concat!($($doc),*))),*]
    };
}

/// A number or an id with a type of its own.
macro_rules! number {
    ($($(#[doc = $doc:literal])* pub struct $name:ident($inner:ty);)+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(#[doc(hidden)] pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl $crate::state::encoding::Encode for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                $crate::state::encoding::Encode::put(&self.0, out);
            }

            #[inline]
            fn take(from: &mut $crate::state::encoding::Reader<'_>) -> Result<Self, $crate::state::encoding::Malformed> {
                <$inner as $crate::state::encoding::Encode>::take(from).map(Self)
            }

            fn describe(schema: &mut $crate::state::encoding::Schema) -> String {
                schema.define(stringify!($name), concat!($($doc),*), |schema| {
                    $crate::state::encoding::Layout::Alias(<$inner as $crate::state::encoding::Encode>::describe(schema))
                })
            }
        }
    )+};
}

pub(crate) use {fields, number, record, union};
