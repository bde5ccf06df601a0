//! Runs partitions on Kubernetes. Each partition is one pod of an Indexed Job, which an operator or a script applies.

use crate::{
    arguments::{Invocation, for_a_shell},
    commands::Manifest,
    exit::{CommandError, Exit},
    operate::Operator,
    spelling::nearest,
    terminal,
};
use async_trait::async_trait;
use batch_core::{
    __private::name_in_code,
    BoxError, Dispatcher, Execution, PartitionId, StepRecord, Worked,
    fault::{self, Refusal},
    store::Digest,
};
use serde_json::json;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How many times Kubernetes retries one partition's pod after it has failed or been lost.
const PODS_EACH: u32 = 10;

pub struct Pods {
    command: String,
}

impl Pods {
    pub fn new(invocation: &Invocation) -> Self {
        Self { command: invocation.suggest(&[]) }
    }
}

#[async_trait]
impl Dispatcher for Pods {
    /// There is nothing to send, since each pod finds its partition by its index.
    async fn dispatch(&self, _: &PartitionId) -> Result<(), BoxError> {
        std::future::pending().await
    }

    fn advice(&self, execution: i64, step: &str) -> String {
        format!(
            "Start its pods:\n  {} manifest {execution} --step {} --image IMAGE | kubectl apply -f -",
            self.command,
            for_a_shell(step)
        )
    }
}

impl Operator<'_> {
    /// Finds the partitioned step with this name, or the last partitioned step if no name is given. Returns the step's
    /// name and its number of partitions.
    async fn partitioned(
        &self,
        execution: &Execution,
        name: Option<&str>,
    ) -> Result<(String, usize), CommandError> {
        // A pod is given the exact name, so try that checkpoint first, which avoids reading every partition's record.
        let keys = self
            .connections
            .repository()
            .database()
            .checkpoint(&execution.instance.uuid, name.unwrap_or_default())
            .await?;
        if let Some((name, keys)) = name.zip(keys.as_ref().and_then(|keys| keys.value.as_array())) {
            return Ok((name.to_owned(), keys.len()));
        }
        let mut steps = self.connections.repository().steps(execution).await?;
        steps.retain(|step| step.name.ends_with("partitions") && step.checkpoint.value.is_array());
        let is_wanted = |step: &&StepRecord| {
            name.is_none_or(|name| name == step.name || name == name_in_code(&step.name))
        };
        let missing = || {
            let hint = name
                .map(|name| nearest(name, steps.iter().map(|step| &*step.name)))
                .unwrap_or_default();
            CommandError::usage(format!(
                "execution {} has not come to such a partitioned step{hint}",
                execution.id
            ))
        };
        let step = steps.iter().rfind(is_wanted).ok_or_else(missing)?;
        Ok((step.name.clone(), step.checkpoint.value.as_array().map_or(0, Vec::len)))
    }

    pub async fn manifest(&self, wanted: &Manifest) -> Result<Exit, CommandError> {
        self.refuse_unless_shared()?;
        let execution = self.connections.execution(wanted.execution).await?;
        let (step, count) = self.partitioned(&execution, wanted.step.as_deref()).await?;
        let job: String = execution
            .instance
            .job
            .chars()
            .filter(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
            .take(24)
            .collect();
        let unique = Digest::of(format!("{} {step}", execution.instance.uuid).as_bytes());
        let name = format!("batch-{job}-{}-{}", execution.id, &unique[..6]);
        let prefix = &self.invocation.places.tables.prefix;
        // Escape `$`, since Kubernetes would expand `$(NAME)` in an argument.
        let arguments = [
            "worker".to_owned(),
            format!("--execution={}", execution.id),
            format!("--step={step}"),
            format!("--table-prefix={prefix}"),
        ]
        .map(|argument| argument.replace('$', "$$"));
        let on_exit = |exit: Exit| json!({"containerName": "worker", "operator": "In", "values": [exit as u8]});
        let manifest = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "batch"}},
            "spec": {
                "completionMode": "Indexed",
                "completions": count,
                "parallelism": wanted.parallel.min(count),
                "backoffLimitPerIndex": PODS_EACH,
                "podFailurePolicy": {"rules": [
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                    {"action": "FailJob", "onExitCodes": on_exit(Exit::Refused)},
                ]},
                "ttlSecondsAfterFinished": 7 * 24 * 60 * 60,
                "template": {"spec": {
                    "restartPolicy": "Never",
                    "automountServiceAccountToken": false,
                    "containers": [{
                        "name": "worker",
                        "image": wanted.image,
                        "args": arguments,
                        "envFrom": [{"secretRef": {"name": wanted.secret}}],
                    }],
                }},
            },
        });
        terminal::print(&format!("{manifest:#}"))?;
        Ok(Exit::Completed)
    }

    pub(super) async fn run_one(
        &self,
        execution: i64,
        step: Option<&str>,
        index: usize,
        version: &str,
    ) -> Result<Exit, CommandError> {
        let execution = self.connections.execution(execution).await?;
        let (step, count) = self.partitioned(&execution, step).await?;
        if index >= count {
            return Err(CommandError::usage(format!(
                "{step} has {count} partition(s), so there is no index {index}"
            )));
        }
        let id = PartitionId { instance: execution.instance.uuid.clone(), step, index };
        let refused = |error: BoxError| match fault::is::<Refusal>(&*error) {
            true => CommandError { exit: Exit::Refused, ..error.into() },
            false => error.into(),
        };
        loop {
            let last = self.connections.repository().last_execution(&execution.instance).await?;
            match self.launcher.work(&id, version).await.map_err(refused)? {
                Worked::Completed | Worked::Released => return Ok(Exit::Completed),
                Worked::Failed(failure) => return Err(CommandError::failed(failure.to_string())),
                Worked::Interrupted => return Ok(Exit::Stopped),
                Worked::NotAssigned if self.launcher.stopper().is_stopped() => {
                    return Ok(Exit::Stopped);
                }
                Worked::NotAssigned if last.is_some_and(|last| last.status.is_running()) => {
                    tokio::time::sleep(POLL_INTERVAL).await
                }
                Worked::NotAssigned => return Ok(Exit::Completed),
            }
        }
    }
}
