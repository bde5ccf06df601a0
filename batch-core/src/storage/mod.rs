//! Where files are. Readers, writers and the instance's record reach a file only through [`Storage`].
//!
//! A plain path is on this machine.
//! A path such as `scheme://bucket/name` is in the storage that has registered that [`Scheme`].

mod interface;
mod local;
mod paths;
mod pattern;

pub use interface::{Entry, InputFile, MATCHING, OutputFile, Stamp, Storage};
pub use local::open_locked;
pub use paths::{Scheme, absolute, canonical, entry, exists, of, read, resolve, scheme_of, shown};
pub use pattern::{matcher, matching, pattern_of};
