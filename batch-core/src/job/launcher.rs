//! The `Launcher` and its configuration.

use super::{
    CrashInjector, Progress, Resources, Settings,
    remote::{Dispatcher, Remote},
};
use crate::{
    engine::Throttles,
    store::{Database, Failure, Repository, Trigger},
};
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

/// Stops all that a [`Launcher`] runs, each step after its current chunk.
#[derive(Clone, Debug)]
pub struct Stopper(CancellationToken);

impl Stopper {
    /// Asks for the stop, and returns at once.
    pub fn stop(&self) {
        self.0.cancel();
    }

    /// Whether a stop has been requested.
    pub fn is_stopped(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until a stop is requested.
    pub async fn stopped(&self) {
        self.0.cancelled().await;
    }
}

type Watcher = Arc<dyn Fn(&[Progress]) + Send + Sync>;

/// Runs jobs against one repository, on the current tokio runtime.
///
/// It installs no signal handler and no log subscriber.
#[derive(Clone)]
#[must_use]
pub struct Launcher {
    pub(super) repository: Arc<dyn Repository>,
    pub(super) database: Arc<dyn Database>,
    pub(super) named_databases: Arc<BTreeMap<String, Arc<dyn Database>>>,
    pub(super) resources: Resources,
    pub(super) settings: Settings,
    pub(super) remote: Option<Remote>,
    pub(super) throttles: Arc<Throttles>,
    pub(super) trigger: Option<Trigger>,
    pub(super) stop: CancellationToken,
    /// Cancelled on shutdown, to distinguish a shutdown from an operator's stop.
    pub(super) closing: CancellationToken,
    pub(super) skips_waits: bool,
    pub(super) injector: Option<CrashInjector>,
    pub(super) watcher: Option<Watcher>,
    pub(super) on_start: Option<Arc<dyn Fn(i64) + Send + Sync>>,
    /// Each execution holds a read lock, so that taking the write lock waits for all executions.
    pub(super) executing: Arc<RwLock<()>>,
}

impl Launcher {
    /// A launcher whose steps read and write the repository's own database.
    pub fn new(repository: impl Repository) -> Self {
        Self {
            database: repository.database(),
            repository: Arc::new(repository),
            named_databases: Arc::default(),
            resources: Resources::default(),
            settings: Settings::default(),
            remote: None,
            throttles: Arc::default(),
            trigger: None,
            stop: CancellationToken::new(),
            closing: CancellationToken::new(),
            skips_waits: false,
            injector: None,
            watcher: None,
            on_start: None,
            executing: Arc::default(),
        }
    }

    /// Gives steps another database to read and write.
    pub fn database(self, database: impl Database) -> Self {
        Self { database: Arc::new(database), ..self }
    }

    /// Adds a database that steps and readers can name.
    pub fn named_database(mut self, name: impl Into<String>, database: impl Database) -> Self {
        Arc::make_mut(&mut self.named_databases).insert(name.into(), Arc::new(database));
        self
    }

    /// Replaces what `#[resource]` arguments are taken from.
    #[doc(hidden)]
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// Adds a resource.
    pub fn provide<T: Send + Sync + 'static>(mut self, resource: T) -> Self {
        self.resources.provide(resource);
        self
    }

    /// Overrides options of steps.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The options that [`Launcher::settings`] has set, to add more to.
    #[doc(hidden)]
    pub fn settings_so_far(&self) -> &Settings {
        &self.settings
    }

    /// Marks this launcher's executions as launched by a service, so that any replica resumes them if they are
    /// interrupted.
    #[doc(hidden)]
    pub fn triggered_by(self, trigger: Trigger) -> Self {
        Self { trigger: Some(trigger), ..self }
    }

    /// Retries at once, without backing off. For tests.
    pub fn skip_waits(self) -> Self {
        Self { skips_waits: true, ..self }
    }

    /// Simulates a crash at a commit. For tests.
    #[doc(hidden)]
    pub fn crash_injector(self, injector: CrashInjector) -> Self {
        Self { injector: Some(injector), ..self }
    }

    /// Shows `watcher` the running steps, a few times a second.
    pub fn watch(self, watcher: impl Fn(&[Progress]) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// A handle that stops this launcher's jobs from any thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.stop.clone())
    }

    /// The history, to query.
    pub fn repository(&self) -> &dyn Repository {
        &*self.repository
    }

    /// Every database that may have checkpoints.
    pub(super) fn databases(&self) -> Vec<Arc<dyn Database>> {
        let own = [self.repository.database(), self.database.clone()];
        own.into_iter().chain(self.named_databases.values().cloned()).collect()
    }

    /// The database with this name, or the job's database if `named` is `None`.
    pub(super) fn database_named(
        &self,
        named: Option<&str>,
    ) -> Result<&Arc<dyn Database>, Failure> {
        let Some(name) = named else { return Ok(&self.database) };
        let missing = || {
            Failure::new(format!(
                "there is no database named {name:?}; add it with `App::database`"
            ))
        };
        self.named_databases.get(name).ok_or_else(missing)
    }

    /// Runs partitions on remote workers, whose program must have this `version`.
    pub fn dispatch_to(self, dispatcher: impl Dispatcher, version: impl Into<String>) -> Self {
        Self {
            remote: Some(Remote { dispatcher: Arc::new(dispatcher), version: version.into() }),
            ..self
        }
    }

    /// The names of two databases: the repository's, and the `named` database or else the job's.
    ///
    /// Fails if other machines cannot share these databases.
    #[doc(hidden)]
    pub fn shared_database_names(&self, named: Option<&str>) -> Result<Vec<String>, Failure> {
        let database = self.database_named(named)?;
        let names = [self.repository.database().shared_name(), database.shared_name()];
        names.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Failure::new(
                "remote workers need PostgreSQL or MySQL: they share checkpoints and fences through the database, \
                 and SQLite's locks do not work across machines",
            )
        })
    }
}
