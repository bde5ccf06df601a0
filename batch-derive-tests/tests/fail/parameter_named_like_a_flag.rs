use batch::prelude::*;

#[job]
async fn import(_: &Job, json: bool, database_url: String) -> JobResult {
    Ok(println!("{json} {database_url}"))
}

fn main() {}
