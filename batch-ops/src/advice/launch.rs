//! The ways on when nothing was run.

use super::{Advisor, way};
use crate::{
    arguments::{Command, Invocation, typed_again},
    connections::Connections,
};
use batch_core::{LaunchError, Report};

/// `report` is that of the execution which the error is about, if it names one.
pub async fn after_launch_error(
    invocation: &Invocation,
    connections: &Connections,
    error: &LaunchError,
    report: Option<&Report>,
) -> Option<String> {
    let again = match &invocation.command {
        Command::Run(launch) => Some(invocation.suggest_run_again(&launch.job, &launch.parameters)),
        Command::Restart(id, _) => {
            let execution = connections.execution(*id).await.ok()?;
            Some(invocation.suggest_run_again(&execution.instance.job, &execution.parameters))
        }
        _ => None,
    };
    let advisor = report.map(|report| Advisor { invocation, report });
    Some(match error {
        LaunchError::AlreadyComplete(_) => {
            way("To run it once more, as a new instance, add --again:", &[again?])
        }
        LaunchError::NewInput { .. } => way(
            "To load the input as it is now, start a new instance. It reads all of it, also what the completed one has loaded:",
            &[again?],
        ),
        LaunchError::Abandoned(_) | LaunchError::Pruned(_) => {
            way("To start a new one, add --again:", &[again?])
        }
        LaunchError::NotRestartable(_) => {
            advisor?.start_over("Undo what it committed, give it up, and start another:")
        }
        LaunchError::RunningElsewhere(Some(running)) => way(
            "Wait for it, or stop it:",
            &[invocation.suggest(&["stop", &running.id.to_string()])],
        ),
        LaunchError::LaterSteps(_) => [
            way(
                "Undo what they have written to tables, and redo them too:",
                &[typed_again(&["--later", "redo"])],
            ),
            way(
                "Or, if they do not depend on it, keep them as they are:",
                &[typed_again(&["--later", "keep"])],
            ),
        ]
        .join("\n"),
        _ => return None,
    })
}
