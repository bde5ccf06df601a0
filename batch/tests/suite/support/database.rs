//! A database of its own for each test.

use batch::sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection, Statement};
use std::{
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

/// Makes each `async fn(&Db)` a test on each of these databases. A function that no list names is
/// reported as dead code. Tests on a server are ignored by default.
macro_rules! on {
    ($databases:tt, $($name:ident),+ $(,)?) => {$(
        mod $name {
            on!(@each $name $databases);
        }
    )+};
    (@each $name:ident [$($database:ident),*]) => {$(on!(@one $name $database);)*};
    (@one $name:ident sqlite) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
        async fn sqlite() {
            super::$name(&super::Db::sqlite().await).await;
        }
    };
    (@one $name:ident $server:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
        #[ignore = "needs a server: see scripts/servers"]
        async fn $server() {
            super::$name(&super::Db::on_server(stringify!($server)).await).await;
        }
    };
}

macro_rules! on_every_database {
    ($($names:tt)+) => { on!([sqlite, postgres, pgbouncer, mariadb], $($names)+); };
}

macro_rules! on_postgres {
    ($($names:tt)+) => { on!([postgres], $($names)+); };
}

pub struct Db {
    pub url: String,
    /// The test's own way in, apart from batch's connections.
    pub connection: DatabaseConnection,
    folder: tempfile::TempDir,
}

impl Db {
    pub async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Self::at(format!("sqlite://{}?mode=rwc", folder.path().join("test.db").display()))
            .await;
        Self { folder, ..db }
    }

    pub async fn on_server(kind: &str) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let variable = format!("BATCH_TEST_{}_URL", kind.to_uppercase());
        let server = std::env::var(&variable).expect(&variable);
        let name =
            format!("test_{}_{}", std::process::id(), NUMBER.fetch_add(1, Ordering::Relaxed));
        let beside = |server: &str| format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        // The test's own connection goes past a pooler.
        let direct = if kind == "pgbouncer" {
            std::env::var("BATCH_TEST_POSTGRES_URL").unwrap()
        } else {
            server.clone()
        };
        Self::at(direct.clone()).await.execute(&format!("CREATE DATABASE {name}")).await;
        Self { url: beside(&server), ..Self::at(beside(&direct)).await }
    }

    /// An empty database of the same kind.
    pub async fn another(&self) -> Self {
        match (self.is_postgres(), self.is_mariadb()) {
            (true, _) => Self::on_server("postgres").await,
            (_, true) => Self::on_server("mariadb").await,
            _ => Self::sqlite().await,
        }
    }

    pub fn is_mariadb(&self) -> bool {
        self.url.starts_with("mysql")
    }

    /// A type of column that keeps a decimal exactly.
    pub fn decimal(&self) -> &'static str {
        match (self.is_postgres(), self.is_mariadb()) {
            (true, _) => "numeric",
            (_, true) => "decimal(24, 4)",
            _ => "text",
        }
    }

    pub async fn at(url: String) -> Self {
        let mut options = ConnectOptions::new(&url);
        options.max_connections(4).sqlx_logging(false);
        Self {
            connection: Database::connect(options).await.unwrap(),
            url,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// A path in the test's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        self.connection.execute_unprepared(sql).await.unwrap();
    }

    /// The first column of each row.
    pub async fn column<T: batch::sea_orm::TryGetable>(&self, sql: &str) -> Vec<T> {
        let statement = Statement::from_string(self.connection.get_database_backend(), sql);
        let rows = self.connection.query_all_raw(statement).await.unwrap();
        rows.iter().map(|row| row.try_get_by_index(0).unwrap()).collect()
    }

    pub async fn count(&self, table_and_condition: &str) -> i64 {
        self.column(&format!("SELECT count(*) FROM {table_and_condition}")).await[0]
    }
}
