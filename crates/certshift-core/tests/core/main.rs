#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod accepted;
mod gate;
mod issuing;
mod paths;
mod planning;
mod reading;
mod records;
mod reporting;
mod simulation;
mod spelling;
mod world;
