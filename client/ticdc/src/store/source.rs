//! Where a changefeed's directory is.

use std::{fmt, path::PathBuf};

use url::Url;

use crate::error::{Error, ErrorKind, Result};

/// A local directory, or a prefix in a bucket of S3, GCS or Azure. It never prints its credentials.
#[derive(Clone)]
pub struct Source(pub(super) Location);

#[derive(Clone)]
pub(super) enum Location {
    Local(PathBuf),
    Bucket(BucketUri),
}

#[derive(Clone)]
pub(super) struct BucketUri {
    pub service: Service,
    pub name: String,
    pub prefix: String,
    parameters: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    S3,
    Gcs,
    Azure,
}

impl Source {
    /// Reads a path, or a TiCDC sink URI: `file:///PATH`, or `SCHEME://BUCKET/PREFIX?…` with the scheme `s3`, `gcs`,
    /// `gs`, `azure` or `azblob`. Parameters that only concern the writer are ignored.
    pub fn new(text: &str) -> Result<Self> {
        if !text.contains("://") {
            return Ok(Self(Location::Local(text.into())));
        }
        // No part of the text is quoted, since it can hold a secret key.
        let invalid = || Error::from(ErrorKind::InvalidSource);
        let url = Url::parse(text).map_err(|_| invalid())?;
        let path = object_store::path::Path::from_url_path(url.path()).map_err(|_| invalid())?.to_string();
        let service = match url.scheme() {
            "file" | "local" if url.host().is_none() => return Ok(Self(Location::Local(format!("/{path}").into()))),
            "s3" => Service::S3,
            "gcs" | "gs" => Service::Gcs,
            "azure" | "azblob" => Service::Azure,
            _ => return Err(invalid()),
        };
        let name = url.host_str().filter(|_| url.username().is_empty()).ok_or_else(invalid)?.into();
        // As in TiCDC, a plus sign is no space: secret keys hold them.
        let query = url.query().unwrap_or_default().replace('+', "%2B");
        let parameters = url::form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| (name.to_ascii_lowercase().replace('_', "-"), value.into_owned()));
        Ok(Self(Location::Bucket(BucketUri { service, name, prefix: path, parameters: parameters.collect() })))
    }
}

impl BucketUri {
    /// As in TiCDC, the first value counts, and an empty one is the same as none.
    pub fn parameter(&self, wanted: &str) -> Option<&str> {
        let (_, value) = self.parameters.iter().find(|(name, _)| name == wanted)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Location::Local(path) => write!(f, "{}", path.display().to_string().escape_debug()),
            Location::Bucket(BucketUri { service, name, prefix, .. }) => {
                let scheme = match service {
                    Service::S3 => "s3",
                    Service::Gcs => "gcs",
                    Service::Azure => "azure",
                };
                write!(f, "{scheme}://{name}/{}", prefix.escape_debug())
            }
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
        let Location::Bucket(uri) = source.0 else { panic!("not a bucket") };
        assert_eq!(uri.parameter("secret-access-key"), Some("s3+cret"));
        for (text, shown) in [
            ("file:///var/feed?protocol=csv", "/var/feed"),
            ("gs://logs/a?credentials-file=s3cret", "gcs://logs/a"),
            ("azblob://logs/a?account-key=s3cret", "azure://logs/a"),
        ] {
            assert_eq!(Source::new(text).unwrap().to_string(), shown);
        }
        for text in ["hdfs://logs?key=s3cret", "s3://me:s3cret@logs", "azure://?account-key=s3cret"] {
            assert!(!Source::new(text).unwrap_err().to_string().contains("s3cret"), "{text}");
        }
    }
}
