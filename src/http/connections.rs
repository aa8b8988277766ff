//! Accepting connections, what every request passes through, and winding down.

use super::App;
use super::bounds::{HEAD_BYTES, PATIENCE};
use super::origin::Names;
use super::problem::Problem;
use crate::api::server::{Front, Tls, role_of};
use crate::certs::Role;
use axum::Router;
use axum::http::{HeaderName, HeaderValue, Request, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// How long open requests get before the node stops, and again after it has.
const GRACE: Duration = Duration::from_secs(1);
/// How long a refused upload is read and thrown away, since closing on it would destroy the refusal.
const LINGER: Duration = Duration::from_secs(2);
/// The pause after a failed accept, as when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const RESOURCE_POLICY: HeaderName = HeaderName::from_static("cross-origin-resource-policy");

struct Gate {
    app: Arc<App>,
    routes: TowerToHyperService<Router>,
    names: Names,
    tls: Option<Tls>,
}

pub async fn serve(front: Front, app: Arc<App>, routes: Router) -> io::Result<()> {
    let Front { listener, cluster, name, host_names, security, mut closing, mut stopped, .. } = front;
    let names = Names::new(&host_names, &name, listener.local_addr()?.ip(), security.tls.is_some());
    let gate = Arc::new(Gate { app, routes: TowerToHyperService::new(routes), names, tls: security.tls });
    let (listener, mut open) = (TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        gate.app.traffic.connections.set(open.len() as i64);
        tokio::select! {
            _ = &mut closing => break,
            _ = &mut stopped => break,
            Some(_) = open.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if open.len() < gate.app.bounds.connections => {
                    open.spawn(gate.clone().attend(socket));
                }
                Ok((socket, _)) => gate.turn_away(socket),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
        }
    }
    drop(listener);
    gate.app.closing.send_replace(true);
    let mut drain = async || timeout(GRACE, async { while open.join_next().await.is_some() {} }).await.ok();
    drain().await;
    cluster.close().await.ok();
    drain().await;
    Ok(())
}

impl Gate {
    fn turn_away(&self, socket: TcpStream) {
        if self.tls.is_none() {
            refuse(&socket, &Problem::busy("connections", self.app.bounds.connections));
        }
    }

    async fn attend(self: Arc<Self>, mut socket: TcpStream) {
        tune(&socket).ok();
        match &self.tls {
            None => self.converse(&mut socket, Role::Admin).await,
            Some(tls) => {
                let (deadline, mut first) = (tokio::time::Instant::now() + HANDSHAKE_LIMIT, [0]);
                let Ok(Ok(1)) = timeout_at(deadline, socket.peek(&mut first)).await else { return };
                // A request begins with its method, and no TLS record begins with a letter.
                if first[0].is_ascii_uppercase() {
                    refuse(
                        &socket,
                        &Problem::invalid("this port speaks only TLS; use https:// and a client certificate"),
                    );
                } else {
                    let handshake = TlsAcceptor::from(tls.server_config()).accept(&mut socket);
                    let Ok(Ok(stream)) = timeout_at(deadline, handshake).await else { return };
                    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                    let Some(role) = certificate.and_then(|certificate| role_of(certificate).ok()) else { return };
                    self.converse(stream, role).await;
                }
            }
        }
        tokio::select! {
            _ = timeout(LINGER, discard(&socket)) => {}
            () = self.app.closed() => {}
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, role: Role) {
        let service = service_fn(|request: Request<Incoming>| async move {
            let (start, is_read) = (Instant::now(), request.method().is_safe());
            let mut response = self.answer(request, role).await.unwrap_or_else(IntoResponse::into_response);
            self.app.traffic.count(is_read, response.status(), start.elapsed());
            let headers = response.headers_mut();
            headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            headers.insert(RESOURCE_POLICY, HeaderValue::from_static("same-origin"));
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        builder.max_header_size(HEAD_BYTES).max_buf_size(2 * HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            () = self.app.closed() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok();
    }

    async fn answer(&self, request: Request<Incoming>, role: Role) -> Result<Response, Problem> {
        self.names.check(&request)?;
        let is_read = request.method().is_safe();
        let (mut request, _reserved) = self.app.bounds.receive(request).await?;
        request.extensions_mut().insert(role);
        let Ok(response) = self.routes.call(request).await;
        if is_read { self.app.bounds.charge(response).await } else { Ok(response) }
    }
}

/// Answers in plain text, without reading the request.
fn refuse(socket: &TcpStream, problem: &Problem) {
    let body = format!("{}\n", problem.to_json());
    let head = format!("HTTP/1.1 {}\r\ncontent-type: application/json\r\nconnection: close", problem.status);
    let answer = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket2::SockRef::from(socket).send(answer.as_bytes()).ok();
}

/// Has the kernel drop a peer that has vanished, or has stopped reading.
fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = socket2::SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(PATIENCE))?;
    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(PATIENCE))
}

async fn discard(socket: &TcpStream) -> io::Result<()> {
    let mut waste = vec![0; HEAD_BYTES];
    loop {
        socket.readable().await?;
        match socket.try_read(&mut waste) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::yield_now().await,
        }
    }
}
