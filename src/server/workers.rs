//! The threads that serve connections. The first is the caller's own.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::{spawn_blocking, spawn_local};

use crate::listen::{self, Accepted, OnRefusal, Ticker};
use crate::replica::Replica;
use crate::{decide, proxy};

/// A connection between two runtimes, registered with neither.
type Handover = Accepted<std::net::TcpStream>;

/// Tasks run this many times between looks at the sockets. tokio's 61 splits up the requests that
/// arrived together, and with them the batches for Redis.
const TASKS_PER_ROUND: u32 = 512;

pub fn runtime() -> io::Result<LocalRuntime> {
    Builder::new_current_thread()
        .enable_all()
        .event_interval(TASKS_PER_ROUND)
        // Blocking work is rare, and a process with one thread makes cheaper system calls.
        .thread_keep_alive(Duration::from_millis(100))
        .build_local(LocalOptions::default())
}

pub struct Workers {
    own: Worker,
    others: RefCell<Vec<(UnboundedSender<Handover>, JoinHandle<()>)>>,
    /// Once draining, how long idle connections stay open.
    draining: watch::Sender<Option<Duration>>,
}

impl Workers {
    pub fn start(count: usize, replica: &Arc<Replica>, ready: &Arc<AtomicBool>) -> io::Result<Self> {
        let draining = watch::Sender::new(None);
        let spawn = |number| {
            let (sender, inbox) = mpsc::unbounded_channel();
            let (replica, ready, draining) = (replica.clone(), ready.clone(), draining.subscribe());
            let (report, started) = std::sync::mpsc::channel();
            let thread =
                thread::Builder::new().name(format!("worker-{number}")).spawn(move || match runtime() {
                    Ok(runtime) => {
                        drop(report);
                        runtime.block_on(async {
                            replica.limiter.add_thread();
                            Worker::new(replica.clone(), ready, draining).run(inbox).await;
                            replica.limiter.remove_thread().await;
                        });
                        runtime.shutdown_background();
                    }
                    Err(error) => drop(report.send(error)),
                })?;
            started.recv().map_or(Ok((sender, thread)), Err)
        };
        Ok(Self {
            others: RefCell::new((1..count).map(spawn).collect::<io::Result<_>>()?),
            own: Worker::new(replica.clone(), ready.clone(), draining.subscribe()),
            draining,
        })
    }

    pub fn assign(&self, accepted: Accepted) {
        let Some(other) = accepted.worker().checked_sub(1) else {
            return self.own.serve(accepted);
        };
        if let Some((inbox, _)) = self.others.borrow().get(other)
            && let Ok(handover) = accepted.convert(TcpStream::into_std)
        {
            let _ = inbox.send(handover);
        }
    }

    /// Counts a connection that is turned away before it has a worker.
    pub fn on_refusal(&self) -> &OnRefusal {
        &self.own.on_refusal
    }

    /// Has each connection close once it has nothing in flight. An idle one closes after `idle_grace`.
    pub fn drain(&self, idle_grace: Duration) {
        self.draining.send_replace(Some(idle_grace));
    }

    /// Drops the connections that remain.
    pub async fn stop(&self) {
        self.own.ticker.stop().await;
        // A worker stops when its inbox closes, so all stop together.
        let threads = Vec::from_iter(self.others.take().into_iter().map(|(_inbox, thread)| thread));
        for thread in threads {
            let _ = spawn_blocking(|| thread.join()).await;
        }
    }
}

struct Worker {
    proxy: proxy::Worker,
    decider: Rc<decide::Worker>,
    ticker: Rc<Ticker>,
    on_refusal: OnRefusal,
}

impl Worker {
    fn new(
        replica: Arc<Replica>,
        ready: Arc<AtomicBool>,
        mut draining: watch::Receiver<Option<Duration>>,
    ) -> Self {
        let proxy = proxy::Worker::new(&replica);
        let counter = proxy.clone();
        let on_refusal = Rc::new(move |status| counter.count_unrouted(status));
        let drain = async move {
            draining.wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
        };
        let decider = Rc::new(decide::Worker::new(replica, ready));
        Self { proxy, decider, on_refusal, ticker: Ticker::start(drain) }
    }

    async fn run(self, mut inbox: UnboundedReceiver<Handover>) {
        while let Some(handover) = inbox.recv().await {
            if let Ok(accepted) = handover.convert(TcpStream::from_std) {
                self.serve(accepted);
            }
        }
        self.ticker.stop().await;
    }

    fn serve(&self, accepted: Accepted) {
        let (proxy, decider) = (self.proxy.clone(), self.decider.clone());
        let (ticker, on_refusal) = (self.ticker.clone(), self.on_refusal.clone());
        match decider.dialect(accepted.listener) {
            None => spawn_local(listen::serve(accepted, ticker, on_refusal, move |peer, small_reads| {
                proxy.service(peer, small_reads)
            })),
            Some(dialect) => spawn_local(listen::serve(accepted, ticker, on_refusal, move |peer, _| {
                decider.service(dialect, peer)
            })),
        };
    }
}
