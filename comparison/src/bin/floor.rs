//! The least that a replicated write, a fan-out and joins can cost here: sockets and syncs, no logic.
//! Usage: floor DIR. Prints one JSON object.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs::File, thread};

const RECORD: usize = 300;
const ROUNDS: usize = 4000;
const PACED_ROUNDS: usize = 2000;
const PACE: Duration = Duration::from_millis(1);

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn without_delay(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket
}

fn dial(address: SocketAddr) -> TcpStream {
    without_delay(TcpStream::connect(address).unwrap())
}

fn pair(listener: &TcpListener) -> (TcpStream, TcpStream) {
    (dial(listener.local_addr().unwrap()), without_delay(listener.accept().unwrap().0))
}

/// The median and the 99th percentile, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64() * 1e3)
}

/// A leader that serves one caller at a time, and the two logs of a quorum, which sync side by side.
fn replicated_log(dir: &str, rounds: usize) -> SocketAddr {
    let (listener, (synced, acks)) = (listen(), mpsc::channel());
    let mut voters = Vec::new();
    for i in 0..2 {
        let log = File::create(format!("{dir}/floor-{i}")).unwrap();
        for page in 0..rounds * RECORD / 4096 + 1 {
            log.write_all_at(&[0; 4096], page as u64 * 4096).unwrap();
        }
        log.sync_all().unwrap();
        let ((near, mut far), synced) = (pair(&listener), synced.clone());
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
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let mut record = [0; RECORD];
        for mut caller in listener.incoming().map(|socket| without_delay(socket.unwrap())) {
            while caller.read_exact(&mut record).is_ok() {
                voters.iter_mut().for_each(|voter| voter.write_all(&record).unwrap());
                acks.iter().nth(1);
                caller.write_all(&[1]).unwrap();
            }
        }
    });
    address
}

fn write(leader: &mut TcpStream) {
    leader.write_all(&[1; RECORD]).unwrap();
    leader.read_exact(&mut [0]).unwrap();
}

/// Times the rounds, each after a pause. What a round gives is dropped only afterwards.
fn time_rounds<T>(rounds: usize, pause: Duration, mut round: impl FnMut() -> T) -> [f64; 2] {
    let timed = |_| {
        thread::sleep(pause);
        let start = Instant::now();
        let _sockets = round();
        start.elapsed()
    };
    percentiles((0..rounds).map(timed).collect())
}

fn one_writer(mut leader: TcpStream) -> [f64; 2] {
    time_rounds(ROUNDS, Duration::ZERO, || write(&mut leader))
}

/// As in the load generator, another thread keeps the pace, and a write is timed from when it was due. All that are
/// overdue go as one.
fn paced_writer(mut leader: TcpStream) -> [f64; 2] {
    let (start, (due, plan)) = (Instant::now(), mpsc::channel());
    thread::spawn(move || {
        for time in (0..PACED_ROUNDS as u32).map(|turn| start + PACE * turn) {
            thread::sleep(time.saturating_duration_since(Instant::now()));
            due.send(time).unwrap();
        }
    });
    let round = |first: Instant| {
        let batch: Vec<_> = [first].into_iter().chain(plan.try_iter()).collect();
        write(&mut leader);
        batch.into_iter().map(|planned| planned.elapsed())
    };
    percentiles(plan.iter().flat_map(round).collect())
}

/// After a write, one thread writes to 1,000 sockets while another reads them.
fn fan_out(mut leader: TcpStream) -> [f64; 2] {
    let listener = listen();
    let (mut senders, mut receivers): (Vec<_>, Vec<_>) = (0..1000).map(|_| pair(&listener)).unzip();
    time_rounds(15, Duration::from_millis(50), || {
        thread::scope(|scope| {
            scope.spawn(|| {
                write(&mut leader);
                senders.iter_mut().for_each(|s| s.write_all(&[1; RECORD]).unwrap());
            });
            receivers.iter_mut().for_each(|r| r.read_exact(&mut [0; RECORD]).unwrap());
        });
    })
}

/// A new connection, and a write on it.
fn one_join(leader: SocketAddr) -> [f64; 2] {
    time_rounds(50, Duration::from_millis(20), || {
        let mut member = dial(leader);
        write(&mut member);
        member
    })
}

/// One thread opens 1,000 connections and asks once on each, while another answers.
fn joins() -> [f64; 2] {
    let listener = &listen();
    // SAFETY: it only lengthens the queue of a socket that is open.
    unsafe { libc::listen(listener.as_raw_fd(), 1024) };
    let ask = |socket: &mut TcpStream| socket.write_all(&[1; RECORD]).unwrap();
    let hear = |socket: &mut TcpStream| socket.read_exact(&mut [0; RECORD]).unwrap();
    time_rounds(7, Duration::ZERO, || {
        thread::scope(|scope| {
            let answer = |mut socket| {
                hear(&mut socket);
                ask(&mut socket);
                socket
            };
            let server = scope.spawn(move || listener.incoming().take(1000).map(|it| answer(it.unwrap())).collect());
            let join = |_| {
                let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                ask(&mut socket);
                socket
            };
            let mut members: Vec<_> = (0..1000).map(join).collect();
            members.iter_mut().for_each(hear);
            let accepted: Vec<_> = server.join().unwrap();
            (accepted, members)
        })
    })
}

fn main() {
    let dir = std::env::args().nth(1).expect("a directory");
    let [p50, p99] = one_writer(dial(replicated_log(&dir, ROUNDS)));
    let [paced_p50, paced_p99] = paced_writer(dial(replicated_log(&dir, PACED_ROUNDS)));
    let [fanout, _] = fan_out(dial(replicated_log(&dir, ROUNDS)));
    let [join, _] = one_join(replicated_log(&dir, ROUNDS));
    let [joins, _] = joins();
    print!(r#"{{"floor p50":{p50},"floor p99":{p99},"floor paced p50":{paced_p50},"floor paced p99":{paced_p99},"#);
    println!(r#""floor fanout":{fanout},"floor join1":{join},"floor join1000":{joins}}}"#);
}
