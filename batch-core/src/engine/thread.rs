//! The threads that steps run on.

use crate::store::Failure;
use std::{future::poll_fn, pin::pin};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};
use tracing::Instrument;

/// The deepest nesting that a reader allows needs more than the usual 2 MB in a debug build.
const STACK_BYTES: usize = 16 << 20;

/// Runs `work` on a new thread, so that its future need not be `Send` and may block.
///
/// Tasks and sockets that it creates belong to the program's runtime, and outlive the thread.
/// It is given the thread's own reactor, on which a round trip needs no other thread to wake it.
pub(crate) fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl AsyncFnOnce(Handle) -> T + Send + 'static,
) -> Result<oneshot::Receiver<T>, Failure> {
    let (done, result) = oneshot::channel();
    let (shared, span) = (Handle::current(), tracing::Span::current());
    let run = move || {
        // Without a reactor, `done` is dropped, which the receiver reports.
        let own = Builder::new_current_thread().enable_all().build().ok()?;
        let output = own.block_on(within(&shared, work(own.handle().clone()).instrument(span)));
        own.shutdown_background();
        done.send(output).ok()
    };
    let spawned =
        std::thread::Builder::new().name(name.replace('\0', "")).stack_size(STACK_BYTES).spawn(run);
    spawned.map_err(|error| Failure::of(&error).at("cannot start a thread"))?;
    Ok(result)
}

/// Runs `future` so that the tasks and sockets which it creates belong to `runtime`.
pub(crate) async fn within<T>(runtime: &Handle, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        let _entered = runtime.enter();
        future.as_mut().poll(context)
    })
    .await
}
