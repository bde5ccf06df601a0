use batch::prelude::*;
use batch_derive_tests::*;

#[step(chunks = 500)]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(skip(ParseError, limt = 5))]
fn inside_a_rule(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[job(nmae = "import")]
async fn import(job: &Job, input: PathBuf) -> JobResult {
    job.run(load(&input)).await?;
    Ok(())
}

fn main() {}
