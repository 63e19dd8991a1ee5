//! The object store that holds chunks' bytes, if the config names one.

use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Error, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use uuid::Uuid;

use super::{Result, StoreError};
use crate::{
    base::{ChunkId, Owner},
    config::BlobsOptions,
};

const REQUESTS_AT_ONCE: usize = 32;

pub(super) struct Objects {
    bucket: AmazonS3,
    prefix: Path,
    /// How long an object outlives its chunk.
    pub keep: Duration,
}

impl Objects {
    /// Credentials, the region and the endpoint come from the `AWS_` variables.
    pub fn new(options: &BlobsOptions) -> anyhow::Result<Self> {
        let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        // Only an endpoint that the operator has named can be plain HTTP.
        let builder = AmazonS3Builder::from_env().with_allow_http(true).with_retry(retry);
        Ok(Self {
            bucket: builder.with_bucket_name(&options.url.bucket).build().context("cannot use `blobs.url`")?,
            prefix: Path::from(&*options.url.prefix),
            keep: options.keep(),
        })
    }

    /// A name is never used twice, so that deleting an old copy of a chunk cannot hit a new one.
    pub fn new_name(owner: &Owner, chunk: ChunkId) -> String {
        let folder = Uuid::new_v5(&Uuid::NAMESPACE_OID, owner.key().as_bytes());
        format!("{}/{chunk}.{}", folder.simple(), Uuid::new_v4().simple())
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    pub async fn put(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()> {
        let put =
            |(name, bytes): (String, Vec<u8>)| async move { self.bucket.put(&self.path(&name), bytes.into()).await };
        stream::iter(objects)
            .map(put)
            .buffer_unordered(REQUESTS_AT_ONCE)
            .map_ok(drop)
            .try_collect()
            .await
            .map_err(failure)
    }

    /// Each one's bytes, unless it is missing.
    pub async fn get(&self, names: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        let get = |name: String| async move {
            match self.bucket.get(&self.path(&name)).await {
                Err(Error::NotFound { .. }) => Ok(None),
                found => Ok(Some(found?.bytes().await?.into())),
            }
        };
        stream::iter(names).map(get).buffered(REQUESTS_AT_ONCE).try_collect().await.map_err(failure)
    }

    pub async fn delete(&self, names: &[String]) -> Result<()> {
        let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
        let mut outcomes = self.bucket.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(failure(error)),
            }
        }
        Ok(())
    }
}

fn failure(error: Error) -> StoreError {
    let message = format!("the object store of `blobs`: {error}");
    if matches!(error, Error::Generic { .. }) { StoreError::Unavailable(message) } else { StoreError::Broken(message) }
}
