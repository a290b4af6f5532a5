//! Everything that a task can wait for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use crate::protocol::{TaskResume, TaskYield};
use crate::{CacheId, Error, Finish, NetworkId, PortId, ProgramId, Result, Rows};

/// What passes between a task and the function that polls it.
#[derive(Default)]
pub(super) struct Exchange {
    /// What the task waits for, until the poll hands it to the host.
    pub yielded: Option<(TaskYield, Vec<Rows>)>,
    /// The host's answer, until the task takes it.
    pub resumed: Option<(TaskResume, Vec<Rows>)>,
    /// The lanes that were dropped since the last poll.
    pub released: Vec<u32>,
    /// The warnings for the client since the last poll.
    pub warnings: Vec<String>,
    lanes_made: u32,
}

/// How the host treats the steps of one call. [`TaskYield::Call`] explains the fields.
#[derive(Clone, Copy, Default)]
pub(super) struct CallOptions {
    pub is_prefix: bool,
    pub provisional: usize,
}

impl CallOptions {
    pub const PREFIX: Self = Self {
        is_prefix: true,
        provisional: 0,
    };
}

/// A task's way to the host: programs, ports, the stage's cache and workers.
///
/// Await one of its futures at a time, and no other. When a request fails or is cancelled, the host
/// drops the task at the `await` where it waits.
pub struct Io(Arc<Mutex<Exchange>>);

/// One sequence's state in this stage: its caches and histories. The host owns it, and frees it
/// after a drop.
pub struct Lane {
    io: Io,
    id: u32,
}

/// What [`Io::receive`] gives.
#[derive(Debug)]
pub enum Received {
    /// The next piece from a text port. It may end anywhere in a sentence.
    Text(String),
    /// One or more rows from any other port. They need not be cut as they were sent.
    Rows(Rows),
    /// The port is empty, and its writer has ended in this way.
    End(Finish),
}

impl Io {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Suspends the task until the host has answered `request`.
    async fn ask(&self, request: TaskYield, rows: Vec<Rows>) -> (TaskResume, Vec<Rows>) {
        {
            let mut exchange = self.exchange();
            assert!(
                exchange.yielded.is_none(),
                "a task may await only one thing at a time"
            );
            exchange.resumed = None;
            exchange.yielded = Some((request, rows));
        }
        std::future::poll_fn(|_| match self.exchange().resumed.take() {
            Some(answer) => Poll::Ready(answer),
            None => Poll::Pending,
        })
        .await
    }

    /// A new sequence, with empty caches and histories of zeros. It costs nothing until it is used.
    pub fn lane(&self) -> Lane {
        let mut exchange = self.exchange();
        exchange.lanes_made += 1;
        Lane {
            io: self.share(),
            id: exchange.lanes_made,
        }
    }

    /// A new sequence that goes on from the present state of `lane`. The two share the full pages
    /// of their KV caches, so this costs little.
    pub async fn fork(&self, lane: &Lane) -> Lane {
        let copy = self.lane();
        let fork = TaskYield::Fork {
            from: lane.id,
            to: copy.id,
        };
        self.ask(fork, vec![]).await;
        copy
    }

    /// Runs a program on one sequence for each lane. Inputs and outputs go sequence by sequence.
    pub(super) async fn call_rows(
        &self,
        program: ProgramId,
        lanes: Vec<u32>,
        inputs: Vec<Rows>,
        options: CallOptions,
    ) -> Vec<Rows> {
        let CallOptions {
            is_prefix,
            provisional,
        } = options;
        let call = TaskYield::Call {
            program,
            lanes,
            is_prefix,
            provisional,
        };
        let (_, outputs) = self.ask(call, inputs).await;
        outputs
    }

    /// Runs an ONNX file on one of the host's workers. Each input comes with its shape, in the
    /// file's order. An output's channels are its last axis.
    pub async fn run(&self, network: NetworkId, inputs: Vec<(Vec<usize>, Rows)>) -> Vec<Rows> {
        let (shapes, rows) = inputs.into_iter().unzip();
        self.ask(TaskYield::Run { network, shapes }, rows).await.1
    }

    /// Offers rows and some lanes' present state to this stage's cache, which drops what was used
    /// longest ago. The key must name all that they depend on.
    pub async fn keep(&self, key: &str, lanes: impl IntoIterator<Item = &Lane>, rows: Vec<Rows>) {
        self.ask(
            TaskYield::Keep {
                key: key.into(),
                lanes: lane_ids(lanes),
            },
            rows,
        )
        .await;
    }

    /// The rows that were kept, if they still are. The lanes, which must be unused, then go on from
    /// the state kept.
    pub async fn recall(
        &self,
        key: &str,
        lanes: impl IntoIterator<Item = &Lane>,
    ) -> Option<Vec<Rows>> {
        self.look_up(key, lane_ids(lanes), false).await
    }

    /// Recalls, or else runs `make` and keeps what it gives and what it leaves in the lanes.
    /// Requests that want the same key meanwhile wait for this one, so `make` must not wait for a
    /// port.
    pub async fn cached(
        &self,
        key: &str,
        lanes: &[Lane],
        make: impl Future<Output = Result<Vec<Rows>>>,
    ) -> Result<Vec<Rows>> {
        if let Some(rows) = self.look_up(key, lane_ids(lanes), true).await {
            return Ok(rows);
        }
        let rows = make.await?;
        self.keep(key, lanes, rows.clone()).await;
        Ok(rows)
    }

    /// As [`Self::keep`], for the lanes' state alone.
    pub async fn keep_state(&self, key: &str, lanes: impl IntoIterator<Item = &Lane>) {
        self.keep(key, lanes, Vec::new()).await;
    }

    /// As [`Self::recall`], for the lanes' state alone. Says whether the state was still cached.
    pub async fn recall_state(&self, key: &str, lanes: impl IntoIterator<Item = &Lane>) -> bool {
        self.recall(key, lanes).await.is_some()
    }

    /// As [`Self::cached`], for work that only fills the lanes.
    pub async fn cached_state(
        &self,
        key: &str,
        lanes: &[Lane],
        fill: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let make = async { fill.await.map(|()| Vec::new()) };
        self.cached(key, lanes, make).await?;
        Ok(())
    }

    /// As [`Self::cached`], for work that gives one matrix and leaves nothing in a lane.
    pub async fn cached_rows(
        &self,
        key: &str,
        make: impl Future<Output = Result<Rows>>,
    ) -> Result<Rows> {
        let make = async { make.await.map(|rows| vec![rows]) };
        let rows = self.cached(key, &[], make).await?.pop();
        rows.ok_or_else(|| Error::failed(format!("no rows are cached under `{key}`")))
    }

    async fn look_up(&self, key: &str, lanes: Vec<u32>, claims: bool) -> Option<Vec<Rows>> {
        let recall = TaskYield::Recall {
            key: key.into(),
            lanes,
            claims,
        };
        let (answer, rows) = self.ask(recall, vec![]).await;
        matches!(answer, TaskResume::Proceed).then_some(rows)
    }

    /// Waits until the stage's `lane_memory` has room for this request to hold so many positions of
    /// a large cache, over all its lanes. The room is the request's until the task ends, and asking
    /// for less changes nothing.
    pub async fn reserve(&self, cache: CacheId, positions: usize) {
        self.ask(TaskYield::Reserve { cache, positions }, vec![])
            .await;
    }

    /// Waits for the next piece from one of this stage's inputs.
    pub async fn receive(&self, port: PortId) -> Result<Received> {
        match self.ask(TaskYield::Receive(port), vec![]).await {
            (TaskResume::Text(text), _) => Ok(Received::Text(text)),
            (TaskResume::End(finish), _) => Ok(Received::End(finish)),
            (_, mut rows) => rows
                .pop()
                .map(Received::Rows)
                .ok_or_else(|| Error::failed("an empty grant")),
        }
    }

    /// All the text of a port, once it has ended.
    pub async fn receive_all_text(&self, port: PortId) -> Result<String> {
        let mut whole = String::new();
        loop {
            match self.receive(port).await? {
                Received::Text(text) => whole += &text,
                Received::End(_) => return Ok(whole),
                Received::Rows(_) => {
                    return Err(Error::failed("expected text from the port, got rows"));
                }
            }
        }
    }

    /// Sends rows to one of this stage's outputs, and waits while the port is full. Rows that do
    /// not fit the port's kind, or are not finite, end the request.
    pub async fn send(&self, port: PortId, rows: Rows) {
        self.ask(TaskYield::Send { port, text: None }, vec![rows])
            .await;
    }

    /// As [`Self::send`], for a text port.
    pub async fn send_text(&self, port: PortId, text: String) {
        self.ask(
            TaskYield::Send {
                port,
                text: Some(text),
            },
            vec![],
        )
        .await;
    }

    /// Tells the client how the reply differs from what it asked for, such as that some words are
    /// left out. The message may quote the client's text, since the host does not log it.
    pub fn warn(&self, message: impl Into<String>) {
        self.exchange().warnings.push(message.into());
    }

    /// Runs slow Rust on one of the host's workers, where it stalls no other request.
    pub async fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.ask(TaskYield::Worker, vec![]).await;
        let result = work();
        self.ask(TaskYield::Scheduler, vec![]).await;
        result
    }
}

fn lane_ids<'a>(lanes: impl IntoIterator<Item = &'a Lane>) -> Vec<u32> {
    lanes.into_iter().map(|lane| lane.id).collect()
}

impl Lane {
    pub(super) fn id(&self) -> u32 {
        self.id
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.io.exchange().released.push(self.id);
    }
}
