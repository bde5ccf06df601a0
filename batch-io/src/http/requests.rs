//! Sends items to an HTTP API, with an idempotency key for each request.

use super::{Api, HttpError};
use crate::{WriteError, format::json::encode};
use batch_core::{
    __private::{Yes, locked},
    BoxError, Context, IdempotencyKey, Processor, SharedProcessor, Timing,
    fault::Fatal,
    store::Digest,
};
use reqwest::{
    Method, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;
use std::{collections::HashSet, sync::Mutex};

type Of<I> = Box<dyn Fn(&I) -> String + Send + Sync>;

/// Sends each item as JSON, at least once, with an `Idempotency-Key` that a retry or restart repeats.
#[must_use]
pub struct Requests<I> {
    api: Api,
    method: Method,
    url: Url,
    segments: Vec<Of<I>>,
    key: Option<Of<I>>,
    key_header: String,
    /// The idempotency keys of requests that failed, but that the server may still have carried out.
    in_doubt: Mutex<HashSet<HeaderValue>>,
}

/// Sends each chunk as one JSON array. If the server rejects the array, it is halved repeatedly to find the bad item.
#[must_use]
pub struct PerChunk<I>(Requests<I>);

impl<I> Requests<I> {
    pub(super) fn new(api: Api, method: Method, url: Url) -> Self {
        Self {
            api,
            method,
            url,
            segments: Vec::new(),
            key: None,
            key_header: "Idempotency-Key".to_owned(),
            in_doubt: Mutex::default(),
        }
    }

    /// Adds a segment to the path, such as the item's id. It is escaped, and stays one segment.
    pub fn segment<S: ToString>(mut self, of: impl Fn(&I) -> S + Send + Sync + 'static) -> Self {
        self.segments.push(Box::new(move |item| of(item).to_string()));
        self
    }

    /// Takes the idempotency key from the item, so that the key is the same in every job instance and input order.
    ///
    /// By default, the key is a hash of the instance, the step, the record's number and the body.
    pub fn idempotency_key<S: ToString>(
        self,
        of: impl Fn(&I) -> S + Send + Sync + 'static,
    ) -> Self {
        Self { key: Some(Box::new(move |item| of(item).to_string())), ..self }
    }

    /// Sends the idempotency key in the header with this name.
    pub fn idempotency_header(self, name: &str) -> Self {
        Self { key_header: name.to_owned(), ..self }
    }

    /// Sends a request for each chunk, and not for each item.
    pub fn per_chunk(self) -> PerChunk<I> {
        PerChunk(self)
    }

    /// Sends one request. The default key includes the body, so that two different items never share a key, even if
    /// records have moved in the input.
    async fn deliver(
        &self,
        url: Url,
        body: Vec<u8>,
        key: Option<String>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let key = match key {
            Some(key) => key,
            None => Digest::of(
                &[context.get::<IdempotencyKey>()?.to_string().as_bytes(), &body].concat(),
            ),
        };
        let key = HeaderValue::try_from(key)
            .map_err(|_| WriteError("its idempotency key has a control character".into()))?;
        let request =
            self.api.request(self.method.clone(), url, CONTENT_TYPE).header(&self.key_header, &key);
        let answer = self.api.call(request.body(body)).await;
        let mut response = self.settle(key, answer)?;
        // Read the whole reply, so that the connection can be reused for the next request.
        while let Ok(Some(_)) = response.chunk().await {}
        Ok(())
    }

    /// Tracks the requests whose outcome is unknown, and turns a 409 for such a request into `InProgress`. Skipping or
    /// splitting the request could store a delivered item as a reject, or deliver it twice.
    fn settle<T>(&self, key: HeaderValue, answer: Result<T, HttpError>) -> Result<T, HttpError> {
        let mut in_doubt = locked(&self.in_doubt);
        match &answer {
            Err(HttpError::Status { status: StatusCode::CONFLICT, message, .. })
                if in_doubt.contains(&key) =>
            {
                return Err(HttpError::InProgress(message.clone()));
            }
            Err(HttpError::Status { status, .. }) if !status.is_server_error() => {}
            Err(HttpError::Transport(error)) if error.is_connect() => {}
            Err(_) => _ = in_doubt.insert(key),
            Ok(_) => _ = in_doubt.remove(&key),
        }
        answer
    }
}

/// The marker type with which this crate's own stages implement `Processor`.
pub enum Own {}

impl<I: Serialize + 'static> Processor<I, Own> for Requests<I> {
    type Output = ();
    type Error = HttpError;
    const TIMING: Timing = Timing::AfterCommit;

    async fn call(&mut self, item: &I, context: &Context<'_>) -> Result<(), BoxError> {
        self.call_shared(item, context).await
    }
}

impl<I: Serialize + 'static> SharedProcessor<I, Own> for Requests<I> {
    type Overlaps = Yes;

    async fn call_shared(&self, item: &I, context: &Context<'_>) -> Result<(), BoxError> {
        let mut url = self.url.clone();
        for segment in self.segments.iter().map(|of| of(item)) {
            if ["", ".", ".."].contains(&&*segment) || segment.contains(char::is_control) {
                return Err(
                    WriteError(format!("{segment:?} cannot be a part of a path").into()).into()
                );
            }
            url.path_segments_mut()
                .iter_mut()
                .for_each(|path| _ = path.pop_if_empty().push(&segment));
        }
        self.deliver(url, encode(item)?, self.key.as_ref().map(|of| of(item)), context).await
    }
}

impl<I: Serialize + 'static> Processor<[I], Own> for PerChunk<I> {
    type Output = ();
    type Error = HttpError;
    const TIMING: Timing = Timing::AfterCommit;

    async fn call(&mut self, items: &[I], context: &Context<'_>) -> Result<(), BoxError> {
        let Self(requests) = self;
        if !requests.segments.is_empty() {
            return Err(Fatal(
                "a request for a whole chunk cannot have an item's `.segment(..)`".to_owned(),
            )
            .into());
        }
        let of_all = |of: &Of<I>| {
            Digest::of(format!("{:?}", items.iter().map(of).collect::<Vec<_>>()).as_bytes())
        };
        requests
            .deliver(
                requests.url.clone(),
                encode(&items)?,
                requests.key.as_ref().map(of_all),
                context,
            )
            .await
    }
}
