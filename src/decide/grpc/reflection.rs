//! gRPC server reflection, by which a tool such as `grpcurl` can call with no `.proto` file.
//!
//! Versions `v1` and `v1alpha` have the same messages.

use futures_util::stream;
use http::Response;
use prost::Message;
use prost_types::FileDescriptorProto;

use super::schema::{self, SERVICES};
use super::wire::{self, Code, Messages};
use crate::decide::body::Body;

#[derive(Message)]
struct Request {
    #[prost(string, optional, tag = 3)]
    file_by_filename: Option<String>,
    #[prost(string, optional, tag = 4)]
    file_containing_symbol: Option<String>,
    #[prost(string, optional, tag = 7)]
    list_services: Option<String>,
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = 2)]
    original_request: Option<Request>,
    #[prost(message, optional, tag = 4)]
    files: Option<Files>,
    #[prost(message, optional, tag = 6)]
    services: Option<Services>,
    #[prost(message, optional, tag = 7)]
    error: Option<Error>,
}

#[derive(Message)]
struct Files {
    #[prost(message, repeated, tag = 1)]
    files: Vec<FileDescriptorProto>,
}

#[derive(Message)]
struct Services {
    /// prost writes a `String` as a message with one field, which is all that a service has here.
    #[prost(message, repeated, tag = 1)]
    names: Vec<String>,
}

#[derive(Message)]
struct Error {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
}

pub fn serve(messages: Messages) -> Response<Body> {
    wire::streaming(stream::try_unfold(messages, async |mut messages| {
        Ok(messages.next().await?.map(|request| (answer(request), messages)))
    }))
}

fn answer(request: Request) -> Answer {
    let mut answer = Answer::default();
    let is_wanted = |file: &FileDescriptorProto| {
        request.file_by_filename == file.name
            || request.file_containing_symbol.as_ref().is_some_and(|symbol| schema::defines(file, symbol))
    };
    let all = schema::files();
    if request.list_services.is_some() {
        answer.services = Some(Services { names: SERVICES.map(String::from).into() });
    } else if let Some(wanted) = all.iter().find(|file| is_wanted(file)) {
        let imported = all.iter().filter(|file| wanted.dependency.iter().any(|name| name == file.name()));
        answer.files = Some(Files { files: [wanted].into_iter().chain(imported).cloned().collect() });
    } else {
        answer.error = Some(Error { code: Code::NotFound as i32, message: "nothing has this name".into() });
    }
    Answer { original_request: Some(request), ..answer }
}
