//! The `file` provider.

use std::fs;

use tempfile::NamedTempFile;

use crate::rig::{Outcome, Rig, round};

fn read(contents: impl AsRef<[u8]>) -> Outcome {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    Rig::of("file").set("discovery.seed_file", file.path().to_str().unwrap()).round()
}

#[test]
fn a_file_as_people_save_it_gives_what_the_clean_one_does() {
    for contents in [
        &b"127.0.0.2\n127.0.0.3:9300-9301\n[::1]:9300\n"[..],
        b"\xef\xbb\xbf  127.0.0.2\t\r\n\r\n   # indented\r\n127.0.0.3:9300-9301 # caf\xe9\r\n\xc2\xa0[::1]:9300 ",
        b"127.0.0.2\r127.0.0.3:9300-9301\r[::1]:9300\r",
        b"\"127.0.0.2\", '127.0.0.3:9300-9301',\n\xef\xbb\xbf[::1]:9300",
    ] {
        read(contents).assert(&["127.0.0.2:4747", "127.0.0.3:9300", "127.0.0.3:9301", "[::1]:9300"], &[]);
    }
}

#[test]
fn a_bad_line_is_reported_by_number_and_the_others_are_used() {
    let outcome = read("127.0.0.2\r\n\r\n# comment\r\n::1\r\n127.0.0.3\r\n127.0.0.4:\u{1b}[2J\r\n");
    outcome.assert(&["127.0.0.2:4747", "127.0.0.3:4747"], &["line 4: \"::1\" is not", "line 6: "]);
    assert!(!outcome.problems.concat().contains(char::is_control));
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    read("\u{feff}127.0.0.2".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).assert(&[], &["UTF-16"]);
    read("# nobody yet\n").assert(&[], &["lists no hosts"]);
    read("127.0.0.2\n".repeat(10_001)).assert(&[], &["limit of 10000"]);
    read("#".repeat((1 << 20) + 1)).assert(&[], &["limit of 1 MiB"]);
    Rig::of("file").assert_refused("`discovery.seed_file` is needed");
}

#[test]
fn the_file_may_be_missing_and_is_read_again_every_round() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hosts.txt");
    let lookup = Rig::of("file").set("discovery.seed_file", path.to_str().unwrap()).hosts(&["127.0.0.1"]).start();
    round(&lookup).assert(&["127.0.0.1:4747"], &["cannot read"]);
    for host in ["127.0.0.2:1", "127.0.0.3:1"] {
        fs::write(&path, host).unwrap();
        round(&lookup).assert(&["127.0.0.1:4747", host], &[]);
    }
}
