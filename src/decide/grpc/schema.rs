//! What reflection tells of the services: the fields that we read or write, under their own names.

use std::time::Duration;

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto,
    FileDescriptorProto, MethodDescriptorProto, ServiceDescriptorProto,
};

pub const SERVICES: [&str; 2] = ["envoy.service.ratelimit.v3.RateLimitService", "grpc.health.v1.Health"];

/// Envoy's units of time, each at the index of its number. It gives a month 30 days and a year 365.
pub const UNITS: [(&str, Option<Duration>); 8] = [
    ("UNKNOWN", None),
    ("SECOND", Some(Duration::from_secs(1))),
    ("MINUTE", Some(Duration::from_mins(1))),
    ("HOUR", Some(Duration::from_hours(1))),
    ("DAY", Some(Duration::from_hours(24))),
    ("MONTH", Some(Duration::from_hours(30 * 24))),
    ("YEAR", Some(Duration::from_hours(365 * 24))),
    ("WEEK", Some(Duration::from_hours(7 * 24))),
];

pub fn files() -> Vec<FileDescriptorProto> {
    let duration = message("Duration", &[(1, "seconds", "int64"), (2, "nanos", "int32")]);
    let wrapper = message("UInt64Value", &[(1, "value", "uint64")]);
    let header = message("HeaderValue", &[(1, "key", "string"), (2, "value", "string")]);
    let mut files = vec![
        file("google/protobuf/duration.proto", vec![duration]),
        file("google/protobuf/wrappers.proto", vec![wrapper]),
        file("envoy/config/core/v3/base.proto", vec![header]),
    ];
    let names = |files: &[FileDescriptorProto]| files.iter().map(|file| file.name().into()).collect();
    files.push(FileDescriptorProto { dependency: names(&files), ..descriptor() });
    files.push(FileDescriptorProto { dependency: names(&files), ..rate_limit_service() });
    files.push(health());
    files
}

/// Whether `symbol` is a message or a service of `file`, or lies inside one.
pub fn defines(file: &FileDescriptorProto, symbol: &str) -> bool {
    let inside = symbol.strip_prefix(file.package()).and_then(|rest| rest.split('.').nth(1));
    let mut names =
        file.message_type.iter().map(|it| it.name()).chain(file.service.iter().map(|it| it.name()));
    names.any(|name| Some(name) == inside)
}

fn descriptor() -> FileDescriptorProto {
    let fields = [
        (1, "entries", "repeated Entry"),
        (2, "limit", "RateLimitOverride"),
        (3, "hits_addend", ".google.protobuf.UInt64Value"),
    ];
    let descriptor = DescriptorProto {
        nested_type: vec![
            message("Entry", &[(1, "key", "string"), (2, "value", "string")]),
            message("RateLimitOverride", &[(1, "requests_per_unit", "uint32"), (2, "unit", "enum Unit")]),
        ],
        enum_type: vec![unit()],
        ..message("RateLimitDescriptor", &fields)
    };
    file("envoy/extensions/common/ratelimit/v3/ratelimit.proto", vec![descriptor])
}

fn rate_limit_service() -> FileDescriptorProto {
    let request = [
        (1, "domain", "string"),
        (2, "descriptors", "repeated .envoy.extensions.common.ratelimit.v3.RateLimitDescriptor"),
        (3, "hits_addend", "uint32"),
    ];
    let response = [
        (1, "overall_code", "enum Code"),
        (2, "statuses", "repeated DescriptorStatus"),
        (3, "response_headers_to_add", "repeated .envoy.config.core.v3.HeaderValue"),
    ];
    let status = [
        (1, "code", "enum Code"),
        (2, "current_limit", "RateLimit"),
        (3, "limit_remaining", "uint32"),
        (4, "duration_until_reset", ".google.protobuf.Duration"),
    ];
    let limit = [(1, "requests_per_unit", "uint32"), (2, "unit", "enum Unit"), (3, "name", "string")];
    let response = DescriptorProto {
        nested_type: vec![
            DescriptorProto { enum_type: vec![unit()], ..message("RateLimit", &limit) },
            message("DescriptorStatus", &status),
        ],
        enum_type: vec![choice("Code", &["UNKNOWN", "OK", "OVER_LIMIT"])],
        ..message("RateLimitResponse", &response)
    };
    FileDescriptorProto {
        service: service("RateLimitService", vec![method("ShouldRateLimit", "RateLimit")]),
        ..file("envoy/service/ratelimit/v3/rls.proto", vec![message("RateLimitRequest", &request), response])
    }
}

fn health() -> FileDescriptorProto {
    let request = message("HealthCheckRequest", &[(1, "service", "string")]);
    let response = DescriptorProto {
        enum_type: vec![choice("ServingStatus", &["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"])],
        ..message("HealthCheckResponse", &[(1, "status", "enum ServingStatus")])
    };
    let watch = MethodDescriptorProto { server_streaming: Some(true), ..method("Watch", "HealthCheck") };
    FileDescriptorProto {
        service: service("Health", vec![method("Check", "HealthCheck"), watch]),
        ..file("grpc/health/v1/health.proto", vec![request, response])
    }
}

/// Its package is named after its folder.
fn file(path: &str, message_type: Vec<DescriptorProto>) -> FileDescriptorProto {
    FileDescriptorProto {
        name: Some(path.into()),
        package: path.rsplit_once('/').map(|(folder, _)| folder.replace('/', ".")),
        syntax: Some("proto3".into()),
        message_type,
        ..Default::default()
    }
}

fn service(name: &str, method: Vec<MethodDescriptorProto>) -> Vec<ServiceDescriptorProto> {
    vec![ServiceDescriptorProto { name: Some(name.into()), method, options: None }]
}

fn method(name: &str, messages: &str) -> MethodDescriptorProto {
    MethodDescriptorProto {
        name: Some(name.into()),
        input_type: Some(format!("{messages}Request")),
        output_type: Some(format!("{messages}Response")),
        ..Default::default()
    }
}

/// Each field is its number, its name and its type as in a `.proto` file. An enum's type is `enum NAME`.
fn message(name: &str, fields: &[(i32, &str, &str)]) -> DescriptorProto {
    let field = |&(number, name, written): &(i32, &str, &str)| {
        let (word, type_name) = written.split_once(' ').unwrap_or(("", written));
        let scalar = Type::from_str_name(&format!("TYPE_{}", type_name.to_uppercase()));
        FieldDescriptorProto {
            name: Some(name.into()),
            number: Some(number),
            label: Some(if word == "repeated" { Label::Repeated } else { Label::Optional }.into()),
            r#type: Some(scalar.unwrap_or(if word == "enum" { Type::Enum } else { Type::Message }).into()),
            type_name: scalar.is_none().then(|| type_name.into()),
            ..Default::default()
        }
    };
    DescriptorProto {
        name: Some(name.into()),
        field: fields.iter().map(field).collect(),
        ..Default::default()
    }
}

fn unit() -> EnumDescriptorProto {
    choice("Unit", &UNITS.map(|(name, _)| name))
}

/// An enum whose values count from 0.
fn choice(name: &str, values: &[&str]) -> EnumDescriptorProto {
    let value = |(number, name): (i32, &&str)| EnumValueDescriptorProto {
        name: Some((*name).into()),
        number: Some(number),
        options: None,
    };
    EnumDescriptorProto {
        name: Some(name.into()),
        value: (0..).zip(values).map(value).collect(),
        ..Default::default()
    }
}
