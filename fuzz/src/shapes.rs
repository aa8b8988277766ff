//! Every layout, as the codec itself describes it.

use quorate::state::encoding::{Encode, Field, Layout, Schema};
use quorate::wire::Message;
use std::collections::BTreeMap;
use std::sync::LazyLock;

pub static SHAPES: LazyLock<Shapes> = LazyLock::new(Shapes::new);

/// Values of one shape can stand in for each other: they are of one type, or of one primitive under one field name.
pub enum Shape {
    Number {
        most: u64,
    },
    Micros,
    Flag,
    /// Eight bytes.
    Token,
    Bytes,
    Text {
        is_setting: bool,
    },
    Address,
    Optional(usize),
    List(usize),
    Pair(usize, usize),
    Record(Vec<usize>),
    /// Tags and records.
    Union(Vec<(u64, usize)>),
}

#[derive(Default)]
pub struct Shapes {
    pub all: Vec<Shape>,
    by_name: BTreeMap<String, usize>,
}

impl Shapes {
    fn new() -> Self {
        let (mut shapes, mut schema) = (Self::default(), Schema::default());
        shapes.parse(&Message::describe(&mut schema), "", &schema);
        shapes
    }

    /// The shape of a type that some message holds.
    pub fn of<T>(&self) -> usize {
        self.by_name[std::any::type_name::<T>().rsplit("::").next().unwrap_or_default()]
    }

    fn parse(&mut self, name: &str, field: &str, schema: &Schema) -> usize {
        let layout = schema.types.iter().find(|(known, ..)| *known == name).map(|(.., layout)| layout);
        let key = if layout.is_some() { name.into() } else { format!("{field}: {name}") };
        if let Some(&known) = self.by_name.get(&key) {
            return known;
        }
        let shape = match layout {
            Some(Layout::Alias(inner)) => primitive(inner, field),
            Some(Layout::Record(fields)) => self.record(fields, schema),
            Some(Layout::Union(variants)) => Shape::Union(
                (variants.iter())
                    .map(|variant| {
                        let record = self.record(&variant.fields, schema);
                        (variant.tag, self.add(record))
                    })
                    .collect(),
            ),
            None => self.compound(name, field, schema),
        };
        let index = self.add(shape);
        self.by_name.insert(key, index);
        index
    }

    fn compound(&mut self, name: &str, field: &str, schema: &Schema) -> Shape {
        let mut parse = |name: &str| self.parse(name, field, schema);
        if let Some(inner) = name.strip_prefix("optional ") {
            Shape::Optional(parse(inner))
        } else if let Some(item) = name.strip_prefix("list of ") {
            Shape::List(parse(item))
        } else if let Some(entry) = name.strip_prefix("map from ") {
            Shape::List(parse(&entry.replacen(" to ", " then ", 1)))
        } else if let Some((first, second)) = name.split_once(" then ") {
            Shape::Pair(parse(first), parse(second))
        } else {
            primitive(name, field)
        }
    }

    fn record(&mut self, fields: &[Field], schema: &Schema) -> Shape {
        let is_setting = fields.iter().any(|field| field.name == "transient");
        let label = |field: &Field| if is_setting { "settings" } else { field.name };
        Shape::Record(fields.iter().map(|field| self.parse(&field.type_name, label(field), schema)).collect())
    }

    fn add(&mut self, shape: Shape) -> usize {
        self.all.push(shape);
        self.all.len() - 1
    }
}

fn primitive(name: &str, field: &str) -> Shape {
    match name {
        "uint" => Shape::Number { most: u64::MAX },
        "uint32" => Shape::Number { most: u32::MAX.into() },
        "micros" => Shape::Micros,
        "bool" => Shape::Flag,
        "token" | "float" => Shape::Token,
        "bytes" => Shape::Bytes,
        "text" => Shape::Text { is_setting: field == "settings" },
        "address" => Shape::Address,
        other => panic!("the fuzzer does not know the primitive {other:?}"),
    }
}
