//! Ready-made tasklets for files and programs. To use one twice in a job, give each a `.key(..)`.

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

/// What the function of a ready-made tasklet is.
pub trait Chore<T>: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError> {}

impl<F: AsyncFnOnce(&Resources, &Context<'_>) -> Result<T, BoxError>, T> Chore<T> for F {}

/// Runs a program, and fails with the end of its standard error unless it succeeds. Its output goes to standard error.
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

/// Passes the program's standard error on, and returns its last lines too.
fn run_to_end(command: &mut Command) -> io::Result<(ExitStatus, String)> {
    let mut child =
        command.stdin(Stdio::null()).stdout(io::stderr()).stderr(Stdio::piped()).spawn()?;
    let (tail, (done, copied)) = (Tail::default(), mpsc::channel());
    if let Some(mut said) = child.stderr.take() {
        let mut tail = tail.clone();
        std::thread::Builder::new().spawn(move || done.send(io::copy(&mut said, &mut tail)))?;
    }
    let status = child.wait()?;
    // A process that it has left running may keep the pipe open.
    copied.recv_timeout(Duration::from_secs(1)).ok();
    let said = String::from_utf8_lossy(locked(&tail.0).make_contiguous()).into_owned();
    let said = without_arguments(said, command);
    let lines: Vec<_> = said.trim_end().lines().collect();
    Ok((status, lines[lines.len().saturating_sub(LINES_KEPT)..].join("\n")))
}

/// A program may quote an argument or a variable that holds a secret, and its words are stored. A file's name is none.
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
        // The program must not fail because no one reads ours.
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

/// Deletes the files in `folder` whose names match `pattern`, such as `*.csv`, and that have not
/// changed for `age`. It returns how many, and leaves subfolders alone.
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
