//! Example jobs, a file each. `cargo run -- jobs` lists them.

mod convert_trades;
mod daily_settlement;
mod export_trades;
mod import_customers;
mod import_orders;
mod import_payments;
mod import_trades;
mod many_steps;
mod publish_trades;
mod trade;

fn main() -> std::process::ExitCode {
    batch::main()
}
