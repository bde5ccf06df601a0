use batch::FixedWidth;

#[derive(FixedWidth)]
struct Overlapping {
    #[fixed(at = 1..=8)]
    id: u32,
    #[fixed(at = 8..=12)]
    code: String,
}

#[derive(FixedWidth)]
#[fixed(tag = "HDR")]
struct OverTheTag {
    #[fixed(at = 2..=8)]
    id: u32,
}

#[derive(FixedWidth)]
struct FromZero {
    #[fixed(at = 0..8)]
    id: u32,
}

#[derive(FixedWidth)]
struct Unplaced {
    id: u32,
}

#[derive(FixedWidth)]
#[fixed(tag = "A")]
struct Short {}

#[derive(FixedWidth)]
#[fixed(tag = "AB")]
struct Long {}

#[derive(FixedWidth)]
enum Alike {
    Short(Short),
    Long(Long),
}

fn main() {}
