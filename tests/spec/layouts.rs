//! Writes the page of layouts from the declarations that also give the codec.

use crate::{assert_current, schema};
use quorate::state::encoding::{Field, Layout};
use std::fmt::Write;

const INTRODUCTION: &str = "# Layouts

<!-- Generated from the declarations in src/. Rewrite it with: UPDATE_DOCS=1 cargo test --test spec -->

A frame's body is one [`Message`](#message). Fields are listed in their order on the wire, and tags are decimal.
[Encoding](encoding.md) defines records, unions and the types in lower case.

## Other names

| Name | Encoded as | Meaning |
|---|---|---|
";

fn cell(doc: &str) -> String {
    doc.trim().replace('|', "\\|")
}

fn inline(field: &Field) -> String {
    let meaning = if field.doc.is_empty() { String::new() } else { format!(". {}", cell(field.doc)) };
    format!("`{}`: {}{meaning}", field.name, field.type_name)
}

fn page() -> Result<String, std::fmt::Error> {
    let (mut aliases, mut rest) = (String::from(INTRODUCTION), String::new());
    for (name, doc, layout) in &schema().types {
        let heading = |kind| format!("\n## {name}\n\nA {kind}.{doc}\n\n");
        match layout {
            Layout::Alias(other) => writeln!(aliases, "| {name} | {other} | {} |", cell(doc))?,
            Layout::Record(fields) => {
                writeln!(rest, "{}| Field | Type | Meaning |\n|---|---|---|", heading("record"))?;
                for field in fields {
                    writeln!(rest, "| `{}` | {} | {} |", field.name, field.type_name, cell(field.doc))?;
                }
            }
            Layout::Union(variants) => {
                writeln!(rest, "{}| Tag | Variant | Fields | Meaning |\n|---|---|---|---|", heading("union"))?;
                for variant in variants {
                    let fields = variant.fields.iter().map(inline).collect::<Vec<_>>().join("<br>");
                    writeln!(rest, "| {} | `{}` | {fields} | {} |", variant.tag, variant.name, cell(variant.doc))?;
                }
            }
        }
    }
    Ok(aliases + &rest)
}

#[test]
fn the_page_of_layouts_is_current() {
    assert_current("layouts.md", &page().unwrap());
}
