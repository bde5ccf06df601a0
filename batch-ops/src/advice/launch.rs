//! Advice on what to do when a launch was refused and nothing ran.

use super::{Advisor, suggestion};
use crate::{
    arguments::{Command, Invocation, typed_again},
    connections::Connections,
};
use batch_core::{Execution, LaunchError, Report, Status};

/// Suggests commands after a launch error. `report` describes the execution that the error names, if it names one.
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
            suggestion("To run it once more, as a new instance, add --again:", &[again?])
        }
        LaunchError::NewInput { .. } => suggestion(
            "To load the input as it is now, start a new instance. It reads all of it, also what the completed one has loaded:",
            &[again?],
        ),
        LaunchError::CompleteElsewhere { .. } => suggestion(
            "Give it the --database-url that it had. Or run it here too, as a new instance:",
            &[again?],
        ),
        LaunchError::OtherInput { last, parameters, cause } => {
            let advisor = advisor?;
            // `run` has matched this instance even with the other path, so only `--again` starts a new instance.
            let other = match invocation.command {
                Command::Run(_) => again?,
                _ => invocation.suggest_run(&last.instance.job, parameters, &[]),
            };
            let pairs: Vec<_> = parameters
                .iter()
                .filter(|own| own.type_name == "PathBuf" && !last.parameters.contains(own))
                .flat_map(|own| ["--param".to_owned(), format!("{}={}", own.name, own.text())])
                .collect();
            let (pairs, step): (Vec<_>, _) =
                (pairs.iter().map(String::as_str).collect(), cause.step.as_deref()?);
            [
                suggestion(
                    "Finish this instance with the path that it has, and then load the other file:",
                    &[advisor.resume(None), other],
                ),
                suggestion(
                    &format!(
                        "If the other file replaces the one that was read, {}",
                        advisor.undo_first(step)
                    ),
                    &[advisor.run_again("--redo", step, &pairs, "the file is corrected")],
                ),
            ]
            .join("\n")
        }
        LaunchError::SameParameters { last, other } => {
            let abandon =
                |execution: &Execution| invocation.suggest(&["abandon", &execution.id.to_string()]);
            let steps = &report?.steps;
            let step = steps.iter().find(|step| !step.has_outcome()).or(steps.first());
            let mut ways = vec![suggestion(
                "Undo what this instance has committed, and give it up:",
                &[abandon(last)],
            )];
            if other.status != Status::Completed {
                ways.push(suggestion(
                    "Or undo what the other has committed, give that up, and go on:",
                    &[abandon(other), typed_again(&[])],
                ));
            }
            ways.extend(step.map(|step| {
                suggestion(
                    "If the records are meant to be loaded again:",
                    &[typed_again(&["--accept-overlap", &step.name])],
                )
            }));
            ways.join("\n")
        }
        LaunchError::Abandoned(_) | LaunchError::Pruned(_) => {
            suggestion("To start a new one, add --again:", &[again?])
        }
        LaunchError::NotRestartable(_) => {
            advisor?.start_over("Undo what it committed, give it up, and start another:")
        }
        LaunchError::RunningElsewhere(Some(running)) => suggestion(
            "Wait for it, or stop it:",
            &[invocation.suggest(&["stop", &running.id.to_string()])],
        ),
        LaunchError::LaterSteps(_) => [
            suggestion(
                "Undo what they have written to tables, and redo them too:",
                &[typed_again(&["--later", "redo"])],
            ),
            suggestion(
                "Or, if they do not depend on it, keep them as they are:",
                &[typed_again(&["--later", "keep"])],
            ),
        ]
        .join("\n"),
        _ => return None,
    })
}
