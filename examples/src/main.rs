//! Example jobs, a file each. `cargo run -- jobs` lists them.

mod archive_trades;
mod convert_trades;
mod daily_settlement;
mod export_trades;
mod import_customers;
mod import_orders;
mod import_payments;
mod import_trades;
mod publish_trades;
mod record_tick;
mod send_invoices;
mod split_trades;
#[cfg(feature = "kafka")]
mod stream_trades;
mod trade;
mod upsert_trades;

fn main() -> std::process::ExitCode {
    batch::main()
}
