//! Walks from an error to everything that it wraps.

use super::{builtin::*, *};
use std::io;

/// An error that lets skip and retry rules see the error or class that it wraps. Usually derived.
///
/// `Via` is any type of the implementing crate, which lets it describe another crate's error.
/// An implementation takes effect at run time once its [`Lens`] is submitted to `inventory`.
pub trait Fault<Via = ()>: Error + 'static {
    /// Everything that [`Fault::wrapped`] may return, as a list: `(A, (B, ()))`.
    type Wraps;

    /// Whether this is a database error. After such an error, the write is undone and the transaction may be broken.
    const IS_SQL: bool = false;

    /// The error or class inside this value.
    fn wrapped(&self) -> Option<&DynError>;

    /// Replaces the text of this error and of all that it wraps.
    fn explain(&self) -> Option<String> {
        None
    }
}

/// Applies one type's [`Fault`] implementation to errors whose type has been erased.
pub struct Lens {
    wrapped: fn(&DynError) -> Option<&DynError>,
    explain: fn(&DynError) -> Option<String>,
    is_sql: fn(&DynError) -> bool,
}

impl Lens {
    /// The lens for `E`.
    pub const fn of<E: Fault<Via>, Via>() -> Self {
        Self {
            wrapped: |link| link.downcast_ref::<E>()?.wrapped(),
            explain: |link| link.downcast_ref::<E>()?.explain(),
            is_sql: |link| E::IS_SQL && link.is::<E>(),
        }
    }
}

inventory::collect!(Lens);

/// Limits the walk, in case a chain of errors has a cycle.
const MOST_LINKS: usize = 256;

/// The error, then what it wraps, then its `source()`, each with its own chain.
pub fn links(error: &DynError) -> impl Iterator<Item = &DynError> {
    let mut pending = vec![error];
    let walk = std::iter::from_fn(move || {
        let link = pending.pop()?;
        let wrapped = inventory::iter::<Lens>().find_map(|lens| (lens.wrapped)(link));
        pending.extend(link.source());
        pending.extend(wrapped);
        Some(link)
    });
    walk.take(MOST_LINKS)
}

/// The first link of the chain that is an `E`.
pub fn find<E: Error + 'static>(error: &DynError) -> Option<&E> {
    links(error).find_map(|link| link.downcast_ref())
}

/// Whether the error belongs to class `E`.
pub fn is<E: Error + 'static>(error: &DynError) -> bool {
    find::<E>(error).is_some()
}

/// Whether the error is or wraps a database error.
pub fn is_database_error(error: &DynError) -> bool {
    links(error).any(|link| inventory::iter::<Lens>().any(|lens| (lens.is_sql)(link)))
}

/// The error and its causes as one line, with nothing said twice.
pub fn describe(error: &DynError) -> String {
    let mut text = String::new();
    for link in links(error) {
        if !text.is_empty() && bare_class_name(link).is_some() {
            continue;
        }
        let own = link.to_string();
        let explained = inventory::iter::<Lens>().find_map(|lens| (lens.explain)(link));
        match (explained, text.contains(&own)) {
            (Some(better), true) => return text.replace(&own, &better),
            (Some(better), false) if text.is_empty() => return better,
            (Some(better), false) => return format!("{text}: {better}"),
            (None, true) => {}
            (None, false) if text.is_empty() => text = own,
            (None, false) => text = format!("{text}: {own}"),
        }
    }
    text
}

/// The most specific built-in class that the error belongs to.
pub(crate) fn builtin_name(error: &DynError) -> Option<&'static str> {
    links(error).find_map(|link| {
        bare_class_name(link).or_else(|| link.is::<ParseError>().then_some("ParseError"))
    })
}

/// Whether the error does not depend on the item, so that skipping would only lose a good record.
pub(crate) fn blames_no_item(error: &DynError) -> bool {
    links(error).any(|link| {
        link.is::<Fatal>()
            || link.is::<Refusal>()
            || link.is::<NeedsSetting>()
            || link.is::<Deadlock>()
            || link.is::<SerializationFailure>()
            || link.is::<LockTimeout>()
            || link.is::<ConnectionLost>()
            || link.is::<RateLimited>()
            || link.is::<Unavailable>()
    })
}

impl Fault for io::Error {
    type Wraps = (Timeout, (ConnectionLost, (Unavailable, ())));

    fn wrapped(&self) -> Option<&DynError> {
        use io::ErrorKind::*;
        Some(match self.kind() {
            TimedOut => &Timeout,
            ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected => &ConnectionLost,
            ConnectionRefused | HostUnreachable | NetworkUnreachable | NetworkDown => &Unavailable,
            NotFound | PermissionDenied | StorageFull | QuotaExceeded | ReadOnlyFilesystem
            | UnexpectedEof | OutOfMemory => Fatal::class(),
            _ => self.get_ref()?,
        })
    }
}

inventory::submit!(Lens::of::<io::Error, _>());
