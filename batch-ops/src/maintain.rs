//! The commands for batch's own tables: `schema`, `migrate` and `prune`.

use crate::{
    arguments::Invocation,
    connections::{Connections, DatabaseSettings},
    exit::{CommandError, Exit},
    terminal,
};
use batch_core::{__private::grouped, store::Database};
use batch_sql::SqlRepository;
use chrono::{DateTime, TimeDelta, Utc};
use std::time::Duration;

/// Prints the statements that create batch's tables, without connecting to any database.
pub fn schema(places: &DatabaseSettings) -> Result<Exit, CommandError> {
    if let Some(database) = places.repository()? {
        terminal::print(&format!(
            "-- In the repository, {}:\n{}",
            database.url(),
            SqlRepository::ddl(database.clone())
        ))?;
    }
    let others = std::iter::once(&places.database).chain(places.named.iter().map(|(_, url)| url));
    for url in others.filter(|url| **url != places.repository) {
        let database = places.parse(url)?;
        terminal::print(&format!("-- If steps write to {}:\n{}", database.url(), database.ddl()))?;
    }
    Ok(Exit::Completed)
}

/// Migrates the other databases. The repository was already migrated when the connections were opened.
pub async fn migrate(connections: &Connections) -> Result<Exit, CommandError> {
    terminal::print(&format!("{} is up to date.", connections.repository_url()))?;
    for database in connections.others() {
        let is_the_jobs =
            connections.separate_database.as_ref().is_some_and(|own| own.url() == database.url());
        // A named database may be only read, so migrate it only if it already has batch's tables.
        if is_the_jobs || database.has_checkpoints().await? {
            database.prepare().await?;
            terminal::print(&format!("{} is up to date.", database.url()))?;
        }
    }
    Ok(Exit::Completed)
}

pub async fn prune(
    invocation: &Invocation,
    connections: &Connections,
    age: Duration,
    job: Option<&str>,
) -> Result<Exit, CommandError> {
    let repository = connections
        .sql_repository
        .as_ref()
        .ok_or_else(|| CommandError::usage("a repository in memory has nothing to prune"))?;
    let cutoff = TimeDelta::from_std(age).ok().and_then(|age| Utc::now().checked_sub_signed(age));
    let mut written_to = Vec::new();
    for database in connections.others() {
        written_to.extend(database.has_checkpoints().await?.then(|| database.clone()));
    }
    let pruned =
        repository.prune(cutoff.unwrap_or(DateTime::<Utc>::MIN_UTC), job, &written_to).await?;
    if invocation.json {
        terminal::print_json(&pruned)?;
    } else {
        let (instances, kept) = (grouped(pruned.instances), grouped(pruned.kept_for_rejects));
        terminal::print(&format!(
            "Instances pruned: {instances}. Kept for their unresolved rejects: {kept}."
        ))?;
    }
    Ok(Exit::Completed)
}
