//! Writes to and reads from an HTTP API, with reqwest.

mod error;
mod next_page;
mod pages;
mod requests;

pub use error::{HttpError, check};
pub use pages::{PageError, Pages};
pub use requests::{PerChunk, Requests};
pub use reqwest::{self, Method};

use batch_core::{BoxError, fault::Fatal};
use reqwest::{
    Client, RequestBuilder, Response, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use std::{fmt, time::Duration};

/// An API's address and credentials. Give it to steps as a `#[resource]`, so that it is never stored.
///
/// Redirects and links to other hosts are not followed, so the headers are sent only to the API's own host.
#[derive(Clone)]
pub struct Api {
    base: Url,
    client: Client,
    headers: HeaderMap,
    timeout: Duration,
    /// Values that are masked wherever a reply could copy them into an error message or a checkpoint.
    secrets: Vec<String>,
}

impl Api {
    /// An API whose paths are appended to `base`. A request times out after 30 seconds by default.
    pub fn new(base: &str) -> Result<Self, BoxError> {
        Self::with_client(base, client())
    }

    /// Like `new`, with client settings of your own, such as a certificate. Start from [`client`].
    pub fn with_client(base: &str, client: reqwest::ClientBuilder) -> Result<Self, BoxError> {
        let base = Url::parse(base).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
        let base = base
            .ok_or_else(|| Fatal("an API's address starts with https:// or http://".to_owned()))?;
        let secrets = secrets_in(&base);
        let (client, timeout) = (client.redirect(Policy::none()).build()?, Duration::from_secs(30));
        Ok(Self { base, client, headers: HeaderMap::new(), timeout, secrets })
    }

    /// Sends `Authorization: Bearer …` with each request.
    pub fn bearer(mut self, token: &str) -> Result<Self, BoxError> {
        self.secrets.push(token.trim().to_owned());
        self.header(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))
    }

    /// Sends this header with each request. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, BoxError> {
        let unfit = |_| {
            Fatal(format!("the value of the header {name} has a line break or a control character"))
        };
        let mut sent = HeaderValue::from_str(value).map_err(unfit)?;
        sent.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name)?, sent);
        self.secrets.push(value.to_owned());
        Ok(self)
    }

    /// Sets how long a request may take, up to the end of its reply.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// A writer that posts each item as JSON.
    pub fn post<I>(&self, path: &str) -> Requests<I> {
        self.send(Method::POST, path)
    }

    /// A writer that sends each item as JSON with this HTTP method.
    pub fn send<I>(&self, method: Method, path: &str) -> Requests<I> {
        let (api, url) = self.at(path);
        Requests::new(api, method, url)
    }

    /// A reader of the JSON pages that start at `path`.
    pub fn pages<T>(&self, path: &str) -> Pages<T> {
        let (api, url) = self.at(path);
        Pages::new(api, url)
    }

    /// The URL for `path`, and a copy of the API that also treats the values in the path's query as secrets.
    fn at(&self, path: &str) -> (Self, Url) {
        let (mut url, (path, query)) =
            (self.base.clone(), path.split_once('?').unwrap_or((path, "")));
        if !path.is_empty() {
            url.set_path(&format!(
                "{}/{}",
                self.base.path().trim_end_matches('/'),
                path.trim_start_matches('/')
            ));
        }
        let queries: Vec<_> =
            self.base.query().into_iter().chain([query]).filter(|part| !part.is_empty()).collect();
        url.set_query(Some(&*queries.join("&")).filter(|all| !all.is_empty()));
        (Self { secrets: [self.secrets.clone(), secrets_in(&url)].concat(), ..self.clone() }, url)
    }

    /// Starts a request. The header `typing` is set to `application/json`, unless the user has given it another value.
    fn request(&self, method: Method, url: Url, typing: HeaderName) -> RequestBuilder {
        self.client
            .request(method, url)
            .header(typing, "application/json")
            .headers(self.headers.clone())
            .timeout(self.timeout)
    }

    async fn call(&self, request: RequestBuilder) -> Result<Response, HttpError> {
        error::check_masking(request.send().await?, |text| self.masked(text)).await
    }

    /// The secrets to mask, each with its placeholder. Very short values are left out, since they
    /// would match ordinary text.
    fn long_secrets(&self) -> impl Iterator<Item = (String, &String)> {
        let long = self.secrets.iter().enumerate().filter(|(_, secret)| secret.len() >= 6);
        long.map(|(index, secret)| (format!("<secret {index}>"), secret))
    }

    fn masked(&self, text: &str) -> String {
        self.long_secrets()
            .fold(text.to_owned(), |text, (mask, secret)| text.replace(secret, &mask))
    }

    fn unmasked(&self, text: &str) -> String {
        self.long_secrets()
            .fold(text.to_owned(), |text, (mask, secret)| text.replace(&mask, secret))
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Api({})", shown(&self.base))
    }
}

/// Starts a reqwest client that has TLS, and gives up connecting after 10 seconds.
pub fn client() -> reqwest::ClientBuilder {
    // If the program has already installed another crypto provider, that provider is kept.
    #[allow(deprecated, reason = "sqlx has ring, and two providers in one program panic")]
    rustls::crypto::ring::default_provider().install_default().ok();
    Client::builder().connect_timeout(Duration::from_secs(10))
}

/// The URL's password and query values. Each query value is listed as written, decoded, and encoded again.
fn secrets_in(url: &Url) -> Vec<String> {
    let mut afresh = url.clone();
    afresh.query_pairs_mut().clear().extend_pairs(url.query_pairs());
    let pairs = url.query().into_iter().chain(afresh.query()).flat_map(|query| query.split('&'));
    let written = pairs.filter_map(|pair| Some(pair.split_once('=')?.1)).chain(url.password());
    written
        .map(str::to_owned)
        .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
        .collect()
}

/// The URL for messages: without its user, password and query, which may hold a token.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
