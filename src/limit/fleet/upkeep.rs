//! The work that no request waits for: closing leases, renewing slots, and catching up after an outage.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::affinity::OUTAGE_START_ERROR;
use super::outage::Outage;
use super::replies::Replies;

const EVERY: Duration = Duration::from_millis(50);

pub async fn run(replies: Arc<Replies>, outage: Arc<Outage>) {
    let remote = &*replies.remote;
    // For each shard that is away, when that began.
    let mut away_since = vec![None; remote.shards.len()];
    loop {
        sleep(EVERY).await;
        let (now, mut is_back) = (remote.clock.now(), false);
        for (index, (shard, away_since)) in remote.shards.iter().zip(&mut away_since).enumerate() {
            if !remote.is_up(index) {
                away_since.get_or_insert(shard.up_until.load(Relaxed));
                continue;
            }
            if let Some(start) = away_since.take() {
                replies.losses.search_after_outage(start);
                is_back = true;
            }
            // A store that is asked nothing may have been silent for a while before its probe notices.
            if remote.threads.on_shard(index).all(|backlog| backlog.calls_out.load(Relaxed) == 0) {
                shard.up_until.fetch_max(now - OUTAGE_START_ERROR, Relaxed);
            }
        }
        replies.close_leases(now);
        replies.reports.send_due(now);
        replies.slots.release_spare(now);
        outage.repay_some();
        let lost_everything = replies.losses.upkeep(remote, now);
        replies.slots.renew(now, is_back || lost_everything);
        remote.flush();
    }
}
