//! An HTTP server on loopback that records what it is asked.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use crate::rig::Rig;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    headers: HashMap<String, String>,
    /// From the query and from a form.
    fields: HashMap<String, String>,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: String,
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Reply { status, headers: String::new(), body: body.to_string() }
}

impl Reply {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{name}: {value}\r\n"), ..self }
    }
}

pub struct HttpMock {
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl HttpMock {
    pub fn start(answer: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        Self::behind(|stream| stream, answer)
    }

    /// Gives the replies in turn, and the last one from then on.
    pub fn scripted(mut replies: Vec<Reply>) -> Self {
        Self::start(move |_| if replies.len() > 1 { replies.remove(0) } else { replies[0].clone() })
    }

    pub fn behind<S: Read + Write>(
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        mut answer: impl FnMut(&Call) -> Reply + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), calls: Arc::default() };
        let calls = Arc::clone(&mock.calls);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(wrap) {
                let Ok(call) = read_call(&mut stream) else { continue };
                calls.lock().unwrap().push(call.clone());
                let Reply { status, headers, body } = answer(&call);
                let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
                let _ = stream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes());
                let _ = stream.flush();
            }
        });
        mock
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

fn read_call(stream: impl Read) -> io::Result<Call> {
    let mut stream = BufReader::new(stream);
    let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else { panic!("{first}") };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let fields = [query.as_bytes(), &body].into_iter().flat_map(|it| form_urlencoded::parse(it).into_owned()).collect();
    Ok(Call { method: method.into(), path: path.into(), headers, fields })
}

impl Rig {
    /// Points an endpoint at a mock, and lets it be called.
    pub fn at(mut self, key: &str, mock: &HttpMock) -> Self {
        self.mocks.push(mock.address);
        self.set(key, &mock.url())
    }

    /// Points these endpoints at a mock that has nothing.
    pub fn nothing_at(self, keys: &[&str]) -> Self {
        let mock = HttpMock::scripted(vec![reply(404, "")]);
        keys.iter().fold(self, |rig, key| rig.at(key, &mock))
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Names, in a variable, a file with these contents, which lasts as long as `folder`.
    pub fn file(self, variable: &str, folder: &tempfile::TempDir, contents: &str) -> Self {
        let path = folder.path().join(variable);
        std::fs::write(&path, contents).unwrap();
        self.variable(variable, path.to_str().unwrap())
    }
}
