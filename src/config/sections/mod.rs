//! The parts of the file. Each declares its keys, reads them into the model, and describes the result
//! for `tidegate check`. Whatever makes no sense, or would have no effect, stops here.

mod budget;
mod condition;
mod contradiction;
mod deciders;
mod files;
mod jwt;
mod limit;
mod logs;
mod measure;
mod members;
mod mentions;
mod names;
mod network;
mod nginx_variables;
mod overload;
mod pattern;
mod placeholders;
mod prose;
mod redis;
mod response;
mod route;
mod route_limits;
mod server;
mod top;
mod upstream;
mod value_file;
mod vocabulary;

pub use top::Description;
pub(super) use top::{TopFields, read};
pub use value_file::keys_in_file;
