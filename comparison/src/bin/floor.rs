//! The least that a replicated write, a fan-out and a crowd's joins can cost here: sockets and syncs, no logic.
//! Usage: floor DIR. Prints one JSON object.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs::File, thread};

const RECORD: usize = 300;
const ROUNDS: usize = 4000;
const PACED_ROUNDS: usize = 2000;
const PACE: Duration = Duration::from_millis(1);

fn pair(listener: &TcpListener) -> (TcpStream, TcpStream) {
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = listener.accept().unwrap().0;
    near.set_nodelay(true).unwrap();
    far.set_nodelay(true).unwrap();
    (near, far)
}

/// The median and the 99th percentile, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64() * 1e3)
}

/// A caller, a leader, and the two logs of a quorum, which sync side by side. Gives the function that makes one write.
fn replicated_log(listener: &TcpListener, dir: &str, rounds: usize) -> impl FnMut() + use<> {
    let (synced, acks) = mpsc::channel();
    let mut voters = Vec::new();
    for i in 0..2 {
        let log = File::create(format!("{dir}/floor-{i}")).unwrap();
        for page in 0..rounds * RECORD / 4096 + 1 {
            log.write_all_at(&[0; 4096], page as u64 * 4096).unwrap();
        }
        log.sync_all().unwrap();
        let ((near, mut far), synced) = (pair(listener), synced.clone());
        voters.push(near);
        thread::spawn(move || {
            let mut record = [0; RECORD];
            for round in 0.. {
                let Ok(()) = far.read_exact(&mut record) else { return };
                log.write_all_at(&record, (round * RECORD) as u64).unwrap();
                log.sync_data().unwrap();
                let _ = synced.send(());
            }
        });
    }
    let (mut caller, mut leader) = pair(listener);
    thread::spawn(move || {
        let mut record = [0; RECORD];
        while leader.read_exact(&mut record).is_ok() {
            voters.iter_mut().for_each(|voter| voter.write_all(&record).unwrap());
            acks.iter().nth(1);
            leader.write_all(&[1]).unwrap();
        }
    });
    move || {
        caller.write_all(&[1; RECORD]).unwrap();
        caller.read_exact(&mut [0]).unwrap();
    }
}

fn one_writer(mut write: impl FnMut()) -> [f64; 2] {
    let round = |_| {
        let start = Instant::now();
        write();
        start.elapsed()
    };
    percentiles((0..ROUNDS).map(round).collect())
}

/// As in the load generator, another thread keeps the pace, and a write is timed from when it was due. All that are
/// overdue go as one.
fn paced_writer(mut write: impl FnMut()) -> [f64; 2] {
    let (start, (due, plan)) = (Instant::now(), mpsc::channel());
    thread::spawn(move || {
        for time in (0..PACED_ROUNDS as u32).map(|turn| start + PACE * turn) {
            thread::sleep(time.saturating_duration_since(Instant::now()));
            due.send(time).unwrap();
        }
    });
    let round = |first: Instant| {
        let batch: Vec<_> = [first].into_iter().chain(plan.try_iter()).collect();
        write();
        batch.into_iter().map(|planned| planned.elapsed())
    };
    percentiles(plan.iter().flat_map(round).collect())
}

/// One thread writes to 1,000 sockets while another reads them.
fn fan_out(listener: &TcpListener) -> [f64; 2] {
    let (mut senders, mut receivers): (Vec<_>, Vec<_>) = (0..1000).map(|_| pair(listener)).unzip();
    let round = |_| {
        thread::sleep(Duration::from_millis(50));
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| senders.iter_mut().for_each(|s| s.write_all(&[1; RECORD]).unwrap()));
            receivers.iter_mut().for_each(|r| r.read_exact(&mut [0; RECORD]).unwrap());
        });
        start.elapsed()
    };
    percentiles((0..15).map(round).collect())
}

/// One thread opens 1,000 connections and asks once on each, while another answers.
fn joins(listener: &TcpListener) -> [f64; 2] {
    let ask = |socket: &mut TcpStream| socket.write_all(&[1; RECORD]).unwrap();
    let hear = |socket: &mut TcpStream| socket.read_exact(&mut [0; RECORD]).unwrap();
    let round = |_| {
        let start = Instant::now();
        thread::scope(|scope| {
            let answer = |mut socket| {
                hear(&mut socket);
                ask(&mut socket);
                socket
            };
            let server = scope.spawn(move || listener.incoming().take(1000).map(|it| answer(it.unwrap())).collect());
            let dial = |_| {
                let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                ask(&mut socket);
                socket
            };
            let mut members: Vec<_> = (0..1000).map(dial).collect();
            members.iter_mut().for_each(hear);
            let _accepted: Vec<_> = server.join().unwrap();
            start.elapsed()
        })
    };
    percentiles((0..7).map(round).collect())
}

fn main() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dir = std::env::args().nth(1).expect("a directory");
    let [p50, p99] = one_writer(replicated_log(&listener, &dir, ROUNDS));
    let [paced_p50, paced_p99] = paced_writer(replicated_log(&listener, &dir, PACED_ROUNDS));
    let [fanout, _] = fan_out(&listener);
    // SAFETY: it only lengthens the queue of a socket that is open.
    unsafe { libc::listen(listener.as_raw_fd(), 1024) };
    let [joins, _] = joins(&listener);
    print!(r#"{{"floor p50":{p50},"floor p99":{p99},"floor paced p50":{paced_p50},"floor paced p99":{paced_p99},"#);
    println!(r#""floor fanout":{fanout},"floor join1000":{joins}}}"#);
}
