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

use crate::app::{App, Counted, Phase};

/// Beyond the limit, so that probes still get an answer and other clients a reason.
const SURPLUS_CONNECTIONS: usize = 64;
const SURPLUS_PATIENCE: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Closing a socket with unread input resets it, which can destroy a refusal before the client has read it.
pub const LINGER: Duration = Duration::from_secs(1);

/// On the requests of a connection beyond the limit.
#[derive(Clone, Copy)]
pub struct Surplus;

pub struct Socket {
    stream: TcpStream,
    pub peer: IpAddr,
    pub is_surplus: bool,
    patience: Duration,
    /// While a write makes no progress.
    stall: Option<Pin<Box<Sleep>>>,
    linger: Option<Pin<Box<Sleep>>>,
    _counted: Counted,
}

pub fn accept<F: Future<Output = ()> + Send + 'static>(
    app: &Arc<App>,
    listener: std::net::TcpListener,
    serve: impl Fn(Arc<App>, Socket) -> F + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // The standard library's backlog is 128, which a burst overflows.
    socket2::SockRef::from(&listener).listen(4096)?;
    let (app, listener) = (app.clone(), TcpListener::from_std(listener)?);
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = app.until(Phase::Closing) => return,
            };
            match accepted {
                Ok((stream, peer)) => {
                    _ = Socket::new(&app, stream, peer.ip())
                        .map(|socket| tokio::spawn(serve(app.clone(), socket)))
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Ok(())
}

pub async fn serve_http(app: Arc<App>, socket: Socket, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(socket.patience)
        .max_header_size(MAX_HEAD_BYTES);
    http.keep_alive(!socket.is_surplus);
    let routes = if socket.is_surplus {
        routes.layer(Extension(Surplus))
    } else {
        routes
    };
    let mut connection = pin!(
        http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
            .with_upgrades()
    );
    tokio::select! {
        _ = &mut connection => return,
        () = app.until(Phase::Closing) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

impl Socket {
    fn new(app: &App, stream: TcpStream, peer: IpAddr) -> Option<Self> {
        let surplus = app
            .connections
            .total()
            .checked_sub(app.settings.max_connections);
        // Without this a small first chunk can wait for an acknowledgement.
        let _ = stream.set_nodelay(true);
        // Or the kernel would take minutes of audio for a client that is not reading, and hide a slow one's progress.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
        surplus
            .is_none_or(|surplus| surplus < SURPLUS_CONNECTIONS)
            .then(|| Self {
                stream,
                // A listener on `[::]` sees an IPv4 client under a mapped address.
                peer: peer.to_canonical(),
                is_surplus: surplus.is_some(),
                patience: if surplus.is_some() {
                    SURPLUS_PATIENCE
                } else {
                    app.settings.client_timeout
                },
                stall: None,
                linger: None,
                _counted: app.connections.add(1),
            })
    }

    fn watch(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        ready!(
            self.stall
                .get_or_insert_with(|| Box::pin(sleep(self.patience)))
                .as_mut()
                .poll(context)
        );
        tracing::info!(
            "a client read nothing for {} s, and is cut off",
            self.patience.as_secs()
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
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
        self.watch(context, written)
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
        let (linger, mut discarded) = (
            linger.get_or_insert_with(|| Box::pin(sleep(LINGER))),
            [0; 16 << 10],
        );
        while linger.as_mut().poll(context).is_pending() {
            let mut buffer = ReadBuf::new(&mut discarded);
            if ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer)).is_err()
                || buffer.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
