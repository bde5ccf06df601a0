//! Runs partitions through Temporal. Each partition is a workflow with one activity, which carries only the partition's
//! id.

use crate::{
    arguments::Invocation,
    exit::{CommandError, Exit},
    terminal,
};
use async_trait::async_trait;
use batch_core::{BoxError, Dispatcher, Launcher, PartitionId, Worked, fault};
use std::{sync::Arc, time::Duration};
use temporalio_client::{
    Client, ClientOptions, Connection, RetryPolicy, WorkflowIdConflictPolicy, WorkflowStartOptions,
    errors::WorkflowGetResultError,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult,
    activities::{ActivityContext, ActivityError},
    runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A worker that is silent for this long loses its partition.
const SILENCE: Duration = Duration::from_secs(10);

/// How many workers may attempt one partition. There is a limit because the partition may be what kills them.
const MOST_WORKERS: u32 = 20;

/// Temporal requires a timeout for an activity, but a partition has no time limit.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

pub struct Temporal {
    client: Client,
    version: String,
    worker_command: String,
}

impl Temporal {
    /// Connects to Temporal. The address, namespace, TLS options and API key come from Temporal's own configuration.
    pub async fn connect(version: &str, invocation: &Invocation) -> Result<Self, CommandError> {
        let connect = async {
            // Do not show Temporal's error, since it may quote a line that holds an API key.
            let unreadable =
                |_| "its settings are not valid; check temporal.toml and the variables TEMPORAL_*";
            let (connection, client) =
                ClientOptions::load_from_config(Default::default()).map_err(unreadable)?;
            Ok::<_, BoxError>(Client::new(Connection::connect(connection).await?, client)?)
        };
        let unreachable = |error: BoxError| {
            CommandError::failed(format!(
                "cannot reach Temporal: {}\nCheck TEMPORAL_ADDRESS, and that the server is running.",
                fault::describe(&*error)
            ))
        };
        Ok(Self {
            client: connect.await.map_err(unreachable)?,
            version: version.to_owned(),
            worker_command: invocation.suggest(&["worker"]),
        })
    }

    /// The task queue's name. It includes the version, so that a worker of another version never takes these
    /// partitions.
    fn queue(&self) -> String {
        format!("batch-{}", self.version)
    }

    pub async fn serve(self, launcher: Launcher, parallel: usize) -> Result<Exit, CommandError> {
        let (queue, stopper, slots) =
            (self.queue(), launcher.stopper(), FixedSizeSlotSupplier::new);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots(parallel))
            .workflow_task_slot_supplier(slots(10))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        let serve = async {
            // Turn the workflow cache off. A cached workflow would wait for the worker that cached it, even if that
            // worker has died.
            let options = WorkerOptions::new(&queue)
                .register_workflow::<BatchPartition>()?
                .register_activities(Partitions { launcher, version: self.version })
                .tuner(tuner.build())
                .max_cached_workflows(0)
                .max_heartbeat_throttle_interval(HEARTBEAT);
            let runtime = Runtime::from_current_tokio(Default::default())?;
            let mut worker = Worker::new(&runtime, self.client, options.build())?;
            terminal::remark(&format!(
                "Taking {parallel} partition(s) at once from the queue {queue}."
            ));
            let shut_down = worker.shutdown_handle();
            let on_signal = async {
                stopper.stopped().await;
                shut_down();
                std::future::pending().await
            };
            tokio::select! { ended = worker.run() => Ok::<_, BoxError>(ended?), never = on_signal => never }
        };
        serve.await?;
        Ok(Exit::Completed)
    }
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn dispatch(&self, partition: &PartitionId) -> Result<(), BoxError> {
        let PartitionId { instance, step, index } = partition;
        // The workflow's id is the same in every execution, so a new manager reattaches to a running workflow.
        let options = WorkflowStartOptions::new(
            self.queue(),
            format!("{instance}/{step}/{index}/{}", self.version),
        )
        .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting);
        let of_temporal = |error: &fault::DynError| format!("Temporal: {}", fault::describe(error));
        let workflow = self
            .client
            .start_workflow(BatchPartition::run, partition.clone(), options.build())
            .await;
        match workflow.map_err(|error| of_temporal(&error))?.get_result(Default::default()).await {
            Ok(()) | Err(WorkflowGetResultError::Rpc(_)) => Ok(()),
            Err(error) => Err(of_temporal(&error).into()),
        }
    }

    fn advice(&self, _: i64, _: &str) -> String {
        format!(
            "Start some from this very build, which take the queue {}:\n  {}",
            self.queue(),
            self.worker_command
        )
    }
}

#[workflow]
#[derive(Default)]
struct BatchPartition;

#[workflow_methods]
impl BatchPartition {
    #[run]
    async fn run(
        context: &mut WorkflowContext<Self>,
        partition: PartitionId,
    ) -> WorkflowResult<()> {
        let moves =
            RetryPolicy::builder().maximum_interval(SILENCE).maximum_attempts(MOST_WORKERS).build();
        let options = ActivityOptions::with_start_to_close_timeout(FOR_EVER)
            .heartbeat_timeout(SILENCE)
            .retry_policy(moves);
        Ok(context.execute_activity(Partitions::work, partition, options.build()).await?)
    }
}

struct Partitions {
    launcher: Launcher,
    version: String,
}

#[activities]
impl Partitions {
    /// Runs one partition. A failed step is reported to Temporal as a success, since Temporal's retries would multiply
    /// the step's own retries.
    #[activity]
    async fn work(
        self: Arc<Self>,
        context: ActivityContext,
        partition: PartitionId,
    ) -> Result<(), ActivityError> {
        let beat = async {
            while context.record_heartbeat(()).await.is_ok() {
                tokio::time::sleep(HEARTBEAT).await;
            }
            std::future::pending().await
        };
        let worked = tokio::select! { worked = self.launcher.work(&partition, &self.version) => worked, never = beat => never };
        let reason = match worked {
            Ok(Worked::Interrupted) => "the worker was stopped".to_owned(),
            Ok(_) => return Ok(()),
            Err(error) => fault::describe(&*error),
        };
        terminal::remark(&format!(
            "{}, index {}, is left to another worker: {reason}",
            partition.step, partition.index
        ));
        Err(std::io::Error::other(reason).into())
    }
}
