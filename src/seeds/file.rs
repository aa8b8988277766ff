//! The `file` provider.

use std::{fs::File, io::Read, path::Path};

use super::host::{Entry, Ports};

const LARGEST: u64 = 1 << 20;

pub(super) fn read(path: &Path, usual: &Ports) -> Result<Vec<Entry>, String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)).map_err(|error| {
        format!("cannot read {shown}: {error}; put the file there, or change `discovery.seed_file`")
    })?;
    if bytes.len() as u64 > LARGEST {
        return Err(format!("{shown} is larger than the limit of 1 MiB: list only the master-eligible servers"));
    }
    if bytes.contains(&0) {
        return Err(format!("{shown} is UTF-16, or not text: save it as UTF-8"));
    }
    // Lossy, so that a comment in another encoding does no harm. Files that were joined have several byte-order marks.
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "").replace("\r\n", "\n");
    let mut entries = Vec::new();
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let hosts = line.split('#').next().unwrap_or_default().split(',');
        for host in hosts.map(|host| host.trim().trim_matches(['"', '\''])).filter(|host| !host.is_empty()) {
            let mut entry = Entry::parse("file", host, usual);
            if let Err(why) = &mut entry.host {
                *why = format!("{shown}, line {number}: {why}");
                entry.source = format!("file: line {number}");
            }
            entries.push(entry);
        }
    }
    Ok(entries)
}
