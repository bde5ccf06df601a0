//! Stops jobs cleanly on Ctrl-C and SIGTERM.

use crate::{exit::Exit, terminal};
use batch_core::Stopper;
use std::io;

pub fn stop_on_signals(stopper: Stopper) -> io::Result<()> {
    on_signals(move || stopper.stop())
}

/// The first signal calls `stop`. The second signal ends the process at once, which is also safe for the data.
pub fn on_signals(stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::listen()?;
    tokio::spawn(async move {
        signals.next().await;
        terminal::remark("Stopping after the current chunk. Signal again to quit at once.");
        stop();
        signals.next().await;
        std::process::exit(Exit::Stopped as i32);
    });
    Ok(())
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
