//! One connection to one Redis server, on which calls run in the order in which they were made.
//!
//! fred's own retries would send a script twice, and its one routing task lets a dead shard stall
//! the others. So each server gets a plain client that tries once and never reconnects, and
//! `node` and `topology` decide when and where to connect again.
//!
//! A busy server is not a dead one, so a call has no deadline of its own. The connection ends when
//! calls are waiting and none has had a reply for `redis.timeout`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use fred::clients::Client;
use fred::error::Error as FredError;
use fred::interfaces::ClientLike;
use fred::types::config::{Config, ConnectionConfig, Server, TcpConfig};
use fred::types::{ClusterHash, ConnectHandle, CustomCommand, Value};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::error::CallError;
use super::script::Script;
use super::silence::Silence;
use crate::boxed::boxed;

const SHORTEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Connecting takes up to this many round trips, and so does logging in.
const CONNECT_ROUND_TRIPS: u32 = 4;

pub type Reply = Result<Value, CallError>;

pub struct Connection {
    client: Client,
    calls: mpsc::UnboundedSender<Call>,
    /// Why the connection ended, once it has.
    ended: Arc<OnceLock<CallError>>,
}

struct Call {
    command: Command,
    words: Vec<Value>,
    reply: oneshot::Sender<Reply>,
    is_resent: bool,
}

enum Command {
    Plain(&'static str),
    Script { sha: Bytes, source: Bytes, asking: bool },
}

/// The task that sends calls and hands out replies.
struct Pipeline {
    client: Client,
    fred_task: ConnectHandle,
    server: Server,
    timeout: Duration,
    /// How long the latest reply took.
    round_trip: Duration,
    /// The hashes of the scripts whose source this connection has sent.
    loaded: Vec<Bytes>,
}

impl Connection {
    pub async fn open(server: Server, config: Config, timeout: Duration) -> Result<Self, CallError> {
        let connect_timeout = SHORTEST_CONNECT_TIMEOUT.max(timeout * CONNECT_ROUND_TRIPS);
        let settings = ConnectionConfig {
            connection_timeout: connect_timeout,
            internal_command_timeout: connect_timeout,
            max_command_attempts: 1,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let client = Client::new(config, None, Some(settings), None);
        let fred_task = client.init().await.map_err(|error| CallError::new(&error, &server))?;
        let (calls, queue) = mpsc::unbounded_channel();
        let connection = Self { client: client.clone(), calls, ended: Arc::default() };
        let (round_trip, loaded) = (Duration::ZERO, Vec::new());
        let pipeline = Pipeline { client, fred_task, server, timeout, round_trip, loaded };
        tokio::spawn(pipeline.run(queue, connection.ended.clone()));
        Ok(connection)
    }

    /// Why the connection can no longer be used.
    pub fn failure(&self) -> Option<CallError> {
        self.ended.get().cloned().or_else(|| (!self.client.is_connected()).then(CallError::closed))
    }

    /// Sends a command at once, whenever its reply is awaited.
    pub fn command(&self, name: &'static str, words: Vec<Value>) -> impl Future<Output = Reply> + use<'_> {
        self.call(Command::Plain(name), words)
    }

    /// The same for a script. With `asking`, the server may use a slot that it is still importing.
    pub fn eval(
        &self,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
        asking: bool,
    ) -> impl Future<Output = Reply> + use<'_> {
        let words = keys.iter().chain(arguments).cloned().map(Value::Bytes);
        let words = [Value::Integer(keys.len() as i64)].into_iter().chain(words).collect();
        self.call(Command::Script { sha: script.sha.clone(), source: script.source.clone(), asking }, words)
    }

    fn call(&self, command: Command, words: Vec<Value>) -> impl Future<Output = Reply> + use<'_> {
        let (reply, receiver) = oneshot::channel();
        // A pipeline that has ended drops the call, which the receiver sees.
        let _ = self.calls.send(Call { command, words, reply, is_resent: false });
        async { receiver.await.unwrap_or_else(|_| Err(self.failure().unwrap_or_else(CallError::closed))) }
    }
}

impl Pipeline {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Call>, ended: Arc<OnceLock<CallError>>) {
        let (mut sent, mut silence) = (FuturesOrdered::new(), Silence::new(self.timeout));
        // Calls that found the script cache flushed. No newer call may overtake them.
        let mut to_resend = Vec::new();
        let failure = loop {
            tokio::select! {
                biased;
                Some((call, sent_at, result)) = sent.next() => {
                    let now = Instant::now();
                    silence.restart(now);
                    self.round_trip = now - sent_at;
                    to_resend.extend(self.deliver(call, result));
                    if sent.is_empty() {
                        sent.extend(to_resend.drain(..).map(|call| self.send(call, now)));
                    }
                }
                call = queue.recv(), if to_resend.is_empty() => {
                    let Some(call) = call else { return };
                    let now = Instant::now();
                    if sent.is_empty() {
                        silence.restart(now);
                    }
                    sent.push_back(self.send(call, now));
                }
                _ = &mut self.fred_task => break CallError::closed(),
                () = silence.exceeded(), if !sent.is_empty() => {
                    break CallError::Broken("no answer within redis.timeout".into());
                }
            }
        };
        let _ = ended.set(failure);
    }

    /// Returns the call if it must be sent again with its script's source.
    fn deliver(&self, call: Call, result: Result<Value, FredError>) -> Option<Call> {
        if !call.is_resent && result.as_ref().is_err_and(|error| error.details().starts_with("NOSCRIPT")) {
            return Some(Call { is_resent: true, ..call });
        }
        let _ = call.reply.send(result.map_err(|error| CallError::new(&error, &self.server)));
        None
    }

    fn send(
        &mut self,
        call: Call,
        now: Instant,
    ) -> impl Future<Output = (Call, Instant, Result<Value, FredError>)> + use<> {
        let (name, script, asking) = match &call.command {
            Command::Plain(name) => (*name, None, false),
            Command::Script { sha, source, asking } => match call.is_resent || self.needs_source(sha) {
                true => ("EVAL", Some(source), *asking),
                false => ("EVALSHA", Some(sha), *asking),
            },
        };
        let words = script.cloned().map(Value::Bytes).into_iter().chain(call.words.iter().cloned()).collect();
        let client = self.client.clone();
        async move {
            // fred's futures take 7 kB, which would be copied about if they were not boxed.
            let result = match asking {
                true => Box::pin(send_asking(&client, name, words)).await,
                false => boxed(|| client.custom(named(name), words)).await,
            };
            (call, now, result)
        }
    }

    /// A hash that Redis does not know costs a second round trip. So the source goes with a script's
    /// first call, and with every call to a server too distant for two round trips in `redis.timeout`.
    fn needs_source(&mut self, sha: &Bytes) -> bool {
        let is_first = !self.loaded.contains(sha);
        if is_first {
            self.loaded.push(sha.clone());
        }
        is_first || self.round_trip > self.timeout * 2 / 5
    }
}

impl Drop for Pipeline {
    /// A frozen server would never answer QUIT.
    fn drop(&mut self) {
        self.fred_task.abort();
    }
}

async fn send_asking(client: &Client, name: &'static str, words: Vec<Value>) -> Result<Value, FredError> {
    let together = client.pipeline();
    let () = together.custom(named("ASKING"), Vec::<Value>::new()).await?;
    let () = together.custom(named(name), words).await?;
    together.last().await
}

fn named(command: &'static str) -> CustomCommand {
    CustomCommand::new_static(command, ClusterHash::Random, false)
}
