//! Ready-made tasklets for files and programs. To use the same tasklet twice in a job, give each use a `.key(..)`.

use crate::error::cannot;
use batch_core::{
    __private::locked, BoxError, Context, Resources, StepHead, Tasklet, WriteCount, storage,
};
use std::{
    collections::VecDeque,
    io::{self, Write},
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

/// The function that a ready-made tasklet runs. `T` is the tasklet's result.
pub trait Chore<T>: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError> {}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T> Chore<T> for F {}

/// Runs a program, and sends its output to standard error. If the program fails, the tasklet fails with the last lines
/// of the program's standard error.
///
/// Only the program's name is recorded, since its arguments may hold secrets.
pub fn run_program(mut command: Command) -> Tasklet<impl Chore<()>, ()> {
    let program = command.get_program().to_string_lossy().into_owned();
    Tasklet::new(
        StepHead::new("run-program")
            .argument("program", &program)
            .runs_command(format!("{command:?}")),
        async move |_: &Resources, _: &Context<'_>| {
            let ended = tokio::task::spawn_blocking(move || run_to_end(&mut command)).await?;
            match ended.map_err(|error| cannot("run", program.as_ref(), error))? {
                (status, _) if status.success() => Ok(()),
                (status, said) => {
                    Err(format!("{program} ended with {status}\n{said}").trim_end().into())
                }
            }
        },
    )
}

/// Runs the program and forwards its standard error. Returns the exit status and the last lines of that output.
fn run_to_end(command: &mut Command) -> io::Result<(ExitStatus, String)> {
    let mut child =
        command.stdin(Stdio::null()).stdout(io::stderr()).stderr(Stdio::piped()).spawn()?;
    let (tail, (done, copied)) = (Tail::default(), mpsc::channel());
    if let Some(mut said) = child.stderr.take() {
        let mut tail = tail.clone();
        std::thread::Builder::new().spawn(move || done.send(io::copy(&mut said, &mut tail)))?;
    }
    let status = child.wait()?;
    // The wait is limited, because a process that the program has left running may keep the pipe open.
    copied.recv_timeout(Duration::from_secs(1)).ok();
    let said = String::from_utf8_lossy(locked(&tail.0).make_contiguous()).into_owned();
    let said = without_arguments(said, command);
    let lines: Vec<_> = said.trim_end().lines().collect();
    Ok((status, lines[lines.len().saturating_sub(LINES_KEPT)..].join("\n")))
}

/// Masks the program's arguments and environment values in its error output, which is stored and may quote a secret.
/// The path of an existing file is not masked.
fn without_arguments(mut said: String, command: &Command) -> String {
    let given = command.get_args().chain(command.get_envs().filter_map(|(_, value)| value));
    for argument in given.map(|argument| argument.to_string_lossy()) {
        let value = argument.split_once('=').map_or(&*argument, |(_, value)| value);
        if value.len() >= SHORTEST_SECRET && !Path::new(value).exists() {
            said = said.replace(value, "***");
        }
    }
    said
}

const SHORTEST_SECRET: usize = 4;
const LINES_KEPT: usize = 10;
const BYTES_KEPT: usize = 2000;

/// Writes to standard error, and keeps the last bytes.
#[derive(Clone, Default)]
struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The program must not fail just because our own standard error is closed.
        io::stderr().write_all(bytes).ok();
        let mut kept = locked(&self.0);
        kept.extend(bytes);
        let surplus = kept.len().saturating_sub(BYTES_KEPT);
        kept.drain(..surplus);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Deletes the files in `folder` whose names match `pattern`, such as `*.csv`, and that have not changed for `age`. The
/// tasklet returns the number of deleted files, and leaves subfolders alone.
pub fn delete_old_files(
    folder: &Path,
    pattern: &str,
    age: Duration,
) -> Tasklet<impl Chore<u64> + use<>, u64> {
    let (folder, pattern) = (folder.to_owned(), pattern.to_owned());
    let head =
        StepHead::new("delete-old-files").argument("folder", &folder).argument("pattern", &pattern);
    Tasklet::new(head, async move |_: &Resources, context: &Context<'_>| {
        let (pattern, mut deleted) = (glob::Pattern::new(&pattern)?, 0);
        let unlisted = |error| cannot("list", &folder, error);
        let storage = storage::of(&folder).map_err(unlisted)?;
        for (path, stamp) in storage.files_in(&folder).map_err(unlisted)? {
            if pattern.matches(&path.file_name().unwrap_or_default().to_string_lossy())
                && stamp.modified().elapsed().is_ok_and(|idle| idle >= age)
            {
                storage.remove(&path).map_err(|error| cannot("delete", &path, error))?;
                deleted += 1;
            }
        }
        context.get::<WriteCount>()?.add(deleted);
        Ok(deleted)
    })
}
