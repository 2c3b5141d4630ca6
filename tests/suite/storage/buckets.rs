//! GCS, Azure and the region of an S3 bucket, against a mock on loopback. The endpoint and the credentials are always
//! given, and the agent's environment is empty.

use std::{
    collections::HashMap,
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use ddlgate_tests::{changefeed::*, *};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::{Rig, insert};

const REGION: &str = "eu-north-1";
const MODIFIED: &str = "Tue, 10 Mar 2026 06:00:00 GMT";
const ENTRIES_PER_PAGE: usize = 2;

/// Serves the folders below `root` as the bucket `logs` of each service, at `/s3`, `/gcs` and `/azure`.
async fn serve(root: PathBuf) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(converse(stream, root.clone()));
        }
    });
    port
}

async fn converse(mut stream: TcpStream, root: PathBuf) -> Option<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    loop {
        let (request, mut headers) = (lines.next_line().await.ok()??, HashMap::new());
        while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
            headers.insert(name.to_ascii_lowercase(), value.to_owned());
        }
        let (status, more, body) = answer(&root, request.split(' ').nth(1)?, &headers);
        let usual = format!("content-length: {}\r\netag: \"1\"\r\nlast-modified: {MODIFIED}", body.len());
        let head = format!("HTTP/1.1 {status} Mock\r\n{usual}\r\n{more}\r\n");
        let body = if request.starts_with("HEAD") { &[][..] } else { &body };
        writer.write_all(&[head.as_bytes(), body].concat()).await.ok()?;
    }
}

/// Gives the status, more headers and the body.
fn answer(root: &Path, target: &str, headers: &HashMap<String, String>) -> (u16, String, Vec<u8>) {
    let url = reqwest::Url::parse(&format!("http://localhost{target}")).unwrap();
    let query: HashMap<String, String> = url.query_pairs().into_owned().collect();
    let (service, key) = url.path()[1..].split_once("/logs").unwrap();
    let authorization = headers.get("authorization").map_or("", String::as_str);
    let has_token = query.get("sig").is_some_and(|signature| signature == "s3cret");
    match service {
        "s3" if !authorization.contains(&format!("/{REGION}/s3/")) => {
            return (301, format!("x-amz-bucket-region: {REGION}\r\n"), Vec::new());
        }
        "azure" if !authorization.starts_with("SharedKey reader:") && !has_token => {
            return (403, String::new(), Vec::new());
        }
        _ => {}
    }
    if let Some(prefix) = query.get("prefix") {
        let page = query.get("marker").or(query.get("continuation-token")).map_or(0, |page| page.parse().unwrap());
        return (200, String::new(), listing(root, prefix, page, service == "azure").into());
    }
    // A URL's query is decoded as a key must be.
    let decoded = reqwest::Url::parse(&format!("http://localhost?{}", &key[1..])).unwrap();
    let Ok(bytes) = fs::read(root.join(&*decoded.query_pairs().next().unwrap().0)) else {
        return (404, String::new(), Vec::new());
    };
    match headers.get("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) {
        None => (200, String::new(), bytes),
        Some((first, last)) => {
            let range = format!("content-range: bytes {first}-{last}/{}\r\n", bytes.len());
            (206, range, bytes[first.parse().unwrap()..=last.parse().unwrap()].into())
        }
    }
}

/// As some servers do, it ignores where a listing is asked to begin.
fn listing(root: &Path, prefix: &str, page: usize, is_azure: bool) -> String {
    let mut entries: Vec<_> = fs::read_dir(root.join(prefix)).into_iter().flatten().map(Result::unwrap).collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut items = String::new();
    for entry in entries.iter().skip(page * ENTRIES_PER_PAGE).take(ENTRIES_PER_PAGE) {
        let (name, file) = (format!("{prefix}{}", entry.file_name().display()), entry.metadata().unwrap());
        let size = file.len();
        items += &match (is_azure, file.is_dir()) {
            (true, true) => format!("<BlobPrefix><Name>{name}/</Name></BlobPrefix>"),
            (true, false) => format!(
                "<Blob><Name>{name}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>\
                 <Content-Length>{size}</Content-Length><Content-Type>text/csv</Content-Type></Properties></Blob>"
            ),
            (false, true) => format!("<CommonPrefixes><Prefix>{name}/</Prefix></CommonPrefixes>"),
            (false, false) => format!(
                "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>2026-03-10T06:00:00Z</LastModified></Contents>"
            ),
        };
    }
    let has_more = entries.len() > (page + 1) * ENTRIES_PER_PAGE;
    let next = |tag: &str| if has_more { format!("<{tag}>{}</{tag}>", page + 1) } else { String::new() };
    match is_azure {
        true => format!("<EnumerationResults><Blobs>{items}</Blobs>{}</EnumerationResults>", next("NextMarker")),
        false => format!("<ListBucketResult>{items}{}</ListBucketResult>", next("NextContinuationToken")),
    }
}

#[tokio::test]
async fn gcs_azure_and_an_s3_bucket_in_another_region_are_followed() {
    let rig = Rig::new(Options::default()).await;
    let root = rig.directory.path().parent().unwrap().to_owned();
    let endpoint = format!("endpoint=http://127.0.0.1:{}", serve(root.clone()).await);
    // With this account, the client asks nobody for a token.
    let account = r#"{"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true}"#;
    fs::write(root.join("account.json"), account).unwrap();
    let agent = |source: &str| {
        let mut agent =
            rig.gate.cli(&format!("agent storage --feed {FEED} --tier lake --source {source} --poll-ms 100"));
        agent.env_clear().env("DDLGATE_ENDPOINT", &rig.gate.address).args(["--target", &rig.target.url("root")]);
        agent
    };
    let azure = format!("azure://logs/sink?{endpoint}/azure&account-name=reader");
    let (a, mut rows) = (rig.create("a", true), Vec::new());
    for source in [
        format!("gcs://logs/sink?{endpoint}/gcs/storage/v1/&credentials-file={}/account.json", root.display()),
        format!("{azure}&account-key=czNjcmV0"),
        format!("{azure}&sas-token=sv%3D1%26sig%3Ds3cret"),
        format!("s3://logs/sink?{endpoint}/s3&access-key=reader&secret-access-key=s3cret"),
    ] {
        let agent = Process::spawn(&mut agent(&source));
        // The second time, the listing goes on from the last known file.
        for _ in 0..2 {
            let id = rows.len() as u16;
            rig.rows(&a, &[insert(20 + u64::from(id), id.into(), "a")]);
            rig.directory.checkpoint(21 + u64::from(id));
            rows.push(format!("{id}a"));
            rig.until_holds("a", &rows.join(" ")).await;
        }
        assert!(!agent.log().contains("s3cret") && !agent.log().contains("czNjcmV0"), "{}", agent.log());
    }

    let mut stranger = agent(&format!("{azure}&sas-token=sv%3D1%26sig%3Dwr0ng"));
    let log = Process::spawn(stranger.args(["--until-caught-up", "--give-up-after", "0"])).failure().await;
    assert!(log.contains("403") && !log.contains("wr0ng"), "{log}");
}
