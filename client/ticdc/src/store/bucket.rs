//! The clients for S3, GCS and Azure. A URI's parameters mean what they mean to TiCDC, and take the place of the
//! environment's variables.

use std::{sync::Arc, time::Duration};

use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig, StaticCredentialProvider,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    list::PaginatedListStore,
};
use tokio::sync::OnceCell;
use url::Url;

use super::source::{BucketUri, Service};
use crate::error::{Error, ErrorKind, Result};

const REGION_WITHIN: Duration = Duration::from_secs(10);

pub(super) trait BucketClient: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> BucketClient for T {}

pub struct Bucket {
    pub(super) prefix: String,
    /// Has the region that the URI or the environment gives, if any.
    configured: Arc<dyn BucketClient>,
    /// For an S3 bucket whose region is to be asked for: the client's settings, and the bucket's address.
    lookup: Option<(AmazonS3Builder, String)>,
    in_its_region: OnceCell<Arc<dyn BucketClient>>,
}

impl Bucket {
    /// Sends no request.
    pub(super) fn new(uri: &BucketUri) -> Result<Self> {
        install_tls_provider();
        let mut lookup = None;
        let mut build = || -> std::result::Result<Arc<dyn BucketClient>, Box<dyn std::error::Error>> {
            Ok(match uri.service {
                Service::S3 => {
                    let (builder, address) = s3(AmazonS3Builder::from_env(), uri)?;
                    // Other providers may answer with a wrong region, so TiCDC does not ask them.
                    if uri.parameter("region").is_none() && uri.parameter("provider").is_none_or(|name| name == "aws") {
                        lookup = Some((builder.clone(), address));
                    }
                    Arc::new(builder.build()?)
                }
                Service::Gcs => Arc::new(gcs(uri)?.build()?),
                Service::Azure => Arc::new(azure(uri)?.build()?),
            })
        };
        let configured =
            build().map_err(|cause| ErrorKind::Config(format!("cannot use the bucket {:?}: {cause}", uri.name)))?;
        Ok(Self { prefix: uri.prefix.clone(), configured, lookup, in_its_region: OnceCell::new() })
    }

    /// The first call that reaches an S3 bucket learns its region.
    pub(super) async fn client(&self) -> Result<&dyn BucketClient> {
        let Some((builder, address)) = &self.lookup else { return Ok(&*self.configured) };
        let find = async || match region_of(address).await {
            Ok(Some(region)) => match builder.clone().with_region(region).build() {
                Ok(client) => Ok(Arc::new(client) as Arc<dyn BucketClient>),
                Err(error) => Err(Error::from(ErrorKind::Io(format!("cannot use the bucket in its region: {error}")))),
            },
            Err(error) if builder.get_config_value(&AmazonS3ConfigKey::Region).is_none() => {
                Err(Error::from(ErrorKind::Io(format!(
                    "cannot ask for the bucket's region: {error}; check --source, or give its parameter region"
                ))))
            }
            _ => Ok(self.configured.clone()),
        };
        Ok(&**self.in_its_region.get_or_try_init(find).await?)
    }
}

fn install_tls_provider() {
    // It fails only if the process has a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the other provider needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The agent has its own retries, and says what it waits for.
fn few_retries() -> RetryConfig {
    RetryConfig { max_retries: 2, ..Default::default() }
}

/// S3 names the region in its answer to HeadBucket, even if that is a redirect or a refusal.
async fn region_of(address: &str) -> reqwest::Result<Option<String>> {
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REGION_WITHIN);
    let answer = client.build()?.head(address).send().await?;
    if answer.status().is_server_error() && answer.status() != reqwest::StatusCode::NOT_IMPLEMENTED {
        answer.error_for_status_ref()?;
    }
    let region = answer.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    // It becomes a part of a host's name.
    let is_name = |region: &&str| !region.is_empty() && region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    Ok(region.filter(is_name).map(String::from))
}

fn endpoint(text: &str) -> std::result::Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.filter(|url| url.username().is_empty() && url.password().is_none() && url.query().is_none());
    url.ok_or_else(|| "give its endpoint as http://HOST:PORT or https://HOST".into())
}

/// Also gives the bucket's address.
fn s3(mut builder: AmazonS3Builder, uri: &BucketUri) -> std::result::Result<(AmazonS3Builder, String), String> {
    use AmazonS3ConfigKey as Key;
    let name = &uri.name;
    if let Some(parameter) = ["role-arn", "external-id", "profile"].iter().find(|name| uri.parameter(name).is_some()) {
        return Err(format!("{parameter} is not supported; give credentials in the AWS_ variables"));
    }
    // As in TiCDC, which takes Go's words for false, and knows that these providers have no path style.
    let path_style = uri.parameter("force-path-style").map(str::to_ascii_lowercase);
    let hosted = matches!(path_style.as_deref(), Some("false" | "f" | "0"))
        || matches!(uri.parameter("provider"), Some("alibaba" | "netease" | "tencent"));
    if hosted || path_style.is_some() {
        builder = builder.with_virtual_hosted_style_request(hosted);
    }
    // A session token in the environment belongs to another key.
    if let Some((key_id, secret_key)) = uri.parameter("access-key").zip(uri.parameter("secret-access-key")) {
        let token = uri.parameter("session-token").map(String::from);
        let credential = AwsCredential { key_id: key_id.into(), secret_key: secret_key.into(), token };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    for (parameter, key) in [
        ("endpoint", Key::S3Endpoint),
        ("region", Key::Region),
        ("access-key", Key::AccessKeyId),
        ("secret-access-key", Key::SecretAccessKey),
        ("session-token", Key::Token),
    ] {
        if let Some(value) = uri.parameter(parameter) {
            builder = builder.with_config(key, value);
        }
    }
    builder = builder.with_retry(few_retries()).with_bucket_name(name);
    let Some(text) = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint)) else {
        let region = builder.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".into());
        return Ok((builder, format!("https://s3.{region}.amazonaws.com/{name}")));
    };
    let mut url = endpoint(&text)?;
    if hosted {
        let host = format!("{name}.{}", url.host_str().unwrap_or_default());
        url.set_host(Some(&host)).map_err(|_| "leave out force-path-style=false and provider")?;
    }
    let base = url.as_str().trim_end_matches('/');
    let builder = builder.with_allow_http(url.scheme() == "http").with_config(Key::S3Endpoint, base);
    Ok((builder, if hosted { base.into() } else { format!("{base}/{name}") }))
}

fn gcs(uri: &BucketUri) -> std::result::Result<GoogleCloudStorageBuilder, String> {
    let mut builder = match uri.parameter("credentials-file") {
        None => GoogleCloudStorageBuilder::from_env(),
        Some(path) => {
            let text = std::fs::read(path).map_err(|error| format!("cannot read its credentials-file: {error}"))?;
            // The parser's own message could quote a secret.
            let file: serde_json::Value =
                serde_json::from_slice(&text).map_err(|_| "its credentials-file is not JSON")?;
            match file["type"] == "authorized_user" {
                true => GoogleCloudStorageBuilder::new().with_application_credentials(path),
                false => GoogleCloudStorageBuilder::new().with_service_account_path(path),
            }
        }
    };
    if let Some(url) = uri.parameter("endpoint").map(endpoint).transpose()? {
        // TiCDC is given the address of the JSON API. object_store uses the XML API, which lies above it.
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/storage/v1");
        let allows_http = (url.scheme() == "http").to_string();
        builder =
            builder.with_base_url(base).with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), allows_http);
    }
    Ok(builder.with_retry(few_retries()).with_bucket_name(&uri.name))
}

fn azure(uri: &BucketUri) -> std::result::Result<MicrosoftAzureBuilder, String> {
    use AzureConfigKey as Key;
    let mut builder = MicrosoftAzureBuilder::from_env();
    // Each has the name under which TiCDC looks for it in the environment, if object_store has another.
    for (parameter, variable, key) in [
        ("account-name", Some("AZURE_STORAGE_ACCOUNT"), Key::AccountName),
        ("account-key", Some("AZURE_STORAGE_KEY"), Key::AccessKey),
        ("sas-token", None, Key::SasKey),
        ("encryption-key", None, Key::EncryptionKey),
        ("endpoint", None, Key::Endpoint),
    ] {
        if let Some(value) = uri.parameter(parameter).map(String::from).or_else(|| std::env::var(variable?).ok()) {
            builder = builder.with_config(key, value);
        }
    }
    if uri.parameter("sas-token").is_some() {
        builder = builder.with_credential_type("sas_token");
    } else if uri.parameter("account-key").is_some() {
        builder = builder.with_credential_type("access_key");
    }
    if builder.get_config_value(&Key::AccountName).is_none() {
        return Err("give its parameter account-name, or AZURE_STORAGE_ACCOUNT".into());
    }
    if let Some(text) = builder.get_config_value(&Key::Endpoint) {
        builder = builder.with_allow_http(endpoint(&text)?.scheme() == "http");
    }
    Ok(builder.with_retry(few_retries()).with_container_name(&uri.name))
}

#[cfg(test)]
mod tests {
    use super::{
        super::source::{Location, Source},
        *,
    };

    /// Signing sends no request.
    async fn address_of_a_file(parameters: &str) -> String {
        use object_store::signer::Signer;
        let uri = format!("s3://logs?endpoint=http://localhost:1&access-key=k&secret-access-key=s&{parameters}");
        let Location::Bucket(uri) = Source::new(&uri).unwrap().0 else { panic!("not a bucket") };
        install_tls_provider();
        let bucket = s3(AmazonS3Builder::new().with_token("ambient"), &uri).unwrap().0.build().unwrap();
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
