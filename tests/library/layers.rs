//! The shape of the source: each layer uses only those before it, and the first four are pure.

use std::path::{Path, PathBuf};

const LAYERS: [&str; 9] = ["state", "placement", "wire", "protocol", "storage", "seeds", "runtime", "api", "http"];
const PURE: usize = 4;
const IMPURE: [&str; 10] = [
    "std::fs",
    "std::thread",
    "std::env",
    "std::process",
    "Instant",
    "SystemTime",
    "TcpStream",
    "mio::",
    "getrandom",
    "rand::rng(",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn faults(layer: usize, source: &str) -> Vec<String> {
    let mut forbidden: Vec<String> = LAYERS[layer + 1..].iter().map(|later| format!("crate::{later}::")).collect();
    if layer < PURE {
        forbidden.extend(IMPURE.map(String::from));
    }
    if LAYERS[layer] == "http" {
        forbidden.extend(LAYERS[..7].iter().map(|inner| format!("crate::{inner}::")));
    }
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    forbidden.retain(|word| code.iter().any(|line| line.contains(word)));
    forbidden
}

#[test]
fn each_layer_keeps_to_its_place() {
    let mut found = Vec::new();
    for (layer, name) in LAYERS.iter().enumerate() {
        let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name));
        for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
            let faults = faults(layer, &std::fs::read_to_string(file).unwrap());
            found.extend(faults.iter().map(|word| format!("{} uses {word}", file.display())));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_check_sees_a_layer_out_of_place() {
    assert_eq!(faults(0, "use crate::wire::Message;"), ["crate::wire::"]);
    assert_eq!(faults(3, "let now = Instant::now();"), ["Instant"]);
    assert_eq!(faults(8, "use crate::protocol::Node;"), ["crate::protocol::"]);
    assert!(faults(6, "use crate::wire::Message; Instant::now();").is_empty());
}
