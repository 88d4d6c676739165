//! Reads and writes the files of a shared cache, which is a folder, a web server or an S3 bucket.

use std::{sync::Arc, time::Duration};

use object_store::{
    ClientOptions, HeaderMap, HeaderValue, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    http::HttpBuilder,
    local::LocalFileSystem,
    prefix::PrefixStore,
};
use tokio::runtime::Runtime;
use url::Url;

use super::location::SharedLocation;
use crate::support::{Error, Result, files, http, secrets, variables};

/// How long a server may stay silent, unless the user has set another time.
const SILENCE: Duration = Duration::from_secs(10);
/// A transfer of fewer bytes a second than this counts as stalled.
const SLOWEST: u64 = 128 << 10;
/// No step's result is this large when compressed, and an entry is held in memory.
const LARGEST: u64 = 2 << 30;

pub struct Remote {
    files: Arc<dyn ObjectStore>,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    silence: Duration,
}

impl Remote {
    /// Asks nothing of a server yet.
    pub fn open(location: &SharedLocation) -> Result<Self> {
        let silence = http::silence(SILENCE)?;
        // Our own limit depends on the size of what is sent.
        let options = ClientOptions::new().with_timeout_disabled();
        let retry = RetryConfig { max_retries: 2, retry_timeout: silence, ..RetryConfig::default() };
        let files: Arc<dyn ObjectStore> = match location {
            SharedLocation::Folder(folder) => Arc::new(in_folder(folder)?),
            SharedLocation::Server { url, authorization } => {
                let mut headers = HeaderMap::new();
                if let Some(authorization) = authorization {
                    let mut value = HeaderValue::from_str(authorization).map_err(failure)?;
                    value.set_sensitive(true);
                    headers.insert("authorization", value);
                }
                let options = options.with_allow_http(url.scheme() == "http").with_default_headers(headers);
                let server = HttpBuilder::new().with_url(url.as_str()).with_client_options(options).with_retry(retry);
                Arc::new(server.build().map_err(failure)?)
            }
            SharedLocation::Bucket(url) => Arc::new(in_bucket(url, options, retry)?),
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        Ok(Self { files, runtime: Some(runtime.map_err(failure)?), silence })
    }

    /// `None` if there is no such file.
    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(found) = self.wait(0, self.files.get(&name.into()))? else { return Ok(None) };
        if found.meta.size > LARGEST {
            return Err(Error::new(format!("{name} is too large to be ours")));
        }
        Ok(self.wait(found.meta.size, found.bytes())?.map(Vec::from))
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.wait(0, self.files.head(&name.into()))?.is_some())
    }

    /// Replaces any file of that name.
    pub fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        let done = self.wait(content.len() as u64, self.files.put(&name.into(), content.into()))?;
        done.map(drop).ok_or_else(|| Error::new("there is no such bucket or folder"))
    }

    /// Waits for a request that moves `bytes`. `None` if what it names is not found.
    fn wait<T>(&self, bytes: u64, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        let limit = self.silence + Duration::from_secs(bytes / SLOWEST);
        let runtime = self.runtime.as_ref().expect("it has not been dropped");
        match runtime.block_on(async { tokio::time::timeout(limit, request).await }) {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(object_store::Error::NotFound { .. })) => Ok(None),
            Ok(Err(cause)) => Err(failure(cause)),
            Err(_) => Err(Error::new(format!("it did not answer within {} s", limit.as_secs()))),
        }
    }
}

impl Drop for Remote {
    /// A read of a network disk may hang for ever, and is not waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn in_folder(folder: &std::path::Path) -> Result<LocalFileSystem> {
    files::create_dir(folder)?;
    LocalFileSystem::new_with_prefix(folder).map_err(failure)
}

/// The region, the endpoint and the credentials come from AWS's usual variables.
fn in_bucket(url: &Url, options: ClientOptions, retry: RetryConfig) -> Result<impl ObjectStore> {
    let mut bucket = AmazonS3Builder::from_env().with_bucket_name(url.host_str().unwrap_or_default());
    let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = endpoint.iter().find_map(|key| bucket.get_config_value(key));
    let is_on_loopback = endpoint.and_then(|it| Url::parse(&it).ok()).is_some_and(|url| http::is_loopback(&url));
    let options = options.with_allow_http(is_on_loopback || variables::is_on("AWS_ALLOW_HTTP"));

    // The library would go on to ask the machine's metadata service, since it does not know AWS's switch.
    let sources = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
    ];
    if variables::is_on("AWS_EC2_METADATA_DISABLED") && sources.iter().all(|key| bucket.get_config_value(key).is_none())
    {
        bucket = bucket.with_skip_signature(true);
    }
    let bucket = bucket.with_client_options(options).with_retry(retry).build().map_err(failure)?;
    Ok(PrefixStore::new(bucket, object_store::path::Path::from_url_path(url.path()).map_err(failure)?))
}

/// A server's reply may be a whole page, of which the first line is enough.
fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(secrets::hide_in_mirrors(cause.to_string().lines().next().unwrap_or_default()))
}
