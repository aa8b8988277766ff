//! A DNS server on loopback, over UDP and TCP.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use crate::rig::Rig;

const LARGEST_DATAGRAM: usize = 512;

#[derive(Clone)]
pub enum Zone {
    Addresses(Vec<&'static str>),
    Services(Vec<(String, u16)>),
    ServerFailure,
    Silence,
}

pub struct DnsMock {
    address: SocketAddr,
    names: Arc<Mutex<HashMap<String, Zone>>>,
}

impl DnsMock {
    pub fn start() -> Self {
        let both = |_| {
            let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
            Some((TcpListener::bind(udp.local_addr().unwrap()).ok()?, udp))
        };
        let (tcp, udp) = (0..100).find_map(both).unwrap();
        let mock = Self { address: udp.local_addr().unwrap(), names: Arc::default() };
        let (names, tcp_names) = (Arc::clone(&mock.names), Arc::clone(&mock.names));
        thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, from)) = udp.recv_from(&mut query) {
                if let Some(reply) = answer(&names.lock().unwrap(), &query[..length], LARGEST_DATAGRAM) {
                    udp.send_to(&reply, from).unwrap();
                }
            }
        });
        thread::spawn(move || {
            for mut stream in tcp.incoming().flatten() {
                let mut length = [0; 2];
                while stream.read_exact(&mut length).is_ok() {
                    let mut query = vec![0; u16::from_be_bytes(length).into()];
                    stream.read_exact(&mut query).unwrap();
                    let reply = answer(&tcp_names.lock().unwrap(), &query, usize::MAX).unwrap();
                    stream.write_all(&sized(&reply)).unwrap();
                }
            }
        });
        mock
    }

    pub fn put(&self, name: &str, zone: Zone) {
        self.names.lock().unwrap().insert(name.into(), zone);
    }

    pub fn serve(&self, mut rig: Rig) -> Rig {
        rig.mocks.push(self.address);
        rig.set("discovery.dns.servers", &self.address.to_string())
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn answer(names: &HashMap<String, Zone>, query: &[u8], room: usize) -> Option<Vec<u8>> {
    let (mut at, mut labels) = (12, Vec::new());
    while query[at] != 0 {
        let end = at + 1 + usize::from(query[at]);
        labels.push(String::from_utf8_lossy(&query[at + 1..end]).to_lowercase());
        at = end;
    }
    let kind = query[at + 2];
    let address = |text: &&str| match (text.parse().unwrap(), kind) {
        (IpAddr::V4(ip), 1) => Some(ip.octets().to_vec()),
        (IpAddr::V6(ip), 28) => Some(ip.octets().to_vec()),
        _ => None,
    };
    let service = |(target, port): &(String, u16)| {
        let labels = target.split_terminator('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
        [0, 10, 0, 100].into_iter().chain(port.to_be_bytes()).chain(labels).chain([0]).collect()
    };
    let (code, records): (u8, Vec<Vec<u8>>) = match names.get(&labels.join(".")) {
        None => (3, Vec::new()),
        Some(Zone::Silence) => return None,
        Some(Zone::ServerFailure) => (2, Vec::new()),
        Some(Zone::Addresses(addresses)) => (0, addresses.iter().filter_map(address).collect()),
        Some(Zone::Services(targets)) => (0, targets.iter().filter(|_| kind == 33).map(service).collect()),
    };
    let head =
        |flags, count| [&query[..2], &[flags, 0x80 | code, 0, 1, 0, count, 0, 0, 0, 0], &query[12..at + 5]].concat();
    let mut reply = head(0x85, records.len() as u8);
    for record in records {
        // The question's name, the class IN, and an hour to live.
        reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 14, 16]);
        reply.extend(sized(&record));
    }
    Some(if reply.len() <= room { reply } else { head(0x87, 0) })
}
