//! Getting a request to a server that can answer it, and the answer back.
//!
//! Servers die, move and close idle connections without notice, and none of that should cost a
//! request or deliver one twice. What is known about the servers (addresses, health, the breaker)
//! is shared in an [`Upstream`]. Connections belong to one worker's [`Pool`], so using one takes
//! no lock.

mod attempt;
mod balancer;
mod breaker;
mod dial;
mod downstream;
mod endpoint;
mod endpoint_pool;
mod error;
mod framing;
mod http1;
mod http2;
mod monitor;
mod pool;
mod response;
mod sent_head;
mod servers;
mod tunnel;
mod upload;
mod watchdog;

pub use downstream::{ClientConnection, Downstream};
pub use error::{Error, SetupError};
pub use pool::Pool;
pub use response::ResponseBody;
pub use servers::{Status, Upstream};
pub use tunnel::tunnel;
pub use upload::TrailerFilter;
