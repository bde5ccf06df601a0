//! A bank's file: gzip, fixed width, a header, two kinds of line to an order, and a trailer.

use batch::prelude::*;
use std::convert::Infallible;

#[derive(Debug, FixedWidth)]
#[fixed(tag = "H")]
struct Header {
    #[fixed(width = 8)]
    business_date: NaiveDate,
    #[fixed(width = 11)]
    bank: String,
}

#[derive(Debug, FixedWidth)]
#[fixed(tag = "O")]
struct Order {
    #[fixed(width = 8, pad = '0')]
    id: u64,
    #[fixed(width = 20)]
    payer: String,
}

#[derive(Clone, Debug, FixedWidth, serde::Serialize)]
#[fixed(tag = "P")]
struct Payment {
    #[fixed(at = 2..=21)]
    payee: String,
    #[fixed(at = 22..=33, pad = '0', decimals = 2)]
    amount: Decimal,
    #[fixed(at = 34..=39, format = "%d%m%y")]
    due: NaiveDate,
}

#[derive(Debug, FixedWidth)]
enum Line {
    Order(Order),
    Payment(Payment),
}

#[derive(Debug, FixedWidth)]
#[fixed(tag = "T")]
struct End {
    #[fixed(width = 6, pad = '0')]
    lines: u32,
    #[fixed(width = 15, pad = '0', decimals = 2)]
    total: Decimal,
}

#[derive(Default, serde::Serialize)]
struct WholeOrder {
    id: u64,
    payer: String,
    payments: Vec<Payment>,
}

fn amount(line: &Line) -> Decimal {
    match line {
        Line::Payment(payment) => payment.amount,
        Line::Order(_) => Decimal::ZERO,
    }
}

#[allow(clippy::ptr_arg, reason = "the item is the `Vec`")]
fn assemble(lines: &Vec<Line>) -> Result<WholeOrder, Infallible> {
    let mut whole = WholeOrder::default();
    for line in lines {
        match line {
            Line::Order(order) => (whole.id, whole.payer) = (order.id, order.payer.clone()),
            Line::Payment(payment) => whole.payments.push(payment.clone()),
        }
    }
    Ok(whole)
}

#[step(skip(ParseError))]
fn read_orders(input: &Path, date: NaiveDate, output: &Path) -> impl Pipeline {
    let is_of_the_day = move |Header { business_date, bank }: &Header| match *business_date == date
    {
        true => Ok(()),
        false => Err(format!("{bank} sent it for {business_date}, and not for {date}").into()),
    };
    let trailer = Trailer::tagged("T").count(|end: &End| end.lines).sum(|end| end.total, amount);
    let file = fixed_width::<Line>(input).header_record("H", is_of_the_day).trailer(trailer);
    read(file.records_from("O")).process(assemble).write(to_json(output))
}

/// Turn a bank's file of payment orders into JSON, once its control totals match.
#[job]
async fn import_orders(
    job: &Job,
    /// The bank's file.
    input: PathBuf,
    /// The day that it must be for, as in 2026-03-02.
    date: NaiveDate,
    /// The JSON file to write.
    #[param(default = "orders.json", identity = false)]
    output: PathBuf,
) -> JobResult {
    job.run(read_orders(&input, date, &output)).await?;
    Ok(())
}
