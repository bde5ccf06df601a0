use crate::{
    PoolOptions, SqlDatabase,
    pool::Pool,
    session::{Address, drive},
};
use async_trait::async_trait;
use batch_core::{Context, Handle};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement, Values};
use std::sync::Arc;

/// Read-only connections to the job's database, for sea-orm queries outside the transaction.
///
/// It sees committed rows only. Unlike one with `&Tx`, a processor that takes `&Lookup` runs once
/// for each item, whatever is rolled back.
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

impl Handle for Lookup {
    type IsOutside = batch_core::__private::Yes;

    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        Some(context.database::<SqlDatabase>()?.lookup())
    }
}

pub(crate) fn parts(statement: Statement) -> (String, Values) {
    (statement.sql, statement.values.unwrap_or(Values(Vec::new())))
}

#[async_trait]
impl ConnectionTrait for Lookup {
    fn get_database_backend(&self) -> DbBackend {
        self.connection.address.backend.dialect().kind
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let (sql, values) = &parts(statement);
        self.connection
            .run(|session| async move { drive!(session, execute(sql.clone(), values.clone())) })
            .await
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.connection.run(|session| async move { drive!(session, script(sql)) }).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = &parts(statement);
        self.connection
            .run(|session| async move { drive!(session, query(sql.clone(), values.clone())) })
            .await
    }
}
