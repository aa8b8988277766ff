//! `quorate decode`.

use crate::examples::request;
use crate::{frame, frame_of, hex, spec_path, trace};
use quorate::wire::{HELLO, Message, Operation};
use std::fs;
use std::process::Command;

/// The exit code, standard output and standard error.
fn run(options: &[&str], contents: impl AsRef<[u8]>) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_quorate")).args(options).arg("decode").arg(file.path()).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn printed(contents: impl AsRef<[u8]>) -> String {
    let (code, output, errors) = run(&[], contents);
    assert_eq!((code, errors.as_str()), (0, ""));
    output
}

#[test]
fn every_trace_is_printed_message_by_message() {
    for (name, lines) in trace::all() {
        let output = printed(fs::read(spec_path("traces").join(&name)).unwrap());
        let rows: Vec<_> = output.lines().filter(|row| !row.starts_with(' ')).collect();
        assert_eq!(rows.len(), lines.len(), "{name}");
        for (row, line) in rows.iter().zip(lines) {
            let words: Vec<_> = row.split([' ', '(']).take(3).collect();
            let variant = line.message().as_ref().map_or("Hello", Message::variant);
            assert_eq!(words, [line.connection.as_str(), if line.from_dialler { ">" } else { "<" }, variant]);
        }
    }
}

#[test]
fn the_changes_in_diffs_and_snapshots_are_shown() {
    for (name, change) in [("diff", "Put { key: \"key\""), ("snapshot", "Put {"), ("server-leave", "MemberRemoved")] {
        let output = printed(fs::read(spec_path(&format!("traces/{name}.trace"))).unwrap());
        assert!(output.contains(&format!("\n    {change}")), "{name}");
    }
}

#[test]
fn raw_bytes_are_printed_as_text_or_json() {
    let stream = [HELLO.to_vec(), frame_of(&[99, 0]), frame(&Message::Unsubscribe { id: 3 })].concat();
    assert_eq!(printed(&stream), "Hello\nUnknown: a message of a later version\nUnsubscribe { id: 3 }\n");
    let (_, json, _) = run(&["--json"], &stream);
    let last: serde_json::Value = serde_json::from_str(json.lines().last().unwrap()).unwrap();
    assert_eq!(last["type"], "Unsubscribe");
}

#[test]
fn a_trace_may_be_typed_loosely() {
    let ping = hex(&frame(&Message::Ping)).to_uppercase();
    let (start, end) = ping.split_at(14);
    let typed = format!("\u{feff}# by hand\r\n\r\n  x >\t00004747 {start} \r\nx < 0000 4747\r\nx > {end} # the rest");
    assert_eq!(printed(typed), "x > Hello\nx < Hello\nx > Ping\n");
}

#[test]
fn text_cannot_steer_the_terminal() {
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\u{7}";
    let send = Operation::Send { topic: format!("{hostile}\n").into(), payload: hostile.as_bytes().into() };
    let output = printed(format!("{hostile} > {} {}", hex(&HELLO), hex(&frame(&request(1, send, None)))));
    assert_eq!(output.lines().count(), 2);
    assert!(output.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{output:?}");
}

#[test]
fn a_fault_is_named_after_all_that_came_before_it() {
    let start = format!("x > {} {}\n", hex(&HELLO), hex(&frame(&Message::Ping)));
    let cases = [
        ("x > 00 00 00 02 00 00 00 00 10 00", "line 2: at byte 14 of the stream: a frame's checksum is wrong"),
        ("x > ff ff ff ff", "over the limit"),
        ("x > 00 00 00", "the stream x > ends 3 bytes into a frame"),
        ("x > 0", "line 2: the bytes must be pairs of hex digits"),
        ("x > é0", "line 2: the bytes must be pairs of hex digits"),
        ("y < 48 54 54 50", "this is an HTTP port"),
        ("GET / HTTP/1.1", "line 2: expected `CONNECTION > HEX`"),
    ];
    for (line, expected) in cases {
        let (code, output, errors) = run(&[], format!("{start}{line}"));
        assert_eq!((code, output.as_str()), (1, "x > Hello\nx > Ping\n"));
        assert!(errors.contains(expected), "{errors}");
    }
    assert!(run(&[], "").2.contains("it holds no bytes"));
}
