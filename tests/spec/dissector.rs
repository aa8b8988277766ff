//! The Wireshark dissector: its tables come from the layouts, and tshark must read our frames with it.

use crate::examples::examples;
use crate::trace::Line;
use crate::{assert_current, decode, frame, frame_of, schema, spec_path};
use quorate::state::encoding::{Encode, Field, Layout};
use quorate::wire::{HELLO, Message};
use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

fn tables() -> String {
    let list = |fields: &[Field]| {
        let pairs: Vec<_> = fields.iter().map(|field| format!("{:?}, {:?}", field.name, field.type_name)).collect();
        format!("{{{}}}", pairs.join(", "))
    };
    let [mut aliases, mut records, mut unions] =
        ["aliases", "records", "unions"].map(|it| format!("local {it} = {{\n"));
    for (name, _, layout) in &schema().types {
        match layout {
            Layout::Alias(other) => aliases += &format!("  {name} = {other:?},\n"),
            Layout::Record(fields) => records += &format!("  {name} = {},\n", list(fields)),
            Layout::Union(variants) => {
                let rows =
                    variants.iter().map(|it| format!("    [{}] = {{{:?}, {}}},\n", it.tag, it.name, list(&it.fields)));
                unions += &format!("  {name} = {{\n{}  }},\n", rows.collect::<String>());
            }
        }
    }
    format!("{aliases}}}\n{records}}}\n{unions}}}\n")
}

/// The stored script, with its tables made anew.
fn script() -> String {
    let stored = fs::read_to_string(spec_path("quorate.lua")).unwrap();
    let (head, rest) = stored.split_at(stored.find("local aliases").unwrap());
    format!("{head}{}{}", tables(), &rest[rest.find("--------").unwrap()..])
}

/// The source and destination ports of each line. Each connection has a port of its own.
fn ports(lines: &[Line], listener: u16) -> impl Iterator<Item = (u16, u16)> {
    lines.iter().map(move |line| {
        let dialler = 50_000 + lines.iter().position(|first| first.connection == line.connection).unwrap() as u16;
        if line.from_dialler { (dialler, listener) } else { (listener, dialler) }
    })
}

/// A pcap file of bare IPv4 packets, with each direction's bytes cut into segments of one size.
fn capture(lines: &[Line], listener: u16, segment: usize) -> Vec<u8> {
    let mut streams = BTreeMap::<_, Vec<u8>>::new();
    ports(lines, listener).zip(lines).for_each(|(ports, line)| streams.entry(ports).or_default().extend(&line.bytes));
    let mut file = [0xa1b2_c3d4, 0x0002_0004, 0, 0, 65_535, 101].map(u32::to_be_bytes).concat();
    for ((from, to), stream) in streams {
        for (payload, sequence) in stream.chunks(segment).zip((1..).step_by(segment)) {
            let (size, ports) = (40 + payload.len() as u32, u32::from(from) << 16 | u32::from(to));
            let ip = [0x4500_0000 | size, 0, 0x4006_0000, 0x7f00_0001, 0x7f00_0001];
            let tcp = [ports, sequence, 0, 0x5008_ffff, 0];
            file.extend([0, 0, size, size].into_iter().chain(ip).chain(tcp).flat_map(u32::to_be_bytes));
            file.extend(payload);
        }
    }
    file
}

/// One row of these fields for each packet; or nothing, without tshark.
fn tshark(capture: &[u8], fields: &[&str]) -> Option<Vec<Vec<String>>> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("capture.pcap"), capture).unwrap();
    fs::write(dir.path().join("quorate.lua"), script()).unwrap();
    let mut command = Command::new("tshark");
    // `-n` turns off name look-ups.
    command.args(["-n", "-r", "capture.pcap", "-X", "lua_script:quorate.lua", "-T", "fields"]);
    command.args(fields.iter().flat_map(|field| ["-e", field]));
    let output = match command.current_dir(&dir).env("WIRESHARK_CONFIG_DIR", dir.path()).output() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && env::var_os("CI").is_none() => {
            // Unlike `eprintln!`, this shows even though the test passes.
            std::io::Write::write_all(&mut std::io::stderr(), b"skipped: tshark is not installed\n").unwrap();
            return None;
        }
        output => output.expect("tshark must be installed when CI is set"),
    };
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("Lua"), "{complaints}");
    let rows = String::from_utf8(output.stdout).unwrap();
    Some(rows.lines().map(|row| row.split('\t').map(String::from).collect()).collect())
}

fn one_stream(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Line> {
    let line = |bytes| Line { connection: "only".into(), from_dialler: true, bytes };
    [HELLO.to_vec()].into_iter().chain(frames).map(line).collect()
}

/// All the values in one column, in order.
fn column(rows: &[Vec<String>], index: usize) -> Vec<&str> {
    rows.iter().flat_map(|row| row[index].split(',')).filter(|value| !value.is_empty()).collect()
}

fn assert_same_messages(lines: &[Line], listener: u16, segment: usize) {
    let fields = ["quorate.Message", "_ws.expert.message"];
    let Some(rows) = tshark(&capture(lines, listener, segment), &fields) else { return };
    let mut streams = BTreeMap::<_, Vec<&[u8]>>::new();
    ports(lines, listener).zip(lines).for_each(|(ports, line)| streams.entry(ports).or_default().push(&line.bytes));
    let messages = streams.into_values().flat_map(|pieces| decode(pieces).unwrap());
    assert_eq!(column(&rows, 1), [""; 0]);
    assert_eq!(column(&rows, 0), messages.map(|message| message.to_bytes()[0].to_string()).collect::<Vec<_>>());
}

#[test]
fn the_tables_of_the_dissector_are_current() {
    assert_current("quorate.lua", &script());
}

#[test]
fn tshark_reassembles_frames_however_they_are_cut() {
    let mut frames: Vec<_> = examples().iter().map(|(_, message)| frame(message)).collect();
    assert_same_messages(&one_stream(frames.clone()), 4747, 1);
    frames.push(frame(&crate::codec::hello_lookalike()));
    // On another port the hello gives it away. Here that last frame also starts a segment.
    let before_last = 4 + frames.iter().rev().skip(1).map(Vec::len).sum::<usize>();
    assert_same_messages(&one_stream(frames), 40_000, before_last);
}

#[test]
fn tshark_reads_every_trace() {
    let named = |(name, lines): (String, Vec<Line>)| {
        lines.into_iter().map(move |line| Line { connection: format!("{name} {}", line.connection), ..line })
    };
    assert_same_messages(&crate::trace::all().into_iter().flat_map(named).collect::<Vec<_>>(), 4747, 100);
}

#[test]
fn tshark_shows_the_values_of_fields() {
    let expected = [
        ("quorate.Peer.address", "127.0.0.1:4747"),
        ("quorate.Profile.id", "c1c1c1c1c1c1c1c1"),
        ("quorate.Profile.attributes.key", "zone"),
        ("quorate.Join.lease", "5000000"),
        ("quorate.Report.gauges.value", "1.5"),
        ("quorate.Write.Put.value", "76"),
        ("quorate.Refusal.found", "300"),
        ("quorate.Change.Delete.key", "k,j"),
    ];
    let lines = one_stream(examples().iter().map(|(_, message)| frame(message)));
    let Some(rows) = tshark(&capture(&lines, 4747, 60_000), &expected.map(|(field, _)| field)) else { return };
    assert_eq!(rows, [expected.map(|(_, value)| value)]);
}

#[test]
fn tshark_marks_damage_and_goes_on() {
    let mut flipped = frame(&Message::Ping);
    flipped[5] ^= 1;
    let lines = one_stream([flipped, frame_of(&[12, 1, 1]), frame_of(&[99, 1, 0]), frame(&Message::Pong)]);
    let Some(rows) = tshark(&capture(&lines, 4747, 7), &["_ws.expert.message", "quorate.Message"]) else { return };
    assert_eq!(column(&rows, 0), ["a wrong checksum", "the bytes end too soon"]);
    assert_eq!(column(&rows, 1), ["12", "99", "17"]);
}
