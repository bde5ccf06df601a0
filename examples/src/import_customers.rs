//! Filters, one lookup a chunk, a table, a file and a topic in one step, a footer, a job listener and a ready-made tasklet.

use batch::prelude::*;
use std::{collections::HashSet, convert::Infallible, time::Duration};

mod customer {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize, serde::Deserialize)]
    #[sea_orm(table_name = "customers")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub email: String,
        pub name: String,
        pub city: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

use customer::Model as Customer;

const REPORTS_ARE_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

fn normalize(customer: &Customer) -> Result<Customer, Infallible> {
    let capitalized = |word: &str| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
    };
    let words: Vec<String> = customer.name.split_whitespace().map(capitalized).collect();
    let (email, city) = (customer.email.trim().to_lowercase(), customer.city.trim().to_owned());
    Ok(Customer { email, name: words.join(" "), city })
}

fn has_valid_email(customer: &Customer) -> bool {
    let is_domain = |domain: &str| {
        domain.contains('.') && !domain.contains('@') && !domain.split('.').any(str::is_empty)
    };
    !customer.email.contains(char::is_whitespace)
        && customer
            .email
            .split_once('@')
            .is_some_and(|(user, at)| !user.is_empty() && is_domain(at))
}

/// `None` for each customer who is in the table, or earlier in this chunk.
async fn unless_stored(
    customers: &[Customer],
    tx: &Tx,
) -> Result<Vec<Result<Option<Customer>, Infallible>>, DbErr> {
    let emails = customers.iter().map(|customer| &customer.email);
    let stored = customer::Entity::find().filter(customer::Column::Email.is_in(emails)).all(tx);
    let mut known: HashSet<_> = stored.await?.into_iter().map(|stored| stored.email).collect();
    let if_new = |new: &Customer| Ok(known.insert(new.email.clone()).then(|| new.clone()));
    Ok(customers.iter().map(if_new).collect())
}

#[step(chunk = 500, skip(ParseError, limit = 100))]
fn load_customers(
    input: &Path,
    report: &Path,
    topic: Option<String>,
) -> Result<impl Pipeline, BoxError> {
    let footer = |outcome: &StepOutcome| Ok(format!("TOTAL,{},", outcome.written));
    let stored = read(csv::<Customer>(input))
        .process(normalize)
        .filter(has_valid_email)
        .process_chunk(unless_stored)
        .filter_map(|new: &Option<Customer>| Ok::<_, Infallible>(new.clone()))
        .write(insert::<customer::Entity>().create_table())
        .write(to_csv(report).header(["email", "name", "city"]).footer(footer));
    #[cfg(feature = "kafka")]
    let stored = {
        let messages =
            crate::stream_trades::cluster().to_topic(topic.as_deref().unwrap_or_default());
        stored.write(
            messages.key(|new: &Customer| new.email.clone()).transactional().when(topic.is_some()),
        )
    };
    if topic.is_some() && cfg!(not(feature = "kafka")) {
        return Err("to write a topic, build the examples with --features kafka".into());
    }
    Ok(stored)
}

#[listener(after_job)]
fn summarize(report: &Report) {
    if let Some(Counts { written, filtered, .. }) =
        report.step("load-customers").map(StepRecord::counts)
    {
        eprintln!("New customers: {written}. Invalid or already known: {filtered}.");
    }
}

/// Load the customers who are new and have a valid email, and list them in a report.
#[job(listener(summarize))]
async fn import_customers(
    job: &Job,
    /// The CSV file to load.
    input: PathBuf,
    /// The folder for the report. Earlier ones are deleted after 30 days.
    #[param(default = "reports", identity = false)]
    reports: PathBuf,
    /// A topic of $KAFKA_BROKERS that gets each new customer too.
    topic: Option<String>,
) -> JobResult {
    let stem = input.file_stem().unwrap_or_default().display();
    job.run(load_customers(&input, &reports.join(format!("new-in-{stem}.csv")), topic)).await?;
    job.run(delete_old_files(&reports, "new-in-*.csv", REPORTS_ARE_KEPT_FOR)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use batch::{BoxError, TestKit};

    #[tokio::test]
    async fn no_crash_changes_the_result() -> Result<(), BoxError> {
        let prepare = async |kit: &mut TestKit| {
            let rows = (0..1200).map(|n| format!("name {n},user{}@example.org,Oslo\n", n % 700));
            let input =
                include_str!("../data/customers.csv").to_owned() + &rows.collect::<String>();
            Ok(vec![("input", kit.file("in.csv", input)?), ("reports", kit.path("reports"))])
        };
        assert!(TestKit::crash_at_every_commit("import-customers", prepare).await? >= 8);
        Ok(())
    }
}
