//! The scripts in `lua/`, joined into what Redis runs. Redis has no `require`, so each file that
//! another uses is wrapped in a function.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::limit::rule::Shape;

const CLOCK: &str = include_str!("../../../lua/clock.lua");

pub static LIMIT: LazyLock<Script> = LazyLock::new(|| Script::limit(CLOCK));
pub static PROBE: LazyLock<Script> =
    LazyLock::new(|| Script::new(CLOCK, include_str!("../../../lua/probe.lua")));
pub static BOARD: LazyLock<Script> =
    LazyLock::new(|| Script::new(CLOCK, include_str!("../../../lua/board.lua")));

pub struct Script {
    pub source: Bytes,
    pub sha: Bytes,
}

impl Script {
    fn new(clock: &str, body: &str) -> Self {
        let source = format!("local now = (function()\n{clock}\nend)()\n{body}");
        Self { sha: fred::util::sha1_hash(&source).into(), source: source.into() }
    }

    /// A shape is only built when a batch uses it, since Redis runs the whole text on each call.
    pub fn limit(clock: &str) -> Self {
        let modules = [
            ("window", include_str!("../../../lua/shapes/window.lua")),
            ("counter", include_str!("../../../lua/shapes/counter.lua")),
            ("slices", include_str!("../../../lua/shapes/slices.lua")),
            ("log", include_str!("../../../lua/shapes/log.lua")),
            ("bucket", include_str!("../../../lua/shapes/bucket.lua")),
        ];
        let shapes = [
            (Shape::Counter, "window()(counter())"),
            (Shape::Calendar, "window()(counter())"),
            (Shape::Bucket, "bucket()"),
            (Shape::Slices, "window()(slices())"),
            (Shape::Log, "window()(log())"),
            (Shape::Slots, "window()(log())"),
        ];
        let modules = modules.map(|(name, text)| format!("local function {name}()\n{text}\nend\n")).concat();
        let shapes =
            shapes.map(|(shape, build)| format!("if code == {} then return {build} end\n", shape as u8));
        let main = include_str!("../../../lua/limit.lua");
        Self::new(clock, &format!("{modules}local function shape_of(code)\n{}end\n{main}", shapes.concat()))
    }
}
