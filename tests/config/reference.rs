use std::{env, fs};

use quorate::{
    config::Config,
    state::settings::{Spec, TABLE, catalogue},
};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARK: &str = "<!-- Generated from here on: UPDATE_DOCS=1 cargo test --test config reference -->\n";

fn row(spec: &Spec) -> String {
    let mut kind = spec.kind().replace(" | ", ", ");
    kind.extend(spec.bounds.map(|(least, greatest)| format!(", {least} to {greatest}")));
    let default = if spec.default.is_empty() { String::new() } else { format!("`{}`", spec.default) };
    let mut help = spec.help.to_owned();
    help.extend(spec.spellings.iter().map(|spelling| format!(" Also `{spelling}`.")));
    help.extend(spec.secret.then_some(" **Secret.**"));
    help.extend(spec.dynamic.then_some(" **Dynamic.**"));
    format!("| `{}` | {kind} | {default} | {} |\n", spec.name, help.replace('|', "\\|"))
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let mut current = page.split_once(MARK).unwrap().0.to_owned() + MARK;
    for section in TABLE.0 {
        current += &format!("\n## {}\n\n| Setting | Type | Default | Meaning |\n|---|---|---|---|\n", section.title);
        current.extend(section.specs.iter().copied().map(row));
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date. {MARK}");
    }
}

#[test]
fn the_help_text_has_every_setting() {
    let help = Config::help_text();
    assert!(catalogue().all(|spec| help.contains(&format!("  {}={}", spec.name, spec.default))));
}

#[test]
#[cfg(feature = "yaml")]
fn the_manual_s_config_files_load() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for page in [include_str!("../../docs/settings.md"), include_str!("../../docs/discovery.md")] {
        assert!(page.contains("```yaml"));
        for block in page.split("```").filter_map(|block| block.strip_prefix("yaml\n")) {
            fs::write(&file, block).unwrap();
            let loaded = Config::load(Some(file.path()), [("POD_NAME".into(), "a".into())], &[]);
            assert!(loaded.is_ok(), "{block}{loaded:?}");
        }
    }
}
