//! The messages of `envoy.service.ratelimit.v3`, with the fields that we read or write.
//!
//! Text is declared as bytes, which look the same on the wire and are read with no copy.

use bytes::Bytes;
use prost::Message;

use crate::admission::Entry;

pub const OK: i32 = 1;
pub const OVER_LIMIT: i32 = 2;

#[derive(Message)]
pub struct RateLimitRequest {
    #[prost(bytes = "bytes", tag = 1)]
    pub domain: Bytes,
    #[prost(message, repeated, tag = 2)]
    pub descriptors: Vec<Descriptor>,
    /// 0 stands for 1.
    #[prost(uint32, tag = 3)]
    pub hits_addend: u32,
}

#[derive(Message)]
pub struct Descriptor {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<Entry>,
    #[prost(message, optional, tag = 2)]
    pub limit: Option<OwnLimit>,
    /// Replaces the call's. Unlike there, 0 costs nothing.
    #[prost(message, optional, tag = 3)]
    pub hits_addend: Option<u64>,
}

#[derive(Message)]
pub struct OwnLimit {
    #[prost(uint32, tag = 1)]
    pub requests_per_unit: u32,
    #[prost(int32, tag = 2)]
    pub unit: i32,
}

#[derive(Message)]
pub struct RateLimitResponse {
    #[prost(int32, tag = 1)]
    pub overall_code: i32,
    #[prost(message, repeated, tag = 2)]
    pub statuses: Vec<DescriptorStatus>,
    #[prost(message, repeated, tag = 3)]
    pub response_headers_to_add: Vec<Header>,
}

#[derive(Message)]
pub struct DescriptorStatus {
    #[prost(int32, tag = 1)]
    pub code: i32,
    #[prost(message, optional, tag = 2)]
    pub current_limit: Option<RateLimit>,
    #[prost(uint32, tag = 3)]
    pub limit_remaining: u32,
    #[prost(message, optional, tag = 4)]
    pub duration_until_reset: Option<prost_types::Duration>,
}

#[derive(Message)]
pub struct RateLimit {
    #[prost(uint32, tag = 1)]
    pub requests_per_unit: u32,
    #[prost(int32, tag = 2)]
    pub unit: i32,
    #[prost(bytes = "bytes", tag = 3)]
    pub name: Bytes,
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}
