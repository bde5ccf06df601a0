//! Each file in `fail/` must be refused with exactly the message beside it.

#[test]
fn each_mistake_gets_one_message_at_the_users_token() {
    trybuild::TestCases::new().compile_fail("tests/fail/*.rs");
}
