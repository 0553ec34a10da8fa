//! Telling a quiet HTTP/2 connection from a dead one.

use super::dialer::Io;
use crate::env;
use h2::{Ping, PingPong};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A ping follows a silence of this length.
const QUIET: Duration = Duration::from_secs(4);
/// Its answer has so many waits of this length. One long wait would run out while the process or its runtime stood still.
const WAITS: u32 = 4;
const WAIT: Duration = Duration::from_secs(2);
/// `h2` reads all that has arrived. After this many bytes it gives way to those who consume them, so that the rest waits
/// in the kernel and not on the heap.
const TURN: usize = 32 << 10;

pub(super) struct Pulse {
    heard: Mutex<Instant>,
    has_stopped: AtomicBool,
}

impl Pulse {
    pub fn new() -> Self {
        Self { heard: Mutex::new(env::now()), has_stopped: AtomicBool::new(false) }
    }

    fn heard(&self) -> Instant {
        *self.heard.lock()
    }

    pub async fn until_silent(&self, pings: &mut PingPong, on_answer: impl Fn()) {
        loop {
            while let Some(rest) = QUIET.checked_sub(env::now() - self.heard()).filter(|rest| !rest.is_zero()) {
                env::sleep(rest).await;
            }
            let (mut answer, mut heard, mut waits) = (Box::pin(pings.ping(Ping::opaque())), self.heard(), 0);
            loop {
                match env::timeout(WAIT, &mut answer).await {
                    Ok(Ok(_)) => break on_answer(),
                    Ok(Err(_)) => return,
                    // The answer may be behind other bytes.
                    Err(_) if self.heard() > heard => (heard, waits) = (self.heard(), 0),
                    Err(_) if waits + 1 < WAITS => waits += 1,
                    Err(_) => return self.has_stopped.store(true, Relaxed),
                }
            }
        }
    }

    /// Why the connection was given up, if it was for its silence.
    pub fn fault(&self) -> Option<String> {
        self.has_stopped.load(Relaxed).then(|| format!("a ping had no answer for {:?}", WAIT * WAITS))
    }
}

/// A stream that notes when it was last heard from.
pub(super) struct Metered {
    io: TokioIo<Box<dyn Io>>,
    pulse: Arc<Pulse>,
    /// In this turn.
    read: usize,
}

impl Metered {
    pub fn new(io: Box<dyn Io>, pulse: Arc<Pulse>) -> Self {
        Self { io: TokioIo::new(io), pulse, read: 0 }
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        let outcome = if self.read < TURN {
            Pin::new(&mut self.io).poll_read(cx, into)
        } else {
            cx.waker().wake_by_ref();
            Poll::Pending
        };
        self.read += into.filled().len() - before;
        if outcome.is_pending() && std::mem::take(&mut self.read) > 0 {
            *self.pulse.heard.lock() = env::now();
        }
        outcome
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
