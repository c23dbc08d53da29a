//! A store that runs the Rust steps, behind connections that can be slow, lose calls or break.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::clock::{Clock, Micros, duration};
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::Usage;
use crate::limit::fleet::model::Model;
use crate::limit::fleet::store::{Call, Failure, Observed, Op, Store};

pub const TIMEOUT: Duration = Duration::from_millis(250);
pub const THREADS: usize = 3;
const SHARDS: usize = 3;
/// What one step takes in the store.
const STEP: Micros = 10;

/// `None` if the call did not run.
type Reply = Option<Vec<Observed>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Network {
    #[default]
    Well,
    /// Connections are refused.
    Down,
    /// Calls run, but nothing comes back.
    LosesReplies,
    /// Calls arrive a second late, long after their connection was given up.
    DelaysCalls,
}

pub struct Server {
    pub model: Model,
    pub network: Network,
    /// Added to each reply's way back.
    pub lag: Duration,
    /// One reply in this many comes 200 ms late. Zero for none.
    pub late_one_in: u32,
    /// Each way takes up to this many milliseconds more.
    pub jitter: u64,
    pub calls: usize,
    pub steps: usize,
    /// Each op that has arrived, for a test that starts this list.
    pub received: Option<Vec<Op>>,
    /// The start and end of each fixed or calendar window that was charged.
    pub windows: BTreeSet<(Micros, Micros)>,
    pub replicas: u64,
    pub clock: Clock,
    /// For each replica, thread, shard and place, the last call's number and its reply.
    replies: HashMap<([usize; 3], u32), (u64, Reply)>,
    data_losses: u64,
    busy_until: Micros,
    random: Rng,
}

/// One replica's connection. Like TCP, it keeps each thread's calls and replies in order.
pub struct Connection {
    server: Arc<Mutex<Server>>,
    replica: usize,
    outbound: [tokio::sync::Mutex<()>; THREADS],
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    is_broken: bool,
    last_reply: Option<Instant>,
    /// When it was last seen to be down.
    down_at: Option<Instant>,
}

impl Server {
    pub fn new(clock: Clock, replicas: u64, random: Rng) -> Self {
        Self {
            model: Model::default(),
            network: Network::Well,
            lag: Duration::ZERO,
            late_one_in: 0,
            jitter: 2,
            calls: 0,
            steps: 0,
            received: None,
            windows: BTreeSet::new(),
            replicas,
            clock,
            replies: HashMap::new(),
            data_losses: 0,
            busy_until: 0,
            random,
        }
    }

    pub fn set_network(&mut self, network: Network, lag: Duration) {
        (self.network, self.lag) = (network, lag);
    }

    pub fn lose_everything(&mut self) {
        (self.model, self.replies) = Default::default();
        self.data_losses += 1;
    }

    /// No two calls run in the same microsecond, and each takes its time.
    pub fn now(&mut self, weight: usize) -> Micros {
        let now = self.clock.now().max(self.busy_until);
        self.busy_until = now + 1 + weight as Micros * STEP;
        now
    }

    fn delay(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..=self.jitter))
    }

    fn run(&mut self, replica: usize, call: &Call, ops: &[Op]) -> Reply {
        self.received.iter_mut().for_each(|received| received.extend_from_slice(ops));
        let place = call.id.map(|id| (([replica, call.thread, call.shard], id.reply_place), id.number));
        if let Some((place, number)) = place
            && let Some((last, reply)) = self.replies.get(&place).filter(|(last, _)| *last >= number)
        {
            return reply.clone().filter(|_| *last == number);
        }
        let now = self.now(ops.iter().map(Op::weight).sum());
        (self.calls, self.steps) = (self.calls + 1, self.steps + ops.len());
        let observed = Vec::from_iter(ops.iter().flat_map(|op| self.model.run(op, call.sent, now)));
        for observed in &observed {
            if let Usage::Counter(window) = &observed.state.usage
                && window.used > 0
            {
                self.windows.insert((observed.state.born, window.ends));
            }
        }
        let reply = (!ops.is_empty()).then_some(observed);
        self.replies.extend(place.map(|(place, number)| (place, (number, reply.clone()))));
        reply
    }
}

impl Connection {
    pub fn new(server: &Arc<Mutex<Server>>, replica: usize) -> Self {
        Self { server: server.clone(), replica, outbound: Default::default(), status: Mutex::default() }
    }

    /// Whether it has been down at `moment` or later.
    pub fn was_down_since(&self, moment: Instant) -> bool {
        self.status.lock().down_at.is_some_and(|down_at| down_at >= moment)
    }

    async fn send(&self, call: &Call, ops: &[Op]) -> Result<Reply, Failure> {
        if !self.is_up(call.shard) {
            return Err(Failure::Away);
        }
        let (sent, way_there) = (Instant::now(), self.server.lock().delay());
        let in_order = tokio::task::coop::unconstrained(self.outbound[call.thread].lock()).await;
        sleep_until(sent + way_there).await;
        let arrival = self.arrive(call, ops);
        drop(in_order);
        let last_reply = self.status.lock().last_reply.map_or(sent, |last| last.max(sent));
        let arrival = arrival.map(|(reply, way_back)| (reply, last_reply.max(Instant::now() + way_back)));
        let Some((reply, due)) = arrival.filter(|(_, due)| *due <= last_reply + TIMEOUT) else {
            sleep_until(last_reply + TIMEOUT).await;
            let status = &mut *self.status.lock();
            (status.is_broken, status.down_at) = (true, Some(Instant::now()));
            return Err(Failure::InDoubt);
        };
        self.status.lock().last_reply = Some(due);
        sleep_until(due).await;
        Ok(reply)
    }

    /// The reply and how long it takes to come back, unless it never does.
    fn arrive(&self, call: &Call, ops: &[Op]) -> Option<(Reply, Duration)> {
        let server = &mut *self.server.lock();
        match server.network {
            Network::Well => {}
            Network::Down => return None,
            Network::LosesReplies => return server.run(self.replica, call, ops).and(None),
            Network::DelaysCalls => {
                let (server, replica, call) =
                    (self.server.clone(), self.replica, Call { ops: ops.to_vec(), ..*call });
                tokio::spawn(async move {
                    sleep(Duration::from_secs(1)).await;
                    server.lock().run(replica, &call, &call.ops);
                });
                return None;
            }
        }
        let reply = server.run(self.replica, call, ops);
        let is_late = server.late_one_in > 0 && server.random.u32(..server.late_one_in) == 0;
        let lag = if is_late { Duration::from_millis(200) } else { server.lag };
        let work = duration(server.busy_until - server.clock.now());
        Some((reply, work + lag + server.delay()))
    }
}

impl Store for Connection {
    fn shards(&self) -> usize {
        SHARDS
    }

    fn shard_of(&self, client: Fingerprint) -> usize {
        client.bits() as usize % SHARDS
    }

    fn is_up(&self, _: usize) -> bool {
        let (server, status) = (self.server.lock(), &mut *self.status.lock());
        let is_well = server.network == Network::Well && server.lag < TIMEOUT;
        status.is_broken = server.network == Network::Down || status.is_broken && !is_well;
        if status.is_broken {
            status.down_at = Some(Instant::now());
        }
        !status.is_broken
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn replicas(&self) -> u64 {
        self.server.lock().replicas
    }

    fn data_losses(&self) -> u64 {
        self.server.lock().data_losses
    }

    fn run<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Vec<Observed>, Failure>> {
        Box::pin(async { self.send(call, &call.ops).await?.ok_or(Failure::NotReady) })
    }

    fn recover<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(self.send(call, &[]))
    }
}
