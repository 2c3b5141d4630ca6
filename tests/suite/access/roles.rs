//! Every method that reflection lists, against every kind of token.

use std::{collections::BTreeMap, fs, process::Command};

use ddlgate_tests::*;
use futures_util::stream;
use prost::{Message, encoding::string};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic::{Request, Status, body::Body, codegen::http, transport::Channel};
use tonic_types::StatusExt;
use tower::ServiceExt;

use super::Keyring;
use crate::raw::Verbatim;

const ROLES: [&str; 5] = ["reader", "producer", "consumer", "admin", "peer"];

struct Caller(Channel);

impl Caller {
    fn new(gate: &Gate) -> Self {
        Self(Channel::from_shared(format!("http://{}", gate.address)).unwrap().connect_lazy())
    }

    /// The reason of the refusal, else its code, else "OK".
    async fn call(&self, path: &str, token: Option<&str>, messages: Vec<Vec<u8>>) -> String {
        let mut request = Request::new(stream::iter(messages));
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        let Err(status) = grpc.streaming(request, path.parse().unwrap(), Verbatim).await else { return "OK".into() };
        status.get_details_error_info().map_or_else(|| format!("{:?}", status.code()), |info| info.reason)
    }
}

/// The request of each method, by its path.
fn reflected_methods(gate: &Gate, keyring: &Keyring) -> BTreeMap<String, DescriptorProto> {
    let file = keyring.token_file("descriptors");
    let mut grpcurl = Command::new(tool("grpcurl"));
    grpcurl.args(["-plaintext", "-H", &format!("authorization: Bearer {}", keyring.token("limited"))]);
    let output = grpcurl.arg("-protoset-out").arg(&file).args([&gate.address, "describe"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let files = FileDescriptorSet::decode(&fs::read(file).unwrap()[..]).unwrap().file;
    let message = |name: &str| {
        let mut all = files.iter().flat_map(|file| file.message_type.iter().map(move |one| (file.package(), one)));
        all.find(|(package, one)| name == format!(".{package}.{}", one.name())).unwrap().1.clone()
    };
    let mut methods = BTreeMap::new();
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |service| (file, service))) {
        for method in &service.method {
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            methods.insert(path, message(method.input_type()));
        }
    }
    methods
}

/// Sets those of the fields that the request has.
fn message(request: &DescriptorProto, values: &[(&str, &str)]) -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    for (name, value) in values {
        if let Some(field) = request.field.iter().find(|field| field.name() == *name) {
            string::encode(field.number() as u32, &value.to_string(), &mut bytes);
        }
    }
    vec![bytes]
}

/// The first cell of the row of docs/access.md that lists the method.
fn documented_roles(method: &str) -> String {
    let page = manual("docs/access.md");
    let row = page.lines().find(|line| line.starts_with('|') && line.contains(&format!("`{method}`")));
    row.unwrap_or_else(|| panic!("docs/access.md gives {method} no role")).split('|').nth(1).unwrap().into()
}

#[tokio::test]
async fn every_method_is_open_to_the_documented_roles_feeds_and_tiers_and_to_no_others() {
    let keyring = Keyring::with(&["limited --role admin --feed mine", "tiered --role admin --tier mine"]);
    ROLES.iter().for_each(|role| keyring.add(&format!("{role} --role {role}")));
    let gate = Gate::start_with(&["--access-file", &keyring.access_file()]).await;
    let (caller, methods) = (Caller::new(&gate), reflected_methods(&gate, &keyring));
    assert!(methods.len() > 30, "{:?}", methods.keys());

    for (path, request) in &methods {
        let is_let_in = async |name: &str, values: &[(&str, &str)]| {
            let answer = caller.call(path, Some(&keyring.token(name)), message(request, values)).await;
            assert!(!["NO_CREDENTIALS", "Unimplemented"].contains(&answer.as_str()), "{path} {name}: {answer}");
            answer != "WRONG_ROLE"
        };
        let mine = [("feed", "mine"), ("tier", "mine")];
        let is_health_check = path.starts_with("/grpc.health.");
        for token in [None, Some("wrong")] {
            let expected = if is_health_check { "OK" } else { "NO_CREDENTIALS" };
            assert_eq!(caller.call(path, token, message(request, &mine)).await, expected, "{path}");
        }
        if !path.starts_with("/ddlgate.") || path.ends_with("/ListFeeds") || path.ends_with("/GetCluster") {
            assert!(is_let_in("reader", &[]).await && is_let_in("limited", &[]).await, "{path}");
            continue;
        }

        let roles = documented_roles(path.rsplit('/').next().unwrap());
        for role in ROLES {
            let expected =
                (role == "admin" && !roles.contains("peer")) || roles.contains("any") || roles.contains(role);
            assert_eq!(is_let_in(role, &mine).await, expected, "{path} {role}");
        }

        let has = |name| request.field.iter().any(|field| field.name() == name);
        assert_eq!(is_let_in("limited", &mine).await, has("feed"), "{path}");
        assert!(!is_let_in("limited", &[("feed", "other")]).await, "{path}");
        assert!(!is_let_in("limited", &[("feed", "mine"), ("feed", "other")]).await, "{path}");
        assert!(!is_let_in("limited", &[("tier", "mine")]).await, "{path}");

        let may_name_no_tier = roles.contains("any") || path.ends_with("/CreateFeed");
        assert_eq!(is_let_in("tiered", &[("feed", "mine")]).await, may_name_no_tier, "{path}");
        if has("tier") {
            assert!(is_let_in("tiered", &mine).await, "{path}");
            assert!(!is_let_in("tiered", &[("feed", "mine"), ("tier", "mine"), ("tier", "other")]).await, "{path}");
        }
    }
}

#[tokio::test]
async fn a_malformed_call_with_a_token_is_refused_as_one_without() {
    let keyring = Keyring::with(&["limited --role admin --feed mine"]);
    let gate = Gate::start_with(&["--access-file", &keyring.access_file()]).await;
    let (caller, token) = (Caller::new(&gate), keyring.token("limited"));
    let status = async |messages| caller.call("/ddlgate.v1.QueryService/GetStatus", Some(&token), messages).await;
    let (mine, other) = (b"\x0a\x04mine".to_vec(), b"\x0a\x05other".to_vec());

    assert_eq!(status(vec![mine.clone()]).await, "FEED_NOT_FOUND");
    assert_eq!(status(vec![mine.clone(), other]).await, "WRONG_ROLE");
    assert_eq!(status(vec![]).await, "INVALID_FIELD");
    assert_eq!(status(vec![b"\x0a\x09mine".to_vec()]).await, "INVALID_FIELD");
    // The same field over and over, so that the message comes in many frames.
    let fitting = ddlgate_core::limits::REQUEST_BYTES / mine.len();
    assert_eq!(status(vec![mine.repeat(20_000)]).await, "FEED_NOT_FOUND");
    assert_eq!(status(vec![mine.repeat(fitting + 1)]).await, "LIMIT_EXCEEDED");

    let form = http::Request::post("/ddlgate.v1.QueryService/ListFeeds")
        .header("authorization", format!("Bearer {token}"))
        .header("content-type", "text/plain");
    let reply = caller.0.clone().oneshot(form.body(Body::empty()).unwrap()).await.unwrap();
    assert_contains(Status::from_header_map(reply.headers()).unwrap().message(), &["not application/grpc"]);

    let unknown = "/ddlgate.v1.QueryService/AddedLater";
    assert_eq!(caller.call(unknown, Some(&token), vec![mine.clone()]).await, "Unimplemented");
    assert_eq!(caller.call(unknown, None, vec![mine]).await, "NO_CREDENTIALS");
}
