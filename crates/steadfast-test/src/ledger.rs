//! The record of what arrived and what ran.

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, Version, request::Parts};
use http_body::Frame;
use tokio::{sync::Notify, time::Instant};

use crate::lock;

/// One request, as far as it has been received.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    /// Its place in the order of arrival, from 0.
    pub index: usize,
    /// When its head arrived, on tokio's clock.
    pub at: Instant,
    /// The request method.
    pub method: Method,
    /// The request target. Over HTTP/1.1 this is normally just the path and query.
    pub uri: Uri,
    /// The HTTP version.
    pub version: Version,
    /// The request headers.
    pub headers: HeaderMap,
    /// The body bytes that have been read.
    pub body: Bytes,
    /// The request trailers; empty if there were none.
    pub trailers: HeaderMap,
    /// Whether the body reached a clean end. False if it broke off, is still coming or was left unread.
    pub complete: bool,
    /// Whether the request [counts as having run](crate::Reply#did-it-run).
    pub ran: bool,
}

/// What a [`Server`](crate::Server) or [`Mock`](crate::Mock) has really seen. Clones share one record.
///
/// A request is entered when its head arrives and marked as run before its reply starts, so a caller that
/// has its answer can assert at once. Otherwise use [`wait_until`](Self::wait_until).
#[derive(Clone)]
pub struct Ledger(Arc<Shared>);

#[derive(Default)]
struct Shared {
    arrived: AtomicUsize,
    ran: AtomicUsize,
    body_bytes: AtomicU64,
    connections: AtomicUsize,
    open_connections: AtomicUsize,
    counts_only: AtomicBool,
    entries: Mutex<Vec<Arc<Mutex<Entry>>>>,
    changed: Notify,
}

struct Entry {
    request: Received,
    /// The body, joined only when somebody looks.
    chunks: Vec<Bytes>,
}

impl Entry {
    fn snapshot(&self) -> Received {
        Received { body: self.chunks.concat().into(), ..self.request.clone() }
    }
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// How many request heads have arrived.
    pub fn arrived(&self) -> usize {
        self.0.arrived.load(SeqCst)
    }

    /// How many requests [count as having run](crate::Reply#did-it-run).
    pub fn ran(&self) -> usize {
        self.0.ran.load(SeqCst)
    }

    /// How many request body bytes have been read, over all requests.
    pub fn body_bytes(&self) -> u64 {
        self.0.body_bytes.load(SeqCst)
    }

    /// How many connections have been accepted. Always 0 for a mock.
    pub fn connections(&self) -> usize {
        self.0.connections.load(SeqCst)
    }

    /// How many of the accepted connections are still open.
    pub fn open_connections(&self) -> usize {
        self.0.open_connections.load(SeqCst)
    }

    /// A copy of every kept request, in order of arrival.
    pub fn requests(&self) -> Vec<Received> {
        let mut requests: Vec<_> = lock(&self.0.entries).iter().map(|entry| lock(entry).snapshot()).collect();
        requests.sort_by_key(|request| request.index);
        requests
    }

    /// Sets whether requests that arrive from now on are kept, which they are by default.
    ///
    /// Turn it off for load runs and huge uploads. The counts go on either way.
    pub fn keep_requests(&self, keep: bool) {
        self.0.counts_only.store(!keep, SeqCst);
    }

    /// Waits until the condition holds, checking it whenever the ledger changes. There is no time limit.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if condition(self) {
                return;
            }
            changed.await;
        }
    }

    /// Enters a request. `for_script` holds its details for a closure even if the ledger will not keep them.
    pub(crate) fn enter(&self, head: Parts, for_script: bool) -> Recorder {
        let index = self.0.arrived.fetch_add(1, SeqCst);
        let kept = !self.0.counts_only.load(SeqCst);
        let entry = (kept || for_script).then(|| {
            let request = Received {
                index,
                at: Instant::now(),
                method: head.method,
                uri: head.uri,
                version: head.version,
                headers: head.headers,
                body: Bytes::new(),
                trailers: HeaderMap::new(),
                complete: false,
                ran: false,
            };
            Arc::new(Mutex::new(Entry { request, chunks: Vec::new() }))
        });
        if kept {
            lock(&self.0.entries).extend(entry.clone());
        }
        self.0.changed.notify_waiters();
        Recorder { ledger: self.clone(), index, entry, kept }
    }

    pub(crate) fn open_connection(&self) -> OpenConnection {
        self.0.open_connections.fetch_add(1, SeqCst);
        self.0.connections.fetch_add(1, SeqCst);
        self.0.changed.notify_waiters();
        OpenConnection(self.clone())
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger")
            .field("arrived", &self.arrived())
            .field("ran", &self.ran())
            .field("connections", &self.connections())
            .field("open_connections", &self.open_connections())
            .finish_non_exhaustive()
    }
}

/// Writes one request's progress to the ledger.
pub(crate) struct Recorder {
    ledger: Ledger,
    pub(crate) index: usize,
    entry: Option<Arc<Mutex<Entry>>>,
    kept: bool,
}

impl Recorder {
    /// Shows the request to a script, once. From then on it is held only if the ledger keeps it.
    pub(crate) fn show(&mut self) -> Received {
        let entry = if self.kept { self.entry.clone() } else { self.entry.take() };
        lock(&entry.expect("a request is held until its script has seen it")).snapshot()
    }

    pub(crate) fn frame(&self, frame: &Frame<Bytes>) {
        let length = frame.data_ref().map_or(0, Bytes::len);
        self.ledger.0.body_bytes.fetch_add(length as u64, SeqCst);
        self.update(|entry| {
            entry.chunks.extend(frame.data_ref().cloned());
            entry.request.trailers.extend(frame.trailers_ref().cloned().unwrap_or_default());
        });
    }

    pub(crate) fn complete(&self) {
        self.update(|entry| entry.request.complete = true);
    }

    pub(crate) fn ran(&self) {
        // The entry goes first, so that whoever sees the count also sees the mark.
        self.update(|entry| entry.request.ran = true);
        self.ledger.0.ran.fetch_add(1, SeqCst);
        self.ledger.0.changed.notify_waiters();
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = &self.entry {
            change(&mut lock(entry));
        }
        self.ledger.0.changed.notify_waiters();
    }
}

/// Counts as an open connection until dropped.
pub(crate) struct OpenConnection(Ledger);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        let shared = &self.0.0;
        shared.open_connections.fetch_sub(1, SeqCst);
        shared.changed.notify_waiters();
    }
}
