//! The attributes of batch. Each parses, validates, then expands to the builders of `batch-core`.
//!
//! Programs depend on `batch-dsl`, which re-exports them and has their examples.

mod fault;
mod fields;
mod fixed;
mod job;
mod listener;
mod retry;
mod rules;
mod signature;
mod step;
mod support;
mod tasklet;

use proc_macro::TokenStream;
use support::{expand_attribute, expand_derive};

/// Makes an `async fn(&Job, ..) -> JobResult` a job, with a flag for each further argument.
#[proc_macro_attribute]
pub fn job(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, job::expand)
}

/// Makes a step of a function that returns a pipeline, or of an `impl` block, and checks its rules against its stages.
#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, step::expand)
}

/// Makes a function a step that is one call.
#[proc_macro_attribute]
pub fn tasklet(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, tasklet::expand)
}

/// Lets a function, or methods of an `impl` block, hear of jobs, steps, chunks and stages' calls.
#[proc_macro_attribute]
pub fn listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_other)
}

/// Lets a function, or methods of an `impl` block, hear of skips in `read`, `process` or `write`.
#[proc_macro_attribute]
pub fn skip_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_skip)
}

/// Lets a function, or methods of an `impl` block, hear of each failed `attempt`, or of `exhausted` retries.
#[proc_macro_attribute]
pub fn retry_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_retry)
}

/// Runs a function's body again when it fails with one of the named classes.
#[proc_macro_attribute]
pub fn retry(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, retry::expand)
}

/// Shows rules what an error wraps, or which class it belongs to.
#[proc_macro_derive(Fault, attributes(fault))]
pub fn derive_fault(item: TokenStream) -> TokenStream {
    expand_derive(item, fault::expand)
}

/// Gives each field of a record its place in a line, with `#[fixed(..)]`.
#[proc_macro_derive(FixedWidth, attributes(fixed))]
pub fn derive_fixed_width(item: TokenStream) -> TokenStream {
    expand_derive(item, fixed::expand)
}

/// Lets `execute` bind a struct's fields to the parameters of their names.
#[proc_macro_derive(Fields)]
pub fn derive_fields(item: TokenStream) -> TokenStream {
    expand_derive(item, fields::expand)
}
