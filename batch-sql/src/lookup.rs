//! `Lookup`: read-only queries outside the chunk's transaction.

use crate::{
    PoolOptions,
    pool::Pool,
    session::{Address, call_driver, parts},
};
use async_trait::async_trait;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement};
use std::sync::Arc;

/// Read-only connections to the job's database, for sea-orm queries outside the transaction.
///
/// A `Lookup` sees committed rows only. A processor that takes `&Lookup` runs once for each item, even if the chunk is
/// rolled back. A processor that takes `&Tx` may run again.
#[derive(Clone)]
pub struct Lookup {
    pub(crate) connection: Arc<Pool>,
}

impl Lookup {
    pub(crate) fn at(address: Address) -> Self {
        Self::pooled(address, PoolOptions::default())
    }

    pub(crate) fn pooled(address: Address, options: PoolOptions) -> Self {
        Self { connection: Arc::new(Pool::new(address, options)) }
    }

    pub(crate) async fn close(&self) {
        self.connection.close().await;
    }
}

#[async_trait]
impl ConnectionTrait for Lookup {
    fn get_database_backend(&self) -> DbBackend {
        self.connection.address.backend.dialect().kind
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let (sql, values) = &parts(statement);
        self.connection
            .run(|session| async move { call_driver!(session, execute(sql.clone(), values.clone())) })
            .await
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.connection.run(|session| async move { call_driver!(session, script(sql)) }).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = &parts(statement);
        self.connection
            .run(|session| async move { call_driver!(session, query(sql.clone(), values.clone())) })
            .await
    }
}
