//! The store. A write goes to its shard's primary, which acknowledges it once every other copy has it on disk or has been
//! marked stale. Servers talk in lines of text, one request to a connection.

use quorate::routing::{CopyId, IndexSettings, Order, Primary, ShardId, Source, Start};
use quorate::{Cluster, ErrorKind, Member, Server};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const INDEX: &str = "store";
/// The attribute that says where a server's store listens.
const ADDRESS: &str = "store_address";
const MAX_REQUEST: u64 = 64 << 10;

struct Store {
    cluster: Cluster,
    folder: PathBuf,
    copies: Mutex<HashMap<ShardId, Arc<Mutex<Copy>>>>,
}

/// One copy of one shard. Its file is named by its id, and has a line for each write: `TERM NUMBER KEY VALUE`.
struct Copy {
    id: CopyId,
    file: File,
    /// Each key's latest line, and that line's term and number.
    lines: HashMap<String, ((u64, u64), String)>,
    /// The highest primary term that it knows of, and the number of its own last write as primary.
    term: u64,
    number: u64,
    primary: Option<Primary>,
}

pub fn put(cluster: &Cluster, key: &str, value: &str) -> Result<()> {
    if key.is_empty() || key.contains(char::is_whitespace) || value.contains('\n') || key.len() + value.len() > 60_000 {
        return Err("a key is one word and a value one line, of up to 60,000 bytes together".into());
    }
    ask_primary(cluster, key, &format!("put {key} {value}")).map(drop)
}

pub fn get(cluster: &Cluster, key: &str) -> Result<Option<String>> {
    let line = ask_primary(cluster, key, &format!("get {key}"))?;
    Ok(line.strip_suffix('\n').and_then(|line| line.splitn(4, ' ').nth(3)).map(String::from))
}

fn ask_primary(cluster: &Cluster, key: &str, request: &str) -> Result<String> {
    retry(Duration::from_secs(30), || {
        let location = cluster.state().locate(INDEX, key).ok_or("the store's index does not exist")?;
        ask(&location.primary.ok_or("the shard has no primary")?, request)
    })
}

/// Runs the store on a server, until that stops.
pub fn start(server: &Server, folder: PathBuf) -> Result<JoinHandle<Result<()>>> {
    let (cluster, listener) = (server.cluster().clone(), TcpListener::bind("127.0.0.1:0")?);
    let address = listener.local_addr()?;
    cluster.set_attribute(ADDRESS, address.to_string()).wait()?;
    match cluster.create_index(INDEX, IndexSettings::new().shards(6).replicas(1)).wait() {
        Err(error) if error.kind() != ErrorKind::Exists => return Err(error.into()),
        _ => fs::create_dir_all(&folder)?,
    }
    let store = Arc::new(Store { cluster, folder, copies: Mutex::default() });
    let (orders, serving) = (server.shards_with(store.stored()?), Arc::downgrade(&store));
    thread::spawn(move || {
        for (store, stream) in listener.incoming().flatten().map_while(|stream| Some((serving.upgrade()?, stream))) {
            thread::spawn(move || store.converse(stream));
        }
    });
    Ok(thread::spawn(move || {
        let result = orders.into_iter().try_for_each(|order| store.obey(order?));
        drop(store);
        // This wakes the listener, which finds the store gone.
        TcpStream::connect(address).ok();
        result
    }))
}

impl Store {
    fn obey(self: &Arc<Self>, order: Order) -> Result<()> {
        match order {
            Order::Start(start) => match self.open(&start) {
                Ok(copy) => {
                    let store = self.clone();
                    thread::spawn(move || match store.recover(&start, &copy) {
                        Ok(()) => start.started(),
                        Err(error) => start.failed(error),
                    });
                }
                Err(error) => start.failed(error),
            },
            Order::Promote(primary) => {
                let copy = self.copy(primary.copy().shard())?;
                let mut copy = copy.lock().unwrap();
                (copy.term, copy.primary) = (primary.term(), Some(primary));
            }
            Order::Demote(primary) => self.copy(primary.copy().shard())?.lock().unwrap().primary = None,
            Order::Stop(copy) => drop(self.copies.lock().unwrap().remove(&copy.shard())),
            Order::Delete(id) => self.delete(id.shard(), None)?,
        }
        Ok(())
    }

    fn open(&self, start: &Start) -> Result<Arc<Mutex<Copy>>> {
        let (id, mut options) = (start.copy().id(), File::options());
        if *start.source() == Source::StaleDisk {
            let stale =
                self.stored()?.into_iter().find(|stored| stored.shard() == id.shard()).ok_or("nothing is stored")?;
            fs::rename(self.path(stale), self.path(id))?;
        }
        let is_new = matches!(start.source(), Source::Empty | Source::Primary { .. });
        let mut file = options.read(true).append(true).create(is_new).open(self.path(id))?;
        // A crash may have cut the last line short.
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        file.set_len(bytes.len() as u64)?;

        let mut copy = Copy { id, file, lines: HashMap::new(), term: 0, number: 0, primary: None };
        String::from_utf8(bytes)?.split_inclusive('\n').try_for_each(|line| copy.remember(line))?;
        let copy = Arc::new(Mutex::new(copy));
        self.copies.lock().unwrap().insert(id.shard(), copy.clone());
        Ok(copy)
    }

    /// The copy is open already, so it also gets the writes that come meanwhile.
    fn recover(&self, start: &Start, copy: &Mutex<Copy>) -> Result<()> {
        if let Source::Primary { server, term } = start.source() {
            let lines = retry(Duration::from_secs(1), || ask(server, &format!("recover {}", start.copy().id())))?;
            let mut copy = copy.lock().unwrap();
            copy.append(&lines)?;
            copy.term = copy.term.max(*term);
        }
        File::open(&self.folder)?.sync_all()?;
        // Unless it has been stopped meanwhile, it takes the place of any older copy.
        let (id, copies) = (start.copy().id(), self.copies.lock().unwrap());
        let is_open = copies.get(&id.shard()).is_some_and(|open| std::ptr::eq(&**open, copy));
        if is_open { Ok(self.delete(id.shard(), Some(id))?) } else { Err("it has been stopped".into()) }
    }

    fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut request = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        BufReader::new((&stream).take(MAX_REQUEST)).read_line(&mut request)?;
        let answer =
            request.strip_suffix('\n').ok_or("the request is cut short".into()).and_then(|line| self.answer(line));
        stream.write_all(answer.map_or_else(|error| error.to_string(), |lines| format!("{lines}.\n")).as_bytes())
    }

    fn answer(&self, request: &str) -> Result<String> {
        let holding = |key| self.copy(self.cluster.state().routing().locate(INDEX, key).ok_or("there is no index")?.id);
        match Vec::from_iter(request.splitn(3, ' '))[..] {
            ["put", key, value] => write(&*holding(key)?, key, value).map(|()| String::new()),
            ["get", key] => {
                let copy = holding(key)?;
                let copy = copy.lock().unwrap();
                let line = copy.lines.get(key).map(|(_, line)| line.clone());
                copy.primary().map(|_| line.unwrap_or_default())
            }
            ["recover", id] => {
                let (id, copy) = (id.parse()?, self.copy(id.parse::<CopyId>()?.shard())?);
                let copy = copy.lock().unwrap();
                copy.primary()?.admit(id)?;
                Ok(copy.lines.values().map(|(_, line)| line.as_str()).collect())
            }
            ["replicate", id, line] => {
                let (id, term): (CopyId, u64) = (id.parse()?, line.split(' ').next().unwrap_or_default().parse()?);
                let copy = self.copy(id.shard())?;
                let mut copy = copy.lock().unwrap();
                if copy.id != id || term < copy.term {
                    return Err("the write is for another copy, or from a deposed primary".into());
                }
                copy.append(&format!("{line}\n")).map(|()| String::new())
            }
            _ => Err("expected put KEY VALUE or get KEY".into()),
        }
    }

    fn copy(&self, shard: ShardId) -> Result<Arc<Mutex<Copy>>> {
        Ok(self.copies.lock().unwrap().get(&shard).ok_or("this server has no copy of the shard")?.clone())
    }

    fn path(&self, id: CopyId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn stored(&self) -> io::Result<Vec<CopyId>> {
        Ok(fs::read_dir(&self.folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    }

    fn delete(&self, shard: ShardId, except: Option<CopyId>) -> io::Result<()> {
        let doomed = self.stored()?.into_iter().filter(|id| id.shard() == shard && Some(*id) != except);
        doomed.map(|id| self.path(id)).try_for_each(fs::remove_file)
    }
}

fn write(copy: &Mutex<Copy>, key: &str, value: &str) -> Result<()> {
    let mut copy = copy.lock().unwrap();
    // This clone of the guard makes a planned move wait for the write.
    let primary = copy.primary()?.clone();
    copy.number += 1;
    let line = format!("{} {} {key} {value}", primary.term(), copy.number);
    copy.append(&format!("{line}\n"))?;
    drop(copy);
    for replica in primary.replicas()? {
        let server = replica.server.ok_or("it has no server".into());
        if let Err(error) = server.and_then(|server| ask(&server, &format!("replicate {} {line}", replica.id))) {
            primary.mark_stale(replica.id, error).wait()?;
        }
    }
    Ok(())
}

impl Copy {
    fn primary(&self) -> Result<&Primary> {
        Ok(self.primary.as_ref().filter(|primary| primary.is_held()).ok_or("this copy is not the primary")?)
    }

    fn append(&mut self, lines: &str) -> Result<()> {
        lines.split_inclusive('\n').try_for_each(|line| self.remember(line))?;
        self.file.write_all(lines.as_bytes())?;
        Ok(self.file.sync_data()?)
    }

    /// Lines may come in any order. For each key, the one with the highest term and number counts.
    fn remember(&mut self, line: &str) -> Result<()> {
        let [term, number, key, _] = Vec::from_iter(line.splitn(4, ' '))[..] else {
            return Err("a line is damaged".into());
        };
        let version = (term.parse()?, number.parse()?);
        self.term = self.term.max(version.0);
        if self.lines.get(key).is_none_or(|(known, _)| *known < version) {
            self.lines.insert(key.into(), (version, line.into()));
        }
        Ok(())
    }
}

/// A good answer is any number of lines, and then one with a dot. Anything else is an error.
fn ask(server: &Member, request: &str) -> Result<String> {
    let address = server.attribute(ADDRESS).ok_or("the server has no store")?.parse()?;
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(1))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(format!("{request}\n").as_bytes())?;
    let answer = io::read_to_string(stream)?;
    let lines = answer.strip_suffix(".\n").filter(|lines| lines.is_empty() || lines.ends_with('\n'));
    lines.map(String::from).ok_or_else(|| format!("{} says {answer:?}", server.name()).into())
}

fn retry<T>(patience: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < patience => thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}
