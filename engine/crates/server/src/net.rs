//! Accepts connections, counts them, and ends those whose clients have stopped reading.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};

use crate::app::{App, Phase};
use crate::counter::CounterGuard;

/// Connections that are accepted beyond the limit, so that probes still get an answer and other
/// clients a reason.
const OVER_LIMIT_CONNECTIONS: usize = 64;
const OVER_LIMIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The standard library's backlog is 128, which a burst overflows.
const LISTEN_BACKLOG: i32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long input is discarded before a close. Closing a socket with unread input resets it, which
/// can destroy a refusal before the client has read it.
pub const LINGER: Duration = Duration::from_secs(1);

/// Marks the requests of a connection that is beyond `max_connections`.
#[derive(Clone, Copy)]
pub struct OverConnectionLimit;

/// A client's TCP connection, with a timeout on writes and a lingering close.
pub struct ClientStream {
    stream: TcpStream,
    /// The client's address.
    pub peer: IpAddr,
    /// Whether the server already had `max_connections` when this one was accepted.
    pub is_over_limit: bool,
    time_limit: Duration,
    /// Runs while a write makes no progress.
    write_timer: Option<Pin<Box<Sleep>>>,
    linger: Option<Pin<Box<Sleep>>>,
    _connection: CounterGuard,
}

/// Spawns a task that runs `serve` for each connection, until the server closes.
pub fn accept<F: Future<Output = ()> + Send + 'static>(
    app: &Arc<App>,
    listener: std::net::TcpListener,
    serve: impl Fn(Arc<App>, ClientStream) -> F + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    socket2::SockRef::from(&listener).listen(LISTEN_BACKLOG)?;
    let listener = TcpListener::from_std(listener)?;
    let app = app.clone();
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = app.wait_for_phase(Phase::Closing) => return,
            };
            match accepted {
                Ok((stream, peer)) => {
                    if let Some(socket) = ClientStream::new(&app, stream, peer.ip()) {
                        tokio::spawn(serve(app.clone(), socket));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    });
    Ok(())
}

/// Serves HTTP/1 on one connection, until the client or the server closes it.
pub async fn serve_http(app: Arc<App>, socket: ClientStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(socket.time_limit)
        .max_header_size(MAX_HEAD_BYTES);
    http.keep_alive(!socket.is_over_limit);
    let routes = if socket.is_over_limit {
        routes.layer(Extension(OverConnectionLimit))
    } else {
        routes
    };
    let mut connection = pin!(
        http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
            .with_upgrades()
    );
    tokio::select! {
        _ = &mut connection => return,
        () = app.wait_for_phase(Phase::Closing) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

impl ClientStream {
    /// Returns `None` if there are too many connections even to send a refusal.
    fn new(app: &App, stream: TcpStream, peer: IpAddr) -> Option<Self> {
        let limit = app.settings.max_connections;
        let open_connections = app.connections.total();
        if open_connections >= limit.saturating_add(OVER_LIMIT_CONNECTIONS) {
            return None;
        }
        let is_over_limit = open_connections >= limit;
        let time_limit = if is_over_limit {
            OVER_LIMIT_TIMEOUT
        } else {
            app.settings.client_timeout
        };

        // With Nagle's algorithm, a small first chunk can wait for an acknowledgement.
        let _ = stream.set_nodelay(true);
        // Without a limit on unsent bytes, the kernel would take minutes of audio for a client that
        // is not reading, and would hide a slow client's progress.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
        Some(Self {
            stream,
            // A listener on `[::]` sees an IPv4 client under a mapped address.
            peer: peer.to_canonical(),
            is_over_limit,
            time_limit,
            write_timer: None,
            linger: None,
            _connection: app.connections.add(1),
        })
    }

    /// Passes on the result of a write, or fails if writes have been blocked for too long.
    fn apply_write_timeout(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.write_timer = None;
            return written;
        }
        let timer = self
            .write_timer
            .get_or_insert_with(|| Box::pin(sleep(self.time_limit)));
        ready!(timer.as_mut().poll(context));
        tracing::info!(
            "a client read nothing for {} s, and is cut off",
            self.time_limit.as_secs()
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.apply_write_timeout(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { stream, linger, .. } = &mut *self;
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let linger = linger.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut discarded = [0; 16 << 10];
        while linger.as_mut().poll(context).is_pending() {
            let mut buffer = ReadBuf::new(&mut discarded);
            let result = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
            if result.is_err() || buffer.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
