//! The list of settings for `--help`.

use super::Config;
use crate::state::settings::TABLE;

const INDENT: &str = "     ";
const WIDTH: usize = 100;

impl Config {
    /// Every setting with its default and what it does, laid out for a terminal.
    pub fn help_text() -> String {
        let mut lines = Vec::new();
        for section in TABLE.0 {
            lines.push(format!("{} (settings):", section.title));
            for spec in section.specs {
                let value = if spec.default.is_empty() { format!("<{}>", spec.kind()) } else { spec.default.into() };
                lines.push(format!("  {}={value}", spec.name));
                wrap(spec.help, &mut lines);
            }
            lines.push(String::new());
        }
        lines.join("\n")
    }
}

fn wrap(text: &str, lines: &mut Vec<String>) {
    let mut line = INDENT.to_owned();
    for word in text.split_whitespace() {
        if line.len() + word.len() >= WIDTH {
            lines.push(std::mem::replace(&mut line, INDENT.into()));
        }
        line.extend([" ", word]);
    }
    lines.push(line);
}
