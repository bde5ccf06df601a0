//! Reads the items of a paged JSON API, by link, cursor or page number.

use super::{Api, HttpError, next_page, shown};
use crate::{dialect::Dialect, format::json::decode};
use batch_core::{
    BoxError, Context, DynError, Fault, Position, Reader, Record,
    fault::{ConnectionLost, Fatal, Lens, ParseError, RateLimited, Refusal, Timeout, Unavailable},
    store::Digest,
};
use reqwest::{
    Method, Url,
    header::{ACCEPT, HeaderMap, LINK},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use std::{collections::HashMap, marker::PhantomData};

const LARGEST_PAGE: usize = 64 << 20;

/// Reads the items of a paged JSON API. A restart requests the unfinished page again.
///
/// By default, a page is a JSON array, and its `Link` header with `rel="next"` points to the next page.
#[must_use]
pub struct Pages<T> {
    api: Api,
    first: Url,
    items: String,
    paging: Paging,
    /// Whether an operator has said that the first page is the only one.
    is_single: bool,
    dialect: Dialect,
    start: Committed,
    page: Option<Page>,
    item: PhantomData<fn() -> T>,
}

enum Paging {
    Header,
    Link(String),
    Cursor { pointer: String, parameter: String },
    Number { parameter: String, first: u64 },
}

/// Identifies a page by a link, a cursor or a number. `None` for the first page.
type Token = Option<String>;

struct Page {
    token: Token,
    next: Token,
    items: Vec<Box<RawValue>>,
    taken: usize,
    previous: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Committed {
    token: Token,
    taken: usize,
    /// The hash of the items that have been read from this page.
    hash: String,
    /// The hash of the previous page, to detect an API that returns the same page again.
    previous: String,
}

/// Why an API's next item could not be read.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    /// The item is bad.
    #[error(transparent)]
    Record(ParseError),
    /// The page could not be fetched or understood. No single item is at fault.
    #[error("{0}")]
    Input(#[source] BoxError),
}

impl Fault for PageError {
    type Wraps = (ParseError, (RateLimited, (Unavailable, (Timeout, (ConnectionLost, ())))));

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Record(error) => error,
            Self::Input(_) => Fatal::class(),
        })
    }
}

inventory::submit!(Lens::of::<PageError, _>());

impl<T> Pages<T> {
    pub(super) fn new(api: Api, first: Url) -> Self {
        let (items, paging, dialect) = (String::new(), Paging::Header, Dialect::default());
        Self {
            api,
            first,
            items,
            paging,
            is_single: false,
            dialect,
            start: Committed::default(),
            page: None,
            item: PhantomData,
        }
    }

    /// Says where a page has its array, as a JSON pointer such as `/data`.
    pub fn items(self, pointer: &str) -> Self {
        Self { items: pointer.to_owned(), ..self }
    }

    /// Follows cursors: each page has the next page's cursor at `pointer`, which is sent as the query parameter
    /// `parameter`. The last page has no cursor.
    pub fn cursor(self, pointer: &str, parameter: &str) -> Self {
        Self {
            paging: Paging::Cursor { pointer: pointer.to_owned(), parameter: parameter.to_owned() },
            ..self
        }
    }

    /// Follows links: each page has the next page's address at `pointer`. The last page has no link.
    pub fn next_link(self, pointer: &str) -> Self {
        Self { paging: Paging::Link(pointer.to_owned()), ..self }
    }

    /// Requests pages by number in the query parameter `parameter`, from `first` until a page is empty.
    pub fn numbered(self, parameter: &str, first: u64) -> Self {
        Self { paging: Paging::Number { parameter: parameter.to_owned(), first }, ..self }
    }

    fn url_of(&self, token: &Token) -> Result<Url, BoxError> {
        let mut url = self.first.clone();
        match (&self.paging, token) {
            (Paging::Number { parameter, first }, None) => {
                _ = url.query_pairs_mut().append_pair(parameter, &first.to_string())
            }
            (Paging::Number { parameter, .. } | Paging::Cursor { parameter, .. }, Some(token)) => {
                _ = url.query_pairs_mut().append_pair(parameter, token)
            }
            (Paging::Header | Paging::Link(_), Some(link)) => url = url.join(link)?,
            (_, None) => {}
        }
        if url.origin() != self.first.origin() {
            return Err(format!(
                "the next page is at {}, and the API's headers are sent to no other host",
                url.origin().ascii_serialization()
            )
            .into());
        }
        // An absolute link has no user or password, so copy them from the first URL.
        url.set_username(self.first.username())
            .and_then(|()| url.set_password(self.first.password()))
            .ok();
        Ok(url)
    }

    async fn fetch(&self, token: Token, previous: String) -> Result<Page, BoxError> {
        let request = self.api.request(Method::GET, self.url_of(&token)?, ACCEPT);
        let (mut response, mut body) = (self.api.call(request).await?, Vec::new());
        while let Some(piece) = response.chunk().await.map_err(HttpError::from)? {
            body.extend_from_slice(&piece);
            if body.len() > LARGEST_PAGE {
                return Err("a page is larger than 64 MB; ask for smaller ones".into());
            }
        }
        let page: &RawValue = serde_json::from_slice(&body)
            .map_err(|error| format!("a page is not JSON: {error}"))?;
        let items = at(page, &self.items)
            .and_then(|items| serde_json::from_str::<Vec<Box<RawValue>>>(items.get()).ok());
        let items = items.ok_or_else(|| {
            format!("a page has no array at {:?}; say where it is with `.items(..)`", self.items)
        })?;
        let next = match &self.paging {
            Paging::Header => next_in(response.headers()),
            Paging::Link(pointer) | Paging::Cursor { pointer, .. } => {
                at(page, pointer).and_then(token_in)
            }
            Paging::Number { first, .. } => {
                let number = token.as_deref().map_or(Ok(*first), str::parse)?;
                (!items.is_empty()).then(|| number.saturating_add(1).to_string())
            }
        };
        if token.is_none() && next.is_none() && !self.is_single {
            self.refuse_missed_sign(page, response.headers())?;
        }
        // Some APIs end with an empty page that names itself as the next.
        let next = next.filter(|next| !items.is_empty() || Some(next) != token.as_ref());
        if (next.is_some() && next == token) || (!items.is_empty() && hash_of(&items) == previous) {
            return Err("the API gives the same page again; check the name of the parameter that asks for the next".into());
        }
        Ok(Page { token, next, items, taken: 0, previous })
    }

    /// Fails if the first page lacks the configured cursor or link, but seems to point to a next page in another way.
    /// Otherwise a wrong setting would silently read only one page.
    fn refuse_missed_sign(&self, page: &RawValue, headers: &HeaderMap) -> Result<(), BoxError> {
        let expected = match &self.paging {
            Paging::Number { .. } => return Ok(()),
            Paging::Link(pointer) | Paging::Cursor { pointer, .. }
                if at(page, pointer).is_some() =>
            {
                return Ok(());
            }
            Paging::Link(pointer) | Paging::Cursor { pointer, .. } => format!("`{pointer}`"),
            Paging::Header => "`Link` header".to_owned(),
        };
        let member = next_page::sign_in(&serde_json::from_str(page.get())?)
            .map(|pointer| format!("`{pointer}`"));
        let Some(sign) = member.or_else(|| next_in(headers).map(|_| "a `Link` header".to_owned()))
        else {
            return Ok(());
        };
        Err(format!(
            "the first page has no {expected}, but it has {sign}, which looks like the way to a next page; \
             name that in `.cursor(..)` or `.next_link(..)`, or set the option `single-page` to yes if there is no other page"
        )
        .into())
    }
}

fn at<'a>(page: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    let mut steps = pointer.split('/').filter(|step| !step.is_empty());
    steps.try_fold(page, |value, step| match step.parse::<usize>() {
        Ok(index) if value.get().starts_with('[') => {
            serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.get(index).copied()
        }
        _ => serde_json::from_str::<HashMap<String, &RawValue>>(value.get())
            .ok()?
            .remove(&step.replace("~1", "/").replace("~0", "~")),
    })
}

fn token_in(value: &RawValue) -> Token {
    let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    Some(text).filter(|text: &String| !text.is_empty() && !["null", "false"].contains(&value.get()))
}

fn next_in(headers: &HeaderMap) -> Token {
    let values: Vec<_> = headers
        .get_all(LINK)
        .iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .collect();
    let links = values.iter().flat_map(|value| value.split('<'));
    let is_next = |parameter: &str| {
        let relations =
            parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
        relations.is_some_and(|(_, all)| {
            all.split([' ', '"', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    links
        .filter_map(|link| link.split_once('>'))
        .find(|(_, rest)| rest.split(';').any(is_next))
        .map(|(link, _)| link.to_owned())
}

fn hash_of(items: &[Box<RawValue>]) -> String {
    let mut digest = Digest::default();
    items.iter().for_each(|item| digest.update(item.get().as_bytes()));
    digest.hash()
}

impl Page {
    fn hash(&self) -> String {
        hash_of(&self.items[..self.taken.min(self.items.len())])
    }
}

impl<T: DeserializeOwned + Send + 'static> Reader for Pages<T> {
    type Item = T;
    type Error = PageError;

    fn name(&self) -> String {
        self.api.masked(&shown(&self.first))
    }

    /// Sends no request yet, so that the step's retry rules cover every request.
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.dialect = Dialect::of(context.settings().clone())?;
        self.is_single = context.settings().contains_key("single-page");
        let first = || Committed { hash: hash_of(&[]), ..Committed::default() };
        (self.page, self.start) =
            (None, from.map(Position::parse).transpose()?.unwrap_or_else(first));
        Ok(())
    }

    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<T, PageError>> {
        if let Err(error) = self.turn_to_item().await {
            return Some(Err(PageError::Input(error)));
        }
        let page = self.page.as_mut()?;
        let text = page.items.get(page.taken)?.get();
        page.taken += 1;
        record.keep(text.as_bytes(), None);
        Some(decode(text.as_bytes(), &self.dialect).map_err(|flaw| {
            match flaw.in_record(None, text.as_bytes()) {
                crate::ReadError::Record(bad) => PageError::Record(bad),
                crate::ReadError::Input(problem) => PageError::Input(problem),
            }
        }))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        let Some(page) = &self.page else { return Position::of(&self.start) };
        let (token, taken, hash, previous) = match &page.next {
            Some(_) if page.taken == page.items.len() => (&page.next, 0, hash_of(&[]), page.hash()),
            _ => (&page.token, page.taken, page.hash(), page.previous.clone()),
        };
        Position::of(&Committed {
            token: token.as_deref().map(|token| self.api.masked(token)),
            taken,
            hash,
            previous,
        })
    }
}

impl<T> Pages<T> {
    async fn turn_to_item(&mut self) -> Result<(), BoxError> {
        if self.page.is_none() {
            let token = self.start.token.as_deref().map(|token| self.api.unmasked(token));
            let page = Page {
                taken: self.start.taken,
                ..self.fetch(token, self.start.previous.clone()).await?
            };
            if page.hash() != self.start.hash {
                return Err(Refusal(format!(
                    "the page no longer starts with the {} items that were read from it",
                    page.taken
                ))
                .into());
            }
            self.page = Some(page);
        }
        while let Some(page) =
            self.page.as_ref().filter(|page| page.taken >= page.items.len() && page.next.is_some())
        {
            self.page = Some(self.fetch(page.next.clone(), page.hash()).await?);
        }
        Ok(())
    }
}
