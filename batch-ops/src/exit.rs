//! The program's exit codes, and the errors that lead to them.

use batch_core::{
    BoxError, LaunchError, Status, fault,
    store::{Execution, Remedy},
};
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Completed = 0,
    Failed = 1,
    Usage = 2,
    Stopped = 3,
    AlreadyComplete = 4,
    RunningElsewhere = 5,
    Refused = 6,
}

impl Exit {
    pub fn after(execution: &Execution) -> Self {
        match (execution.status, &execution.failure) {
            (Status::Completed, _) => Self::Completed,
            (Status::Stopped, _) => Self::Stopped,
            (_, Some(failure)) if failure.remedy == Remedy::Wait => Self::RunningElsewhere,
            (_, Some(failure)) if failure.is_refusal() => Self::Refused,
            _ => Self::Failed,
        }
    }
}

/// Why a command could not do its work, with the exit code. An empty message is not printed.
#[derive(Debug)]
pub struct CommandError {
    pub exit: Exit,
    pub message: String,
}

impl CommandError {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, message: message.into() }
    }
}

impl From<BoxError> for CommandError {
    fn from(error: BoxError) -> Self {
        Self::failed(fault::describe(&*error))
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader of our output, such as `head`, has closed the pipe. That is not a failure.
            io::ErrorKind::BrokenPipe => Self { exit: Exit::Completed, message: String::new() },
            _ => Self::failed(error.to_string()),
        }
    }
}

impl From<LaunchError> for CommandError {
    fn from(error: LaunchError) -> Self {
        let exit = match error {
            LaunchError::Usage(_) => Exit::Usage,
            _ if error.is_refusal() => Exit::Refused,
            LaunchError::Pruned(ref instance) if instance.ending == Some(Status::Abandoned) => {
                Exit::Refused
            }
            LaunchError::AlreadyComplete(_) | LaunchError::Pruned(_) => Exit::AlreadyComplete,
            LaunchError::RunningElsewhere(_) => Exit::RunningElsewhere,
            LaunchError::Abandoned(_) | LaunchError::NotRestartable(_) => Exit::Refused,
            _ => Exit::Failed,
        };
        Self { exit, message: error.to_string() }
    }
}
