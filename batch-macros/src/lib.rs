//! The attributes of batch. Each attribute parses and validates its input, then expands to the
//! builders of `batch-core`.
//!
//! Programs depend on `batch-dsl`, which re-exports the attributes and has their examples.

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

/// Turns an `async fn(&Job, ..) -> JobResult` into a job. Each further argument becomes a command-line flag.
#[proc_macro_attribute]
pub fn job(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, job::expand)
}

/// Turns a function that returns a pipeline, or an `impl` block, into a step, and checks its rules against its stages.
#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, step::expand)
}

/// Turns a function into a tasklet: a step that calls the function instead of reading and writing items.
#[proc_macro_attribute]
pub fn tasklet(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, tasklet::expand)
}

/// Makes a function, or methods of an `impl` block, listen to jobs, steps, chunks and the calls of stages.
#[proc_macro_attribute]
pub fn listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_other)
}

/// Makes a function, or methods of an `impl` block, listen to skips in `read`, `process` or `write`.
#[proc_macro_attribute]
pub fn skip_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_skip)
}

/// Makes a function, or methods of an `impl` block, listen to each failed `attempt`, or to `exhausted` retries.
#[proc_macro_attribute]
pub fn retry_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, listener::expand_retry)
}

/// Runs a function's body again when it fails with one of the named classes.
#[proc_macro_attribute]
pub fn retry(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(options, item, retry::expand)
}

/// Lets skip and retry rules see the error that this error wraps, or the class that it belongs to.
#[proc_macro_derive(Fault, attributes(fault))]
pub fn derive_fault(item: TokenStream) -> TokenStream {
    expand_derive(item, fault::expand)
}

/// Gives each field of a record its position in a fixed-width line, with `#[fixed(..)]`.
#[proc_macro_derive(FixedWidth, attributes(fixed))]
pub fn derive_fixed_width(item: TokenStream) -> TokenStream {
    expand_derive(item, fixed::expand)
}

/// Lets `execute` bind each field of a struct to the SQL parameter with the same name.
#[proc_macro_derive(Fields)]
pub fn derive_fields(item: TokenStream) -> TokenStream {
    expand_derive(item, fields::expand)
}
