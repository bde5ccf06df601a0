//! The program that the tests operate. The environment says which version it is, and what goes wrong in it.

mod accidents;
mod flows;
mod pay;
mod relay;
mod steps;

fn main() -> std::process::ExitCode {
    batch::main()
}
