//! Layouts as data, from which the spec's layout page is written.

use super::Encode;

#[derive(Debug, Default)]
pub struct Schema {
    /// Named types with their descriptions, in the order first met.
    pub types: Vec<(&'static str, &'static str, Layout)>,
}

#[derive(Debug)]
pub enum Layout {
    /// Another name for the given type.
    Alias(String),
    Record(Vec<Field>),
    Union(Vec<Variant>),
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub type_name: String,
    pub doc: &'static str,
}

#[derive(Debug)]
pub struct Variant {
    pub name: &'static str,
    pub tag: u64,
    pub doc: &'static str,
    pub fields: Vec<Field>,
}

impl Schema {
    pub fn define(
        &mut self,
        name: &'static str,
        doc: &'static str,
        layout: impl FnOnce(&mut Self) -> Layout,
    ) -> String {
        if self.types.iter().all(|(known, ..)| *known != name) {
            let place = self.types.len();
            self.types.push((name, doc, Layout::Record(Vec::new())));
            self.types[place].2 = layout(self);
        }
        name.into()
    }

    pub fn field<T: Encode>(&mut self, name: &'static str, doc: &'static str) -> Field {
        Field { name, type_name: T::describe(self), doc }
    }
}
