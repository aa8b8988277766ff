//! The systems that are driven over HTTP.

use super::Driver;
use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::{net::TcpStream, sync::Mutex};

pub struct Consul(Http);

impl Driver for Consul {
    const MULTIPLEXED: bool = false;
    type Watch = ();

    async fn connect(addr: &str) -> Result<Self> {
        Ok(Self(Http::connect(addr).await?))
    }
    async fn put(&self, key: &str, value: &str) -> Result<()> {
        let reply = self.0.call("PUT", &format!("/v1/kv/{key}"), value).await?;
        ensure!(reply.starts_with("true"), "{reply}");
        Ok(())
    }
    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.0.call("GET", &format!("/v1/kv/{key}?consistent&raw"), "").await.map(String::into_bytes)
    }
}

pub struct QuorateHttp(Http);

impl Driver for QuorateHttp {
    const MULTIPLEXED: bool = false;
    type Watch = ();

    async fn connect(addr: &str) -> Result<Self> {
        Ok(Self(Http::connect(addr).await?))
    }
    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.0.call("PUT", &format!("/_kv/{key}"), value).await.map(drop)
    }
    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.0.call("GET", &format!("/_kv/{key}"), "").await.map(String::into_bytes)
    }
}

/// One keep-alive HTTP/1.1 connection; understands only replies that have a Content-Length.
struct Http(Mutex<BufReader<TcpStream>>);

impl Http {
    async fn connect(addr: &str) -> Result<Self> {
        Ok(Self(Mutex::new(BufReader::new(TcpStream::connect(addr).await?))))
    }

    async fn call(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = self.0.lock().await;
        let headers = format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).await? > 0, "connection closed");
        }
        head.make_ascii_lowercase();
        let length = head.lines().find_map(|l| l.strip_prefix("content-length:")).context("no length")?;
        let mut reply = vec![0; length.trim().parse()?];
        stream.read_exact(&mut reply).await?;
        let reply = String::from_utf8(reply)?;
        ensure!(head.starts_with("http/1.1 200"), "{head}{reply}");
        Ok(reply)
    }
}
