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
        let source = format!("local now = {}\n{body}", evaluated(clock));
        Self { sha: fred::util::sha1_hash(&source).into(), source: source.into() }
    }

    /// Redis runs the whole text on each call, so a shape is only built when a batch uses it.
    pub fn limit(clock: &str) -> Self {
        let window = include_str!("../../../lua/shapes/window.lua");
        let bucket = include_str!("../../../lua/shapes/bucket.lua");
        let [counter, slices, log] = [
            include_str!("../../../lua/shapes/counter.lua"),
            include_str!("../../../lua/shapes/slices.lua"),
            include_str!("../../../lua/shapes/log.lua"),
        ]
        .map(|shape| format!("return window()({})", evaluated(shape)));
        let shapes: [(&[Shape], &str); 4] = [
            (&[Shape::Bucket], bucket),
            (&[Shape::Counter, Shape::Calendar], &counter),
            (&[Shape::Slices], &slices),
            (&[Shape::Log, Shape::Slots], &log),
        ];
        let branches = shapes.map(|(shapes, build)| {
            let tests = Vec::from_iter(shapes.iter().map(|&shape| format!("code == {}", shape as u8)));
            format!("if {} then\n{build}\nend\n", tests.join(" or "))
        });
        let shape_of = format!("local function window()\n{window}\nend\n{}", branches.concat());
        let main = include_str!("../../../lua/limit.lua");
        Self::new(clock, &format!("local function shape_of(code)\n{shape_of}end\n{main}"))
    }
}

/// An expression for what a file returns.
fn evaluated(file: &str) -> String {
    format!("(function()\n{file}\nend)()")
}
