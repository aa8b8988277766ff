//! Printing. Users' text stays text: nothing in it can steer a terminal.

use comfy_table::{Table, presets};
use quorate::state::Printable;
use std::io::Write;

/// Unlike `println!`, this fails quietly once the reader has gone.
pub fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes)?;
    Ok(out.flush()?)
}

pub fn line(mut text: String) -> anyhow::Result<()> {
    if !text.is_empty() {
        text.push('\n');
    }
    bytes(text.as_bytes())
}

pub fn safe(bytes: impl AsRef<[u8]>) -> String {
    Printable(&String::from_utf8_lossy(bytes.as_ref())).to_string()
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows.into_iter().map(|row| row.map(safe)));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}
