//! Where a changefeed's directory is.

use std::{fmt, path::PathBuf, sync::Arc};

use object_store::{
    StaticCredentialProvider,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential},
};
use url::Url;

use crate::Error;

/// A local directory, or a prefix in an S3 bucket. It never prints its credentials.
#[derive(Clone)]
pub struct Source(pub(super) Place);

#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    S3 { bucket: String, prefix: String, parameters: Vec<(String, String)> },
}

impl Source {
    /// Reads a path, or a TiCDC sink URI: `file:///PATH` or `s3://BUCKET/PREFIX?endpoint=…`. Parameters that only
    /// concern the writer are ignored.
    pub fn new(text: &str) -> Result<Self, Error> {
        if !text.contains("://") {
            return Ok(Self(Place::Local(text.into())));
        }
        // No part of the text is quoted, since it can hold a secret key.
        let invalid = || Error::InvalidUrl("the source cannot be read; give a directory or s3://BUCKET/PREFIX".into());
        let url = Url::parse(text).map_err(|_| invalid())?;
        let path = object_store::path::Path::from_url_path(url.path()).map_err(|_| invalid())?.to_string();
        match (url.scheme(), url.host_str()) {
            ("file" | "local", None) => Ok(Self(Place::Local(format!("/{path}").into()))),
            ("s3", Some(bucket)) if url.username().is_empty() => {
                // As in TiCDC, a plus sign is no space: secret keys hold them.
                let query = url.query().unwrap_or_default().replace('+', "%2B");
                let parameters = url::form_urlencoded::parse(query.as_bytes())
                    .map(|(name, value)| (name.to_lowercase().replace('_', "-"), value.into_owned()));
                Ok(Self(Place::S3 { bucket: bucket.into(), prefix: path, parameters: parameters.collect() }))
            }
            _ => Err(invalid()),
        }
    }
}

/// The URI's parameters take the place of the `AWS_` variables that `builder` holds.
pub(super) fn bucket(
    mut builder: AmazonS3Builder,
    name: &str,
    parameters: &[(String, String)],
) -> Result<AmazonS3, Error> {
    let unsuitable = |cause: String| Error::Unsuitable(format!("cannot use the bucket {name:?}: {cause}"));
    let given = |wanted: &str| parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
    // As in TiCDC, which takes Go's words for false, and knows that these providers have no path style.
    let hosted = given("force-path-style").is_some_and(|value| matches!(&*value.to_lowercase(), "false" | "f" | "0"))
        || matches!(given("provider").as_deref(), Some("alibaba" | "netease" | "tencent"));
    if hosted || given("force-path-style").is_some() {
        builder = builder.with_virtual_hosted_style_request(hosted);
    }
    // A session token in the environment belongs to another key.
    if let Some((key_id, secret_key)) = given("access-key").zip(given("secret-access-key")) {
        let credential = AwsCredential { key_id, secret_key, token: given("session-token") };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    for (parameter, value) in parameters {
        builder = match parameter.as_str() {
            "endpoint" => builder.with_config(Key::S3Endpoint, value),
            "region" => builder.with_region(value),
            "access-key" => builder.with_access_key_id(value),
            "secret-access-key" => builder.with_secret_access_key(value),
            "session-token" => builder.with_token(value),
            "role-arn" | "external-id" | "profile" => {
                return Err(unsuitable(format!(
                    "{parameter} is not supported; give credentials in the AWS_ variables"
                )));
            }
            _ => builder,
        };
    }
    if let Some(endpoint) = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint)) {
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
        let mut url = url.ok_or_else(|| unsuitable("give its endpoint as http://HOST:PORT or https://HOST".into()))?;
        if hosted {
            let host = format!("{name}.{}", url.host_str().unwrap_or_default());
            url.set_host(Some(&host))
                .map_err(|_| unsuitable("leave out force-path-style=false and provider".into()))?;
        }
        builder = builder.with_allow_http(url.scheme() == "http");
        builder = builder.with_config(Key::S3Endpoint, url.as_str().trim_end_matches('/'));
    }
    // It fails only if the process has a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the other provider needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The agent has its own retries, and says what it waits for.
    let retry = object_store::RetryConfig { max_retries: 2, ..Default::default() };
    builder.with_retry(retry).with_bucket_name(name).build().map_err(|error| unsuitable(error.to_string()))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(path) => write!(f, "{}", path.display().to_string().escape_debug()),
            Place::S3 { bucket, prefix, .. } => write!(f, "s3://{bucket}/{}", prefix.escape_debug()),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sink_uri_is_read_and_its_secret_is_never_printed() {
        let source = Source::new("s3://logs/a%20b/?protocol=csv&Secret_Access_Key=s3+cret").unwrap();
        assert_eq!(format!("{source} {source:?}"), "s3://logs/a b Source(s3://logs/a b)");
        let Place::S3 { parameters, .. } = source.0 else { panic!("not S3") };
        assert_eq!(parameters[1], ("secret-access-key".into(), "s3+cret".into()));
        assert_eq!(Source::new("file:///var/feed?protocol=csv").unwrap().to_string(), "/var/feed");
        for text in ["gcs://logs?key=s3cret", "s3://me:s3cret@logs", "s3://?secret-access-key=s3cret"] {
            assert!(!Source::new(text).unwrap_err().to_string().contains("s3cret"), "{text}");
        }
    }

    /// Signing sends no request.
    async fn address_of_a_file(parameters: &str) -> String {
        use object_store::signer::Signer;
        let uri = format!("s3://logs?endpoint=http://localhost:1&access-key=k&secret-access-key=s&{parameters}");
        let Place::S3 { parameters, .. } = Source::new(&uri).unwrap().0 else { panic!("not S3") };
        let bucket = bucket(AmazonS3Builder::new().with_token("ambient"), "logs", &parameters).unwrap();
        bucket
            .signed_url(reqwest::Method::GET, &"file".into(), std::time::Duration::from_secs(60))
            .await
            .unwrap()
            .into()
    }

    #[tokio::test]
    async fn a_bucket_is_addressed_as_ticdc_addresses_it() {
        for (parameters, start) in [
            ("", "http://localhost:1/logs/file"),
            ("force-path-style=true&provider=ceph", "http://localhost:1/logs/file"),
            ("force_path_style=0", "http://logs.localhost:1/file"),
            ("provider=alibaba", "http://logs.localhost:1/file"),
        ] {
            let address = address_of_a_file(parameters).await;
            assert!(address.starts_with(start), "{parameters}: {address}");
        }
    }

    #[tokio::test]
    async fn a_key_in_the_uri_takes_no_token_from_the_environment() {
        assert!(!address_of_a_file("").await.contains("Security-Token"));
        assert!(address_of_a_file("session-token=own").await.contains("Security-Token=own"));
    }
}
