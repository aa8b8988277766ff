//! What requests may take: each alone, and all together.

use super::problem::Problem;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, StatusCode};
use axum::response::Response;
use futures_util::StreamExt;
use hyper::body::Incoming;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The request line and the headers. It has room for the longest key with every byte escaped.
pub const HEAD_BYTES: usize = 32 << 10;
/// For a request's head, for its body, and for a reader that has stopped.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const LONGEST_WAIT: Duration = Duration::from_secs(300);
const BODY_MIB: usize = 1;
/// The largest transaction, in Base64.
const TRANSACTION_MIB: usize = 16;
/// All bodies in memory, coming and going.
const BUFFERED_MIB: usize = 256;
/// A body up to this size is not counted, so that large ones can't crowd out renewals and small writes.
const SMALL_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: u64 = 8192;

pub type Permit = OwnedSemaphorePermit;

pub struct Bounds {
    pub connections: usize,
    streams: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

impl Bounds {
    /// Takes an eighth of the process's descriptors at most, so that HTTP can't starve the cluster of them.
    pub fn new() -> Self {
        let share = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |descriptors| descriptors / 8);
        let connections = share.clamp(16, MAX_CONNECTIONS) as usize;
        let [streams, bytes] = [connections / 2, BUFFERED_MIB << 20].map(|size| Arc::new(Semaphore::new(size)));
        Self { connections, streams, bytes }
    }

    /// Room for a stream or a wait. They get half of the connections, so that others can still come.
    pub fn stream(&self) -> Result<Permit, Problem> {
        self.streams.clone().try_acquire_owned().map_err(|_| Problem::busy("streams and waits", self.connections / 2))
    }

    /// Reads the whole body. The permits stand for its memory.
    pub async fn receive(&self, request: Request<Incoming>) -> Result<(Request<Body>, Option<Permit>), Problem> {
        if request.body().is_end_stream() {
            return Ok((request.map(|_| Body::empty()), None));
        }
        let (head, body) = request.into_parts();
        let limit = if head.uri.path() == "/_txn" { TRANSACTION_MIB } else { BODY_MIB };
        let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", format!("the body took over {PATIENCE:?}"));
        let (bytes, permit) = tokio::time::timeout(PATIENCE, self.read(body, limit)).await.map_err(late)??;
        Ok((Request::from_parts(head, bytes.into()), permit))
    }

    async fn read(&self, body: Incoming, limit_mib: usize) -> Result<(Vec<u8>, Option<Permit>), Problem> {
        let check = |size: u64| {
            let limit = limit_mib << 20;
            let why = || format!("the body has {size} bytes or more; the limit is {limit} ({limit_mib} MiB)");
            if size > limit as u64 { Err(Problem::too_large(why())) } else { Ok(()) }
        };
        check(body.size_hint().lower())?;
        let (mut chunks, mut bytes, mut held) = (Body::new(body).into_data_stream(), Vec::new(), None::<Permit>);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Problem::invalid(format!("can't read the body: {error}")))?;
            check((bytes.len() + chunk.len()) as u64)?;
            bytes.extend_from_slice(&chunk);
            // Only what has arrived counts, so a promise of a large body takes nothing from others.
            if bytes.len() > SMALL_BYTES {
                let mut permit = self.reserve(chunk.len())?;
                held.into_iter().for_each(|held| permit.merge(held));
                held = Some(permit);
            }
        }
        Ok((bytes, held))
    }

    /// Counts a read's answer until its last byte has been sent, or refuses it if slow readers hold too much.
    pub async fn charge(&self, response: Response) -> Result<Response, Problem> {
        let size = response.body().size_hint().exact().unwrap_or(0) as usize;
        if size <= SMALL_BYTES {
            return Ok(response);
        }
        let (_permit, (head, body)) = (self.reserve(size.min(BUFFERED_MIB << 19))?, response.into_parts());
        let bytes = axum::body::to_bytes(body, size).await.map_err(Problem::internal)?;
        Ok(Response::from_parts(head, Bytes::from_owner(Charged { bytes, _permit }).into()))
    }

    fn reserve(&self, bytes: usize) -> Result<Permit, Problem> {
        let permit = self.bytes.clone().try_acquire_many_owned(bytes as u32);
        permit.map_err(|_| Problem::busy("MiB of bodies in memory", BUFFERED_MIB))
    }
}

struct Charged {
    bytes: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
