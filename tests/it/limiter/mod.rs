//! Tests of limiter.
