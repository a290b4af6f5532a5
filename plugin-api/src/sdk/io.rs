//! Everything that a task can wait for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use crate::protocol::{TaskResume, TaskYield};
use crate::{CacheId, Error, Finish, NetworkId, PortId, ProgramId, Result, Rows};

/// The mailbox between a task and the function that polls it.
#[derive(Default)]
pub(super) struct Exchange {
    pub wanted: Option<(TaskYield, Vec<Rows>)>,
    pub granted: Option<(TaskResume, Vec<Rows>)>,
    pub released: Vec<u32>,
    pub warnings: Vec<String>,
    lanes: u32,
}

/// A task's way to the host: programs, ports, the stage's cache and workers.
///
/// Await one of its futures at a time, and no other. When a request fails or is cancelled, the host drops the task at
/// the `await` where it waits.
pub struct Io(Arc<Mutex<Exchange>>);

/// One sequence's state in this stage: its caches and histories. The host owns it, and frees it after a drop.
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
    /// The port is empty, and its writer has ended thus.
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

    async fn ask(&self, want: TaskYield, rows: Vec<Rows>) -> (TaskResume, Vec<Rows>) {
        {
            let mut exchange = self.exchange();
            assert!(
                exchange.wanted.is_none(),
                "a task may await only one thing at a time"
            );
            exchange.granted = None;
            exchange.wanted = Some((want, rows));
        }
        std::future::poll_fn(|_| {
            self.exchange()
                .granted
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// A new sequence, with empty caches and histories of zeros. It costs nothing until it is used.
    pub fn lane(&self) -> Lane {
        let mut exchange = self.exchange();
        exchange.lanes += 1;
        Lane {
            io: self.share(),
            id: exchange.lanes,
        }
    }

    /// Runs a program, batched with other requests' calls. If it fails, the host ends the request. The inputs and the
    /// outputs are in the order in which the program declared them.
    pub async fn call(&self, program: ProgramId, lane: &Lane, inputs: Vec<Rows>) -> Vec<Rows> {
        self.ask(
            TaskYield::Call {
                program,
                lanes: vec![lane.id],
                is_prefix: false,
                provisional: 0,
            },
            inputs,
        )
        .await
        .1
    }

    /// Feeds the first steps of a longer call: what follows a [`RowSelection::Last`](crate::op::RowSelection::Last) does not run.
    pub async fn call_prefix(
        &self,
        program: ProgramId,
        lane: &Lane,
        inputs: Vec<Rows>,
    ) -> Vec<Rows> {
        self.ask(
            TaskYield::Call {
                program,
                lanes: vec![lane.id],
                is_prefix: true,
                provisional: 0,
            },
            inputs,
        )
        .await
        .1
    }

    /// Runs an ONNX file on one of the host's workers. Each input comes with its shape, in the file's order. An
    /// output's channels are its last axis.
    pub async fn run(&self, network: NetworkId, inputs: Vec<(Vec<usize>, Rows)>) -> Vec<Rows> {
        let (shapes, rows) = inputs.into_iter().unzip();
        self.ask(TaskYield::Run { network, shapes }, rows).await.1
    }

    /// Offers rows and some lanes' present state to this stage's cache, which drops what was used longest ago. The key
    /// must name all that they depend on.
    pub async fn keep(&self, key: &str, lanes: impl IntoIterator<Item = &Lane>, rows: Vec<Rows>) {
        self.ask(
            TaskYield::Keep {
                key: key.into(),
                lanes: numbers(lanes),
            },
            rows,
        )
        .await;
    }

    /// The rows that were kept, if they still are. The lanes, which must be unused, then go on from the state kept.
    pub async fn recall(
        &self,
        key: &str,
        lanes: impl IntoIterator<Item = &Lane>,
    ) -> Option<Vec<Rows>> {
        self.look_up(key, numbers(lanes), false).await
    }

    /// Recalls, or else runs `make` and keeps what it gives and what it leaves in the lanes. Requests that want the
    /// same key meanwhile wait for this one, so `make` must not wait for a port.
    pub async fn cached(
        &self,
        key: &str,
        lanes: &[Lane],
        make: impl Future<Output = Result<Vec<Rows>>>,
    ) -> Result<Vec<Rows>> {
        if let Some(rows) = self.look_up(key, numbers(lanes), true).await {
            return Ok(rows);
        }
        let rows = make.await?;
        self.keep(key, lanes, rows.clone()).await;
        Ok(rows)
    }

    async fn look_up(&self, key: &str, lanes: Vec<u32>, claims: bool) -> Option<Vec<Rows>> {
        let (grant, rows) = self
            .ask(
                TaskYield::Recall {
                    key: key.into(),
                    lanes,
                    claims,
                },
                vec![],
            )
            .await;
        matches!(grant, TaskResume::Proceed).then_some(rows)
    }

    /// Waits until the stage's `lane_memory` has room for this request to hold so many positions of a large cache,
    /// over all its lanes. The room is the request's until the task ends, and asking for less changes nothing.
    pub async fn reserve(&self, cache: CacheId, positions: usize) {
        self.ask(TaskYield::Reserve { cache, positions }, vec![])
            .await;
    }

    /// Runs a program on several sequences, each in its own lane, and gives each one's outputs.
    pub async fn call_each(
        &self,
        program: ProgramId,
        sequences: Vec<(&Lane, Vec<Rows>)>,
    ) -> Vec<Vec<Rows>> {
        self.call_ahead(program, sequences, 0).await
    }

    /// As [`Self::call_each`], where the last `provisional` rows only look ahead: the caches forget them afterwards.
    /// The program must have no history, and must not be sliceable.
    pub async fn call_ahead(
        &self,
        program: ProgramId,
        sequences: Vec<(&Lane, Vec<Rows>)>,
        provisional: usize,
    ) -> Vec<Vec<Rows>> {
        let count = sequences.len();
        let lanes = sequences.iter().map(|(lane, _)| lane.id).collect();
        let inputs = sequences
            .into_iter()
            .flat_map(|(_, inputs)| inputs)
            .collect();
        let mut outputs = self
            .ask(
                TaskYield::Call {
                    program,
                    lanes,
                    is_prefix: false,
                    provisional,
                },
                inputs,
            )
            .await
            .1
            .into_iter();
        let each = outputs.len() / count.max(1);
        (0..count)
            .map(|_| outputs.by_ref().take(each).collect())
            .collect()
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

    /// The next rows of a port, which must not have ended.
    pub async fn receive_rows(&self, port: PortId) -> Result<Rows> {
        match self.receive(port).await? {
            Received::Rows(rows) => Ok(rows),
            _ => Err(Error::failed("expected rows from the port")),
        }
    }

    /// Sends rows to one of this stage's outputs, and waits while the port is full. Rows that do not fit the port's
    /// kind, or are not finite, end the request.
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

    /// Tells the client how the reply differs from what it asked for, such as that some words are left out. The message
    /// may quote the client's text, since the host does not log it.
    pub fn warn(&self, message: impl Into<String>) {
        self.exchange().warnings.push(message.into());
    }

    /// Runs slow Rust on one of the host's workers, where it stalls no other request.
    pub async fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.ask(TaskYield::Worker, vec![]).await;
        let result = work();
        self.ask(TaskYield::Driver, vec![]).await;
        result
    }
}

fn numbers<'a>(lanes: impl IntoIterator<Item = &'a Lane>) -> Vec<u32> {
    lanes.into_iter().map(|lane| lane.id).collect()
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.io.exchange().released.push(self.id);
    }
}
